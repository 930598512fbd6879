package proxy_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/status"
)

func TestAnEngineThatRunsNothingGetsNothingUntilItWakes(t *testing.T) {
	each(t, map[string]func(c *vllm.Config, stopped bool){
		"asleep": func(c *vllm.Config, stopped bool) { c.Asleep = stopped },
		"paused": func(c *vllm.Config, stopped bool) {
			c.Routes = routes{"/is_paused": vllm.Fixed(200, fmt.Sprintf(`{"is_paused":%v}`, stopped))}
		},
	}, func(t *testing.T, set func(*vllm.Config, bool)) {
		fleet := equal(2, vllm.Config{})
		set(&fleet[0], false)
		run(t, "", fleet, func(g *rig) {
			g.replicas[0].Update(func(c *vllm.Config) { set(c, true) })
			g.pass(1100 * ms)
			g.mustAll(g.chats(12, 50, 5))
			same(g, "the shares", fmt.Sprint(g.shares()), "[0 12]")
			g.expect(request{method: http.MethodGet, address: adminAddress, path: "/api/replicas"}, http.StatusOK, "asleep or paused")

			g.replicas[0].Update(func(c *vllm.Config) { set(c, false) })
			g.pass(1100 * ms)
			g.mustAll(g.chats(12, 50, 5))
			between(g, "requests after waking", g.shares()[0], 1, 9)
		})
	})
}

func TestAReplicaThatCannotPauseIsAskedOnlyOnce(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		g.pass(time.Minute)
		asked := slices.DeleteFunc(g.replicas[0].Requests(), func(r vllm.Request) bool { return r.Path != "/is_paused" })
		same(g, "requests for /is_paused", len(asked), 1)
	})
}

func TestRequestsAndProbesGoUnderABackendsPath(t *testing.T) {
	run(t, "", replicas{{Path: "/Team/llama"}}, func(g *rig) {
		g.must(chat("hello", 3))
		for _, r := range g.replicas[0].Requests() {
			same(g, r.Path+" is under the path", strings.HasPrefix(r.Path, "/Team/llama/"), true)
		}
	})
}

func TestBackendsBehindOneIngressAreTwoReplicas(t *testing.T) {
	run(t, `pools: [{backends: ["http://r0:8000/a/v1/", "http://r0:8000/b"]}]`, replicas{{Path: "/a"}}, func(g *rig) {
		var states []string
		for _, s := range adminJSON[[]replicaStatus](g, "/api/replicas") {
			states = append(states, s.URL+" "+s.State)
		}
		same(g, "the replicas", strings.Join(states, ", "), "http://r0:8000/a healthy, http://r0:8000/b down")
	})
}

func TestACapacityBelowTheContextLimitIsNotBelieved(t *testing.T) {
	for reported, believed := range map[int]bool{8191: false, 8192: true} {
		run(t, "", replicas{{MaxModelLen: 8192, KVTokens: reported}}, func(g *rig) {
			for _, q := range g.chats(10, 4000, 2) {
				g.must(q)
			}
			view := adminJSON[[]status.Replica](g, "/api/replicas")[0]
			same(g, "the capacity that is shown", *view.KVTokens, reported)
			same(g, "the shadow is bounded by it", view.ShadowTokens <= 2*reported, believed)
		})
	}
}

func TestEachKVDtypeIsAPoolOfItsOwn(t *testing.T) {
	fleet := replicas{{}, {CacheDtype: "fp8_e5m2"}, {CacheDtype: "nvfp4"}, {CacheDtype: "turboquant_k8v4"}, {CacheDtype: "<b>"}}
	run(t, "", fleet, func(g *rig) {
		for i, want := range []string{"bf16", "fp8", "nvfp4", "turboquant_k8v4", "default"} {
			same(g, "the pool", g.status(g.replicas[i]).Pool, want)
		}
		for _, q := range g.chats(6, 50, 2) {
			same(g, "the pool under a pin", g.must(q.header("X-Router-Precision", "bf16")).header.Get("X-Router-Pool"), "bf16")
		}
	})
}

func TestAThousandAdaptersKeepTheMetricsSmall(t *testing.T) {
	var adapters []string
	for i := range 1000 {
		adapters = append(adapters, fmt.Sprint("adapter-", i))
	}
	run(t, "", replicas{{Adapters: adapters, Gap: time.Microsecond}}, func(g *rig) {
		for _, name := range adapters {
			g.must(chat("hello", 3).with("model", name))
		}
		between(g, "the size of /metrics", len(g.admin(http.MethodGet, "/metrics").body), 0, 2_000_000)
		same(g, "an early adapter's requests", g.metric("router_requests_total", `"adapter-0"`), 1)
		same(g, "all requests", g.metric("router_requests_total"), 1000)
	})
}
