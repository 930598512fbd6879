package proxy_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestDrainLetsStreamsFinish(t *testing.T) {
	const settings = "pools: [{name: old, backends: ['http://r0:8000']}, {name: new, backends: ['http://r1:8000']}]"
	each(t, map[string]func(replicaStatus) string{
		"by id":   func(s replicaStatus) string { return s.ID },
		"by pool": func(s replicaStatus) string { return s.Pool },
		"by URL":  func(s replicaStatus) string { return strings.ReplaceAll(s.URL, "/", "%2F") },
	}, func(t *testing.T, target func(replicaStatus) string) {
		run(t, settings, equal(2, vllm.Config{}), func(g *rig) {
			streams := g.sendAll(g.chats(4, 20, 300))
			g.pass(100 * ms)
			path, held := "/api/replicas/"+target(g.status(g.replicas[0])), g.shares()[0]
			same(g, "the class of the status", g.admin(http.MethodPost, path+"/drain").status/100, 2)
			s := g.status(g.replicas[0])
			same(g, "its state", fmt.Sprint(s.State, s.InFlight), fmt.Sprint("draining", held))
			g.mustAll(g.chats(10, 20, 5))
			g.finish(streams...)
			same(g, "shares while it drains", fmt.Sprint(g.shares()), "[0 10]")
			g.admin(http.MethodPost, path+"/resume")
			returns(g)
			same(g, "an unknown target", g.admin(http.MethodPost, "/api/replicas/absent/drain").status, http.StatusNotFound)
		})
	})
}

func TestShutdownLetsRequestsFinish(t *testing.T) {
	run(t, "limits: {replica_concurrency: 2}", equal(1, vllm.Config{}), func(g *rig) {
		accepted := g.sendAll([]request{chat("a", 300), chat("b", 300).whole(), chat("c", 300)})
		g.pass(100 * ms)
		began, stopped := time.Now(), make(chan error)
		go func() { stopped <- g.gateway.Shutdown(context.Background()) }()
		g.pass(0)
		same(g, "/readyz", g.admin(http.MethodGet, "/readyz").status, http.StatusServiceUnavailable)
		g.finish(accepted...)
		same(g, "Shutdown", <-stopped, nil)
		between(g, "the time to stop", time.Since(began), 5*time.Second, 8*time.Second)
	})
}

func TestShutdownEndsAtItsDeadline(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		stream := g.send(chat("hello", 30_000))
		g.pass(100 * ms)
		ctx, cancel := context.WithTimeout(g.Context(), time.Second)
		defer cancel()
		same(g, "Shutdown reports the deadline", g.gateway.Shutdown(ctx) != nil, true)
		if r := stream.wait(); r.took > 3*time.Second || len(r.finishes) > 0 || r.message == "" && r.err == nil {
			g.Errorf("want a stream that visibly broke off: %v", r)
		}
	})
}

func TestReloadKeepsStreamsAffinityAndDrains(t *testing.T) {
	run(t, "", equal(4, vllm.Config{}), func(g *rig) {
		g.admin(http.MethodPost, "/api/replicas/"+g.status(g.replicas[3]).ID+"/drain")
		warmed, aliased := g.chats(9, 4000, 2), chat("hello", 2).with("model", "chat")
		before := g.mustAll(warmed)
		stream := g.send(chat("held", 500))
		g.pass(100 * ms)

		bad := g.settings("aliases: {chat: llama}")
		bad.Routing.Policy = "fastest"
		same(g, "the error names the value", strings.Contains(fmt.Sprint(g.gateway.Reload(bad)), "fastest"), true)
		g.refused(g.do(aliased), http.StatusNotFound)
		same(g, "the gauge", g.metric("router_last_reload_ok"), 0)

		same(g, "Reload", g.gateway.Reload(g.settings("aliases: {chat: llama}\nrouting: {spill: false}")), nil)
		g.must(aliased)
		same(g, "the gauge", g.metric("router_last_reload_ok"), 1)
		same(g, "the drained replica", g.status(g.replicas[3]).State, "draining")
		for i, r := range g.mustAll(warmed) {
			same(g, "a prompt's replica", r.header.Get("X-Router-Replica"), before[i].header.Get("X-Router-Replica"))
		}
		g.finish(stream)
		same(g, "attempts for the open stream", len(g.calls("held")), 1)
	})
}

func TestReloadReplacesReplicasUnderTraffic(t *testing.T) {
	run(t, "pools: [{name: a, backends: ['http://r0:8000']}]", replicas{{}, {APIKey: "k"}}, func(g *rig) {
		stream := g.send(chat("held", 300))
		g.pass(100 * ms)
		same(g, "Reload", g.gateway.Reload(g.settings("pools: [{name: b, api_key: k, backends: ['http://r1:8000']}]")), nil)
		same(g, "the pool", g.must(chat("hello", 2)).header.Get("X-Router-Pool"), "b")
		g.finish(stream)
		same(g, "attempts for the open stream", len(g.calls("held")), 1)
		g.pass(5 * time.Second)
		g.replicas[0].Forget()
		g.pass(5 * time.Second)
		same(g, "probes of the removed replica", len(g.replicas[0].Requests()), 0)
		same(g, "its series", g.metric("router_replica_state", `pool="a"`), 0)
	})
}

