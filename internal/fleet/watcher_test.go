package fleet_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/replicatest"
)

type routes = map[string]http.HandlerFunc

// watch is a Watcher on one replica, with all that it has said.
type watch struct {
	*fleet.Watcher
	network replicatest.Network
	replica *replicatest.Replica

	mu      sync.Mutex
	reports []fleet.Report
	log     bytes.Buffer
}

func (w *watch) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.log.Write(line)
}

func (w *watch) logged(text string) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.Count(w.log.String(), text)
}

func watching(t *testing.T, config replicatest.Config, key string, test func(*testing.T, *watch)) {
	synctest.Test(t, func(t *testing.T) {
		w := new(watch)
		w.replica = w.network.Start("replica:8000", config)
		ctx, stop := context.WithCancel(t.Context())
		options := fleet.Options{Dial: w.network.Dial, Logger: slog.New(slog.NewTextHandler(w, nil))}
		w.Watcher = fleet.Watch(ctx, fleet.Target{URL: w.replica.URL, APIKey: key}, options, func(r fleet.Report) {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.reports = append(w.reports, r)
		})
		defer func() {
			stop()
			time.Sleep(time.Minute)
			w.replica.Kill()
			if n := w.network.Open(); n > 0 {
				t.Errorf("%d connections are left open", n)
			}
		}()
		test(t, w)
	})
}

// during returns the Reports since the last call, after d has passed.
func (w *watch) during(d time.Duration) []fleet.Report {
	time.Sleep(d)
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	reports := w.reports
	w.reports = nil
	return reports
}

func (w *watch) after(d time.Duration) fleet.Report {
	reports := w.during(d)
	return reports[len(reports)-1]
}

func (w *watch) gets(path string) int {
	return len(slices.DeleteFunc(w.replica.Requests(), func(r replicatest.Request) bool { return r.Path != path }))
}

func TestFirstLookIsImmediateAndComplete(t *testing.T) {
	config := replicatest.Config{CacheDtype: "fp8", Adapters: []string{"lora"}, APIKey: "k", Load: &replicatest.Load{Waiting: 2}}
	watching(t, config, "k", func(t *testing.T, w *watch) {
		r := w.after(0)
		if r.Health != fleet.Alive || r.Restarted || !r.ModelsChanged || len(r.Models) != 2 || r.Cache.Precision != "fp8" || r.Load.Waiting.Value != 2 {
			t.Errorf("got %+v", r)
		}
		if slices.ContainsFunc(w.during(20*time.Second), func(r fleet.Report) bool { return r.ModelsChanged || r.Restarted }) {
			t.Error("a change was reported where there is none")
		}
		if got := fmt.Sprint(w.gets("/health"), w.gets("/metrics"), w.gets("/v1/models")); got != "21 21 5" {
			t.Errorf("probes, scrapes and listings in 20 s: %s", got)
		}
		for _, request := range w.replica.Requests() {
			if request.Header.Get("Authorization") != "Bearer k" {
				t.Fatalf("%s came without the key", request.Path)
			}
		}
	})
}

func TestEachAnswerToAProbeGivesItsHealth(t *testing.T) {
	health := func(route http.HandlerFunc) func(*watch) {
		return func(w *watch) { w.replica.Update(func(c *replicatest.Config) { c.Routes = routes{"/health": route} }) }
	}
	for name, c := range map[string]struct {
		befall func(*watch)
		want   fleet.Health
	}{
		"killed":       {func(w *watch) { w.replica.Kill() }, fleet.Dead},
		"machine gone": {func(w *watch) { w.replica.Kill(); w.network.Silence("replica:8000") }, fleet.TimedOut},
		"restarted":    {func(w *watch) { w.replica.Restart() }, fleet.Alive},
		"503":          {health(replicatest.Fixed(503, "")), fleet.Dead},
		"redirect":     {health(http.RedirectHandler("/metrics", http.StatusFound).ServeHTTP), fleet.Dead},
		"404":          {health(replicatest.Fixed(404, "")), fleet.Alive},
		"silent":       {health(replicatest.Silent), fleet.TimedOut},
	} {
		t.Run(name, func(t *testing.T) {
			watching(t, replicatest.Config{}, "", func(t *testing.T, w *watch) {
				w.during(0)
				c.befall(w)
				alive := w.ProbeNow(t.Context())
				if r := w.after(0); alive != (c.want == fleet.Alive) || r.Health != c.want || alive != (r.Err == nil) || len(r.Models) != 1 {
					t.Errorf("alive is %v, with %+v", alive, r)
				}
			})
		})
	}
}

