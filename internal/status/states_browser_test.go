//go:build browser

package status_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/kvrouter/kvrouter/internal/browsertest"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// scriptedAPI serves the page with a fleet of 64 and 45 missed requests, in whatever state a test sets.
type scriptedAPI struct {
	mu     sync.Mutex
	status status.Status
	latest int // the number of the last request
	broken bool
}

func (a *scriptedAPI) change(edit func(*status.Status)) {
	a.mu.Lock()
	defer a.mu.Unlock()
	edit(&a.status)
}

func startScriptedAPI(t *testing.T) (*scriptedAPI, string) {
	a := &scriptedAPI{latest: 45, status: status.Status{
		Time: time.Now(), Started: time.Now().Add(-time.Hour), Routing: status.Routing{Policy: "cost"},
		Pools: []status.Pool{{Name: "stable", Models: []string{"llama"}}, {Name: "next", Models: []string{"llama"}, Share: new(0.05)}},
		Canaries: []status.Canary{{
			Name: "next", Kind: status.Share, Share: 0.05, Verdict: status.Worse, Reason: "It is worse than the rest in TPOT.", Requests: 500, RestRequests: 9500, Span: 6e5,
			Measures: []status.Measure{{Label: "TPOT", Latency: true, Canary: new(30.0), Rest: new(20.0), Low: new(1.4), High: new(1.6), Tolerance: 1.2, Verdict: status.Worse}},
		}},
	}}
	for i := range 64 {
		a.status.Replicas = append(a.status.Replicas, status.Replica{
			ID: fmt.Sprintf("replica%03d", i), URL: fmt.Sprintf("http://gpu-%d:8000", i), Pool: []string{"stable", "next"}[i/60], State: routing.Healthy, KVUsage: new(0.4),
		})
	}
	mux := http.NewServeMux()
	status.HandlePage(mux)
	mux.HandleFunc("GET /api/{view}", func(w http.ResponseWriter, r *http.Request) {
		a.mu.Lock()
		defer a.mu.Unlock()
		switch view, reply := r.PathValue("view"), json.NewEncoder(w); {
		case a.broken:
			w.WriteHeader(http.StatusBadGateway)
		case view == "status":
			_ = reply.Encode(a.status)
		case view == "history":
			_ = reply.Encode(status.History{Pools: []status.PoolHistory{}})
		default:
			_ = reply.Encode(a.requests(r))
		}
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return a, server.URL
}

func (a *scriptedAPI) requests(r *http.Request) (page []status.Request) {
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	before, err := strconv.Atoi(r.FormValue("before"))
	if err != nil {
		before = a.latest + 1
	}
	for n := before - 1; n > 0 && len(page) < limit; n-- {
		const url, broke = "http://gpu-7:8000", "the stream was silent for longer than timeouts.stall"
		v := status.Request{
			ID: fmt.Sprint("r", n), Number: n, Time: a.status.Time, Outcome: timing.Failed, Reason: "timeout", Missed: true, Overran: timing.FirstToken,
			SLO: status.Objectives{TTFT: new(2000.0)}, Error: broke, URL: url, Pool: "stable", Replica: "replica007", Policy: "round-robin", Attempts: 1,
			Candidates: []routing.Candidate{{Replica: "replica007"}}, History: []status.Attempt{{Replica: "replica007", URL: url, Pool: "stable", Failure: "timeout", Error: broke}},
		}
		v.Explain()
		page = append(page, v)
	}
	return page
}

// inView is a JavaScript condition: the first element that the selector finds lies wholly in the window.
func inView(selector string) string {
	return fmt.Sprintf(`all(%q).slice(0, 1).some(e => (r => r.top >= 0 && r.bottom <= innerHeight && r.right <= innerWidth)(e.getBoundingClientRect()))`, selector)
}

// photograph saves the window in $SCREENSHOTS, if that is set, for a person to look at.
func (b tab) photograph(name string) {
	if dir := os.Getenv("SCREENSHOTS"); dir != "" {
		image, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		if err != nil || os.WriteFile(filepath.Join(dir, name+".png"), image, 0o600) != nil {
			b.Fatalf("%s was not saved: %v", name, err)
		}
	}
}

func TestEachStateOfThePageInABrowser(t *testing.T) {
	api, url := startScriptedAPI(t)
	b := openTab(t)
	b.do(chromedp.EmulateViewport(1280, 900), chromedp.Navigate(url))
	b.expect(`all("#pools tbody tr").length == 12 && !all("#trouble, .notice").length && text("#canaries").includes("1.40× to 1.60×")`)
	b.do(chromedp.Click("#pools .more"))
	b.expect(`all("#pools tbody tr").length == 64`)

	// A selection neither hides a crash nor is lost.
	b.expect(`(getSelection().selectAllChildren(all("#pools .mono")[63]), true)`)
	api.change(func(s *status.Status) {
		s.Replicas[57].State, s.Replicas[57].Reason, s.Replicas[31].Slowdown = routing.Down, "connection refused", new(2.0)
		s.ShuttingDown, s.ReloadFailed, s.ReloadError = true, true, "router.yaml:3: <b>colour</b>: unknown key"
	})
	b.expect(`all("#pools tbody tr")[0].innerText.match(/replica057[^]*down/) && getSelection() == "replica063"`)
	for name, width := range map[string]int64{"wide": 1280, "narrow": 360} {
		if err := browsertest.Emulate(b.ctx, "light", width); err != nil {
			t.Fatal(err)
		}
		b.expect(`(scrollTo(0, 0), %s) && text("#trouble .mono") == "replica057 replica031" && document.documentElement.scrollWidth <= %d`, inView("#trouble"), width)
		b.photograph(name)
		b.expect(`(scrollTo(0, 1e5), scrollY > 900) && %s && text("#notice").match(/shutting down.*refused.*<b>colour/)`, inView("#notice"))
	}
	api.change(func(s *status.Status) {
		s.ShuttingDown, s.ReloadFailed, s.Usage = false, false, &status.Usage{Error: "no space left on device"}
	})
	b.do(chromedp.EmulateViewport(1280, 900), chromedp.Click("#filters [value=missed]"))
	b.expect(`all(".notice").length == 1 && text("#notice").includes("no space left")`)

	for _, step := range [][2]string{{"#older", "r25"}, {"#older", "r5"}, {"#newer", "r25"}, {"#newer", "r45"}} {
		b.do(chromedp.Click(step[0]))
		b.expect(`all("#requests .link")[0].textContent == %q && all("#older:disabled").length == %t`, step[1], step[1] == "r5")
	}
	b.do(chromedp.Click("#requests tbody tr"))
	b.expect(`text("#request .ending").match(/TTFT objective of 2.*timeouts.stall/) && text("#request .facts").includes("http://gpu-7:8000")`)
	b.photograph("dialog")
	b.do(chromedp.Click("#close"))

	// The list of requests stands still under the pointer or a selection, and says so.
	for _, hold := range []func(){
		func() { b.expect(`(getSelection().selectAllChildren(all("#requests td")[0]), true)`) },
		func() { b.point("#requests tbody tr") },
	} {
		hold()
		api.change(func(*status.Status) { api.latest++ })
		b.expect(`%s && all("#requests .link")[0].textContent == "r%d"`, inView(".notice.held"), api.latest-1)
		b.point("#older")
		b.expect(`(getSelection().empty(), !all(".held").length) && all("#requests .link")[0].textContent == "r%d"`, api.latest)
	}

	api.change(func(*status.Status) { api.broken = true })
	b.expect(`text("#notice").match(/answered 502. What you see is from/) && all("main.stale").length && %s && !faults.length`, inView("#notice"))
	b.photograph("stale")
}

// point rests the mouse on an element.
func (b tab) point(selector string) {
	b.Helper()
	at, err := chromedp.Run(b.ctx, chromedp.Evaluate[[2]float64](fmt.Sprintf(`(e => {
		e.scrollIntoView({block: "center"});
		const r = e.getBoundingClientRect();
		return [r.x + r.width / 2, r.y + r.height / 2];
	})(document.querySelector(%q))`, selector)))
	if err != nil {
		b.Fatal(err)
	}
	b.do(chromedp.MouseEvent("mouseMoved", at[0], at[1]))
}