func TestReloadChangesAPoolsKey(t *testing.T) {
	const settings = "pools: [{name: a, api_key: %s, backends: ['http://r0:8000']}]"
	run(t, fmt.Sprintf(settings, "old"), replicas{{APIKey: "old"}}, func(g *rig) {
		g.replicas[0].Update(func(c *vllm.Config) { c.APIKey = "new" })
		same(g, "Reload", g.gateway.Reload(g.settings(fmt.Sprintf(settings, "new"))), nil)
		g.replicas[0].Forget()
		g.must(chat("hello", 2))
		g.pass(3 * time.Second)
		for _, r := range g.replicas[0].Requests() {
			same(g, "the key for "+r.Path, r.Header.Get("Authorization"), "Bearer new")
		}
	})
}

func TestOverloadIsRefusedQuickly(t *testing.T) {
	each(t, map[string]string{"requests": "queue: 4", "bytes": "queue_bytes: 18000"}, func(t *testing.T, limit string) {
		run(t, "limits: {replica_concurrency: 2, "+limit+"}", equal(1, vllm.Config{}), func(g *rig) {
			answered := 0
			for _, x := range g.sendAll(g.chats(16, 1000, 50)) {
				if r := x.wait(); r.ok() {
					answered++
				} else {
					g.refused(r, http.StatusTooManyRequests)
					same(g, "the time to refuse", r.took, 0)
					same(g, "it has Retry-After", r.header.Get("Retry-After") != "", true)
					same(g, "the outcome", g.record(r).Outcome, "rejected")
				}
			}
			same(g, "requests answered", answered, 2+4)
			same(g, "refusals", g.metric("router_refusals_total"), 10)
		})
	})
}

func TestBodiesHeldAreBounded(t *testing.T) {
	run(t, "limits: {body: 1MiB, body_memory: 1MiB}", equal(1, vllm.Config{}), func(g *rig) {
		all := g.sendAll(g.chats(8, 60_000, 200))
		g.pass(time.Second)
		between(g, "bodies of 240 kB in flight", g.inFlight(), 1, 4)
		for _, x := range all {
			if r := x.wait(); !r.ok() && r.err == nil { // a refused client may find the connection closed as it writes
				g.refused(r, http.StatusTooManyRequests)
			}
		}
		g.must(chat(g.text(120_000), 2))
	})
}

// Scaled down: the prompts are fifty times what the replicas can cache.
func TestMemoryLevelsOff(t *testing.T) {
	run(t, "", equal(2, vllm.Config{KVTokens: 50_000}), func(g *rig) {
		round := func() int {
			for range 50 {
				g.mustAll(g.chats(4, 8000, 1))
				g.shares()
			}
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // empties the pools
			runtime.ReadMemStats(&stats)
			return int(stats.HeapAlloc >> 10)
		}
		start := round()
		round()
		between(g, "KiB of heap after two more rounds", round(), 0, start+3000) // their prompts are 12,500
	})
}

func TestAdminTokenGuardsTheAPI(t *testing.T) {
	run(t, "admin: {token: admin-key}", equal(1, vllm.Config{}), func(g *rig) {
		drain := request{address: adminAddress, path: "/api/replicas/bf16/drain"}
		same(g, "without the token", g.do(drain).status, http.StatusUnauthorized)
		same(g, "with another", g.do(drain.key("wrong")).status, http.StatusUnauthorized)
		g.must(chat("hello", 2))
		for _, path := range []string{"/healthz", "/readyz", "/metrics"} {
			same(g, path, g.admin(http.MethodGet, path).status, http.StatusOK)
		}
		same(g, "with the token", g.do(drain.key("admin-key")).status/100, 2)
	})
}

func TestProfilesAreServedOnlyWhenAskedFor(t *testing.T) {
	each(t, map[string]bool{"on": true, "off": false}, func(t *testing.T, on bool) {
		run(t, fmt.Sprintf("admin: {pprof: %v}", on), equal(1, vllm.Config{}), func(g *rig) {
			same(g, "served", g.admin(http.MethodGet, "/debug/pprof/").status == http.StatusOK, on)
		})
	})
}

func TestAPoolThatIsRolledBackIsNotDrained(t *testing.T) {
	const blue, green = `pools: [{name: blue, backends: ["http://r0:8000"]}]`, `pools: [{name: green, backends: ["http://r1:8000"]}]`
	run(t, blue, equal(2, vllm.Config{}), func(g *rig) {
		g.admin(http.MethodPost, "/api/replicas/blue/drain")
		for _, settings := range []string{green, blue} {
			same(g, "the reload's error", g.gateway.Reload(g.settings(settings)), nil)
			g.pass(time.Second)
		}
		g.must(chat("hello", 2))
	})
}

func TestAReloadSaysWhatIsAmiss(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		same(g, "the reload's error", g.gateway.Reload(g.settings("aliases: {a: b, b: {llama: 9, lama: 1, old: 0}}")), nil)
		same(g, "warnings", strings.Count(g.log.String(), "no replica lists"), 1)
		same(g, "the model is named", strings.Contains(g.log.String(), "alias=b model=lama"), true)
		_ = g.gateway.Reload(g.settings("listen: :1"))
		g.expect(request{method: http.MethodGet, address: adminAddress, path: "/api/status"}, http.StatusOK, `"reload_failed":true`)
	})
}