func TestRestartIsReportedOnce(t *testing.T) {
	for name, c := range map[string]struct {
		before, after http.HandlerFunc
		down          time.Duration
	}{
		"between two probes":    {},
		"after being down":      {down: 3 * time.Second},
		"counters went back":    {before: replicatest.Fixed(200, "vllm:prompt_tokens_total 9"), after: replicatest.Fixed(200, "vllm:prompt_tokens_total 0")},
		"down, without metrics": {before: replicatest.Fixed(404, ""), after: replicatest.Fixed(404, ""), down: 3 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			watching(t, replicatest.Config{Routes: routes{"/metrics": c.before}}, "", func(t *testing.T, w *watch) {
				w.during(time.Second)
				w.replica.Kill()
				time.Sleep(c.down)
				w.replica.Update(func(config *replicatest.Config) { config.Model, config.Routes = "new", routes{"/metrics": c.after} })
				w.replica.Restart()
				restarts := slices.DeleteFunc(w.during(5*time.Second), func(r fleet.Report) bool { return !r.Restarted })
				if len(restarts) != 1 || restarts[0].Models[0].ID != "new" {
					t.Errorf("got %+v", restarts)
				}
			})
		})
	}
}

func TestAListOfModelsThatNeedsAKeyIsReported(t *testing.T) {
	for key, want := range map[string]fleet.Listing{"": fleet.Locked, "wrong": fleet.KeyRefused} {
		watching(t, replicatest.Config{APIKey: "right"}, key, func(t *testing.T, w *watch) {
			if r := w.after(time.Minute); r.Health != fleet.Alive || r.Listing != want || w.logged("api_key") != 1 {
				t.Errorf("with the key %q: %+v, and %d warnings", key, r, w.logged("api_key"))
			}
		})
	}
}

func TestFailedScrapeIsUnknownAndWarnsOnce(t *testing.T) {
	watching(t, replicatest.Config{}, "", func(t *testing.T, w *watch) {
		for _, route := range []http.HandlerFunc{replicatest.Fixed(500, ""), replicatest.Silent, replicatest.Fixed(200, strings.Repeat("#", 17<<20))} {
			w.during(0)
			w.replica.Update(func(c *replicatest.Config) { c.Routes = routes{"/metrics": route} })
			if r := w.after(5 * time.Second); r.Health != fleet.Alive || r.Load != (fleet.Load{}) || r.ScrapeErr == nil || r.Cache.Tokens == 0 || r.Restarted {
				t.Errorf("got %+v", r)
			}
		}
		if n := w.logged("KV usage is unknown"); n != 1 {
			t.Errorf("%d warnings", n)
		}
	})
}

func TestProbesAreSharedButNeverStale(t *testing.T) {
	slow := func(http.ResponseWriter, *http.Request) { time.Sleep(10 * time.Millisecond) }
	watching(t, replicatest.Config{Routes: routes{"/health": slow}}, "", func(t *testing.T, w *watch) {
		synctest.Wait() // the first probe is under way, and will pass
		w.replica.Update(func(c *replicatest.Config) {
			c.Routes = routes{"/health": func(w http.ResponseWriter, r *http.Request) { slow(w, r); w.WriteHeader(http.StatusServiceUnavailable) }}
		})
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() {
				if w.ProbeNow(t.Context()) {
					t.Error("a probe from before the call was believed")
				}
			})
		}
		callers.Wait()
		if w.gets("/health") != 2 {
			t.Errorf("%d probes", w.gets("/health"))
		}
	})
}

func TestRefreshReadsModelsSoon(t *testing.T) {
	watching(t, replicatest.Config{}, "", func(t *testing.T, w *watch) {
		w.during(0)
		w.replica.Update(func(c *replicatest.Config) { c.Adapters = []string{"lora"} })
		w.Refresh()
		if r := w.after(100 * time.Millisecond); !r.ModelsChanged || len(r.Models) != 2 {
			t.Errorf("got %+v", r)
		}
	})
}
