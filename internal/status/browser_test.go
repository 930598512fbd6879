//go:build browser

package status_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/browsertest"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
	"github.com/kvrouter/kvrouter/proxy"
)

const (
	model    = `<img src=x onerror="document.title='run'"><script>document.title='run'</script>&amp;`
	wantedID = `<b>a/b?c#d</b>`
	token    = "s3cret"
)

type gateway struct {
	*proxy.Gateway
	clients, admin string
}

func startGateway(t *testing.T) gateway {
	options := replica.Options{Model: sim.Llama(), Speed: 1, TokensPerChunk: 1}
	options.Model.Name = model
	fleet, err := replica.StartFleet("127.0.0.1", 0, 2, 1, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(fleet.Close)
	cfg := config.Default()
	cfg.Pools, cfg.Admin.Token = []config.Pool{{Backends: fleet.URLs()}}, token
	clients, clientsErr := net.Listen("tcp", "127.0.0.1:0")
	admin, adminErr := net.Listen("tcp", "127.0.0.1:0")
	g, err := proxy.New(cfg, proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	if err := errors.Join(clientsErr, adminErr, err); err != nil {
		t.Fatal(err)
	}
	go func() { _ = g.Serve(clients, admin) }()
	t.Cleanup(func() { _ = g.Shutdown(context.WithoutCancel(t.Context())) })
	return gateway{g, "http://" + clients.Addr().String(), "http://" + admin.Addr().String()}
}

func (g gateway) ask(ctx context.Context, id, model string, words int) error {
	body := fmt.Sprintf(`{"model":%q,"prompt":%q,"max_tokens":10,"stream":true}`, model, strings.Repeat(" the", words))
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, g.clients+"/v1/completions", strings.NewReader(body))
	request.Header.Set("X-Request-Id", id)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

type tab struct {
	*testing.T
	ctx context.Context
}

// watch notes whatever the page throws, or tries against its Content-Security-Policy.
const watch = `window.faults = [];
	for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) {
		addEventListener(kind, e => faults.push(kind + ": " + (e.message ?? e.reason ?? e.violatedDirective)), true);
	}`

func openTab(t *testing.T) tab {
	ctx := browsertest.Open(t)
	if _, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: watch}); err != nil {
		t.Fatal(err)
	}
	return tab{t, ctx}
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

// expect waits for a JavaScript condition, in which all(selector) lists elements and text(selector) joins their text.
func (b tab) expect(format string, args ...any) {
	b.Helper()
	condition := fmt.Sprintf(format, args...)
	script := `(async () => {
		const all = selector => [...document.querySelectorAll(selector)].filter(e => e.checkVisibility());
		const text = selector => all(selector).map(e => e.textContent).join(" ");
		for (let i = 0; i < 400; i++) {
			if (` + condition + `) return "";
			await new Promise(done => setTimeout(done, 50));
		}
		return "the page has: " + faults + document.body.innerText;
	})()`
	if complaint, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise)); err != nil || complaint != "" {
		b.Fatalf("never true: %s\n%v %s", condition, err, complaint)
	}
}

func TestThePageInABrowser(t *testing.T) {
	g, b := startGateway(t), openTab(t)
	b.do(chromedp.EmulateViewport(1280, 1400), chromedp.Navigate(g.admin))
	b.expect(`all("#login").length && !all("main").length`)
	b.do(chromedp.SendKeys("#token", "wrong"), chromedp.Click("#login button"))
	b.expect(`text("#notice").includes("refused")`)
	b.do(chromedp.SendKeys("#token", token), chromedp.Click("#login button"))
	b.expect(`all("#pools article").length == 2 && all("#pools tbody tr").length == 3 && all(".chart .empty").length == 3 && !all(".notice").length`)
	b.expect(`all(".models").every(e => e.textContent == %q)`, model)

	if err := cmp.Or(g.ask(t.Context(), wantedID, model, 100), g.ask(t.Context(), "refused", "none", 100)); err != nil {
		t.Fatal(err)
	}
	ctx, stopTraffic := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	defer traffic.Wait()
	defer stopTraffic()
	traffic.Go(func() {
		for i := 0; i < 1000 && ctx.Err() == nil; i++ {
			_ = g.ask(ctx, fmt.Sprint("r", i), model, []int{100, 9000}[i%2]) // the page shows whether it worked
		}
	})
	b.expect(`all("#ttft path.p95").length == 2 && all("#tpot path.p95").length == 2 && all("#lengths .column").length >= 2`)
	b.expect(`text("#lengths").includes("break-even") && text("#headline").includes("3 of 3") && all("#requests tbody tr").length == 20`)

	b.do(chromedp.Click("#pause"))
	b.expect(`text("#pause") == "Paused" && text("#notice").includes("paused")`)
	b.do(chromedp.SendKeys("#wanted", wantedID), chromedp.Click("#find button"))
	b.expect(`text("#request-id") == %q && text("#request .facts").includes(%q)`, wantedID, model)
	b.do(chromedp.Click("#close"), chromedp.SendKeys("#wanted", "x"), chromedp.Click("#find button"))
	b.expect(`text("#unfound").includes("None of the last") && !all("dialog").length`)
	b.do(chromedp.Click("#requests tbody tr"))
	b.expect(`all("#request .stack").length == 3 && text("#request").includes("chosen") && text("#request .decision").includes(" cost ")`)
	b.do(chromedp.Click("#close"), chromedp.Click("#filters [value=missed]"))
	b.expect(`!text("#requests").includes("model not found") && all("#requests .badge.good").length == 0`)
	b.do(chromedp.Click("#filters [value='']"), chromedp.Click("#pause"))

	for scheme, width := range map[string]int64{"light": 1280, "dark": 360} {
		if err := browsertest.Emulate(b.ctx, scheme, width); err != nil {
			t.Fatal(err)
		}
		b.expect(`document.documentElement.scrollWidth <= %d`, width)
		b.expect(`(getComputedStyle(document.body).backgroundColor.match(/\d+/) < 128) == %t`, scheme == "dark")
	}
	b.expect(`!faults.length && document.title == "kvrouter" && document.querySelectorAll("img, script").length == 2`)
	b.expect(`performance.getEntriesByType("resource").every(r => r.name.startsWith(origin + "/"))`)

	stopTraffic()
	_ = g.Shutdown(t.Context())
	b.expect(`text("#notice").includes("does not answer") && all("main.stale").length`)
}
