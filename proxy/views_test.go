package proxy_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/status"
)

const shortAndLong = `
pools:
  - {name: short, precision: bf16, backends: ["http://r0:8000"]}
  - {name: long, precision: fp8, backends: ["http://r1:8000"]}
`

func (g *rig) demand(pool string) float64 { return g.metric("router_pool_demand", `pool="`+pool+`"`) }

func TestDemandCountsRunningAndQueuedRequests(t *testing.T) {
	run(t, shortAndLong+"limits: {replica_concurrency: 1}", replicas{{}, {CacheDtype: "fp8"}}, func(g *rig) {
		all := g.sendAll(g.chats(4, 10, 100))
		g.pass(10 * ms)
		all = append(all, g.send(chat("pinned", 100).header("X-Router-Precision", "fp8")))
		g.pass(10 * ms)
		same(g, "short", g.demand("short"), 2)
		same(g, "long", g.demand("long"), 3)
		g.finish(all...)
		same(g, "afterwards", g.demand("short")+g.demand("long"), 0)
	})
}

func TestDemandWakesAPoolWithoutReplicas(t *testing.T) {
	each(t, map[string]func(*rig){
		"refused": func(g *rig) { g.do(chat("hello", 5).header("X-Router-Precision", "fp8")) },
		"spilled": func(g *rig) { g.must(chat(g.text(20_000), 5)) },
	}, func(t *testing.T, want func(*rig)) {
		run(t, shortAndLong, replicas{{}, {CacheDtype: "fp8"}}, func(g *rig) {
			g.replicas[1].Kill()
			g.pass(5 * time.Second)
			g.must(chat("a short one", 5))
			g.do(chat("hello", 5).with("model", "another"))
			same(g, "before", g.demand("long"), 0)
			want(g)
			same(g, "long", g.demand("long"), 1)
			same(g, "short", g.demand("short"), 0)
			g.pass(2 * time.Minute)
			same(g, "later", g.demand("long"), 0)
		})
	})
}

func TestClientsCreateNoSeries(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		series := func(from int) int {
			for i := from; i < from+5; i++ {
				g.must(chat(g.text(10+i), 5).header("X-Request-Id", fmt.Sprint(i)))
				g.do(chat("hello", 5).with("model", fmt.Sprint("model", i)))
			}
			g.pass(time.Second)
			return strings.Count(g.admin(http.MethodGet, "/metrics").body, "gen_ai_operation_name=")
		}
		before := series(0)
		same(g, "series", series(5), before)
	})
}

func TestRecentRequestsTellTheirStory(t *testing.T) {
	run(t, "routing: {slo: {ttft: 10ms}}\ntenants: [{name: search, keys: [k]}]", equal(2, vllm.Config{Script: first(after(3, kill))}), func(g *rig) {
		g.must(chat(g.text(2000), 10).key("k").header("X-Request-Id", "resumed"))
		g.must(chat("hello", 10).key("k").header("X-Request-Id", "plain"))
		g.do(chat("hello", 10).header("X-Request-Id", "keyless"))
		g.pass(time.Second)
		for query, want := range map[string]string{"": "keyless plain resumed", "limit=1": "keyless", "only=missed": "resumed", "only=retried": "resumed", "only=spilled": ""} {
			var ids []string
			for _, r := range adminJSON[[]status.Request](g, "/api/requests?"+query) {
				ids = append(ids, r.ID)
			}
			same(g, query, strings.Join(ids, " "), want)
		}
		for _, query := range []string{"limit=0", "limit=x", "limit=5000", "only=slow"} {
			same(g, query, g.admin(http.MethodGet, "/api/requests?"+query).status, http.StatusBadRequest)
		}
		r := adminJSON[status.Request](g, "/api/requests/resumed")
		if text := r.Text(); !strings.Contains(text, "broken") || !strings.Contains(text, "ok, continued the answer") {
			g.Error(text)
		}
		same(g, "output by tenant", g.metric("router_tenant_tokens_total", `tenant="search"`, `"output"`), 20)
		same(g, "streams of 1k-4k", g.metric("gen_ai_server_time_to_first_token_seconds_count", `length="1k-4k"`, `precision="bf16"`), 1)
		s := adminJSON[status.Status](g, "/api/status")
		same(g, "healthy", s.Pools[0].Healthy, 1)
		between(g, "median TPOT", *s.Pools[0].LastMinute.TPOT50, 9, 11)
	})
}

func TestCountingTokensHidesNoMiss(t *testing.T) {
	run(t, "routing: {slo: {ttft: 1ms}}", equal(1, vllm.Config{}), func(g *rig) {
		g.expect(post("/tokenize", object{"prompt": "hello"}), http.StatusOK)
		g.must(chat(g.text(2000), 10))
		g.pass(time.Second)
		same(g, "the share met", *adminJSON[status.Status](g, "/api/status").LastMinute.Met, 0)
	})
}

func TestOnlyThePageItselfNeedsNoToken(t *testing.T) {
	run(t, "admin: {token: admin}", equal(1, vllm.Config{}), func(g *rig) {
		for _, path := range []string{"/", "/page/main.js"} {
			r := g.admin(http.MethodGet, path)
			if r.status != http.StatusOK || !strings.Contains(r.header.Get("Content-Security-Policy"), "default-src 'none'") {
				g.Errorf("%s: %v", path, r)
			}
		}
		for _, path := range []string{"/api/status", "/api/history", "/api/requests", "/api/requests/x"} {
			same(g, path, g.admin(http.MethodGet, path).status, http.StatusUnauthorized)
		}
	})
}
