//go:build browser

package report

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/kvrouter/kvrouter/internal/browsertest"
)

type drawing struct {
	Dark, LegendsMatch, Overflows bool
	Contrast                      float64
	Charts, Fetched               int
	Label                         string
}

// inspect measures the page as it is drawn. Contrast is WCAG's ratio, against the card behind.
const inspect = `(() => {
	const luminance = color => color.match(/[\d.]+/g).slice(0, 3).map(v => v / 255)
		.map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4).reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
	const card = luminance(getComputedStyle(document.querySelector("figure")).backgroundColor);
	const all = selector => [...document.querySelectorAll(selector)];
	const colors = (selector, property) => all(selector).map(e => getComputedStyle(e)[property]);
	const paint = selector => [...colors(selector, "stroke"), ...colors(selector, "fill")].filter(color => color != "none" && color != "rgb(0, 0, 0)");
	const legend = paint(".legend path"), drawn = paint("[role=img] path");
	const inks = [...colors("td, th, figcaption, .verdict", "color"), ...colors("svg text", "fill"), ...legend];
	return {
		Dark: card < 0.5,
		Contrast: Math.min(...inks.map(luminance).map(ink => Math.max(ink / card, card / ink))),
		Charts: all("svg").filter(svg => svg.getBoundingClientRect().height > 100).length,
		LegendsMatch: legend.length > 0 && legend.every(color => drawn.includes(color)),
		Overflows: document.documentElement.scrollWidth > innerWidth || all("section").some(s => s.scrollWidth > s.clientWidth),
		Fetched: performance.getEntriesByType("resource").length + all("img, script").length,
		Label: document.querySelector("td").textContent,
	};
})()`

func TestThePageInABrowser(t *testing.T) {
	const label = "<img src=x>"
	var runs []string
	for rate := 1; rate <= 3; rate++ {
		runs = append(runs, fmt.Sprintf(`{"label":%q,"completed":2,"request_rate":%d,"output_throughput":%[2]d00,"mean_ttft_ms":%[2]d5,"mean_tpot_ms":%[2]d,
			"quantiles_ms":{"ttft":[1,2,%[2]d0],"tpot":[1,2],"itl":[1,2],"e2el":[5,9]},"kind":"replay","version":1,
			"sample":[{"pool":"bf16","prompt_tokens":9,"ttft_ms":5,"tpot_ms":1},{"pool":"fp8","prompt_tokens":900,"ttft_ms":50,"tpot_ms":2}]}`, label, rate))
	}
	html := written(t, RunsPage(mustParse(t, strings.Join(runs, "\n"))), HTML)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, html) }))
	defer server.Close()

	ctx := browsertest.Open(t)
	for scheme, width := range map[string]int64{"light": 1280, "dark": 390} {
		if err := cmp.Or(browsertest.Emulate(ctx, scheme, width), chromedp.Do(ctx, chromedp.Navigate(server.URL))); err != nil {
			t.Fatal(err)
		}
		got, err := chromedp.Run(ctx, chromedp.Evaluate[drawing](inspect))
		if err != nil {
			t.Fatal(err)
		}
		if got.Dark != (scheme == "dark") || got.Contrast < 4.5 || got.Charts != 8 || !got.LegendsMatch || got.Overflows || got.Fetched > 0 || got.Label != label {
			t.Errorf("%s: %+v", scheme, got)
		}
	}
}
