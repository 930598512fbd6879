package proxy_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/status"
)

// stableAnd has r0 in the pool stable, and r1 in the pool next with these settings.
func stableAnd(next string) string {
	return "pools: [{name: stable, backends: ['http://r0:8000']}, {name: next, backends: ['http://r1:8000'], " + next + "}]\n"
}

func (g *rig) reconfigure(settings string) {
	g.Helper()
	if err := g.gateway.Reload(g.settings(settings)); err != nil {
		g.Fatal(err)
	}
}

func (g *rig) overview() status.Status { return adminJSON[status.Status](g, "/api/status") }

// onPool returns the indexes of the replies that a pool gave.
func onPool(pool string, replies []*reply) map[int]bool {
	found := map[int]bool{}
	for i, r := range replies {
		if r.header.Get("X-Router-Pool") == pool {
			found[i] = true
		}
	}
	return found
}

func (g *rig) writeFile(path, text string) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		g.Fatal(err)
	}
}

func TestAShareIsStickyAndTheSameOnEveryGateway(t *testing.T) {
	runCluster(t, stableAnd("share: 20%"), equal(2, vllm.Config{}), func(c *crew, other *mate) {
		var openings, followUps []request
		for range 200 {
			prompt := c.rig.text(10)
			openings = append(openings, chat(prompt, 1))
			followUps = append(followUps, other.via(chat("", 1).with("messages", []message{{"user", prompt}, {"assistant", "a"}, {"user", "b"}})))
		}
		first := onPool("next", c.mustAll(openings))
		between(c.rig, "conversations on the canary", len(first), 25, 55)
		same(c.rig, "their follow-ups", fmt.Sprint(onPool("next", c.mustAll(followUps))), fmt.Sprint(first))
	})
}

func TestATenantKeepsToItsPools(t *testing.T) {
	const tenants = "tenants: [{name: a, keys: [a], pools: [next]}, {name: b, keys: [b]}]"
	run(t, stableAnd("share: 0%")+tenants, equal(2, vllm.Config{}), func(g *rig) {
		for _, q := range g.chats(10, 10, 1) {
			same(g, "the pinned tenant's pool", g.must(q.key("a")).header.Get("X-Router-Pool"), "next")
			same(g, "another's", g.must(q.key("b")).header.Get("X-Router-Pool"), "stable")
		}
		g.replicas[1].Kill()
		g.pass(5 * time.Second)
		g.expect(chat("hello", 1).key("a"), http.StatusServiceUnavailable, "pinned to the pools")
	})
}

func TestASideFallsBackAndIsCharged(t *testing.T) {
	const split = "aliases: {chat: {llama: 50, next: 50}}\n"
	for kind, division := range map[string]struct{ settings, model, alias string }{
		"by pool":  {stableAnd("share: 50%"), vllm.Model, vllm.Model},
		"by model": {stableAnd("") + split, "next", "chat"},
	} {
		each(t, map[string]func(*rig){
			kind + ", just dead": func(g *rig) { g.replicas[1].Kill() },
			kind + ", down":      func(g *rig) { g.replicas[1].Kill(); g.pass(5 * time.Second) },
			kind + ", drained":   func(g *rig) { g.admin(http.MethodPost, "/api/replicas/next/drain") },
			kind + ", failing": func(g *rig) {
				g.replicas[1].Update(func(c *vllm.Config) { c.Script = func(c *vllm.Call) { c.Error(500, "broken") } })
			},
			kind + ", full": func(g *rig) {
				g.admin(http.MethodPost, "/api/replicas/stable/drain")
				g.Cleanup(g.send(chat("long", 6000).with("model", division.model)).leave)
				g.pass(time.Second)
				g.admin(http.MethodPost, "/api/replicas/stable/resume")
			},
		}, func(t *testing.T, harm func(*rig)) {
			run(t, division.settings+"limits: {replica_concurrency: 1}", replicas{{}, {Model: division.model}}, func(g *rig) {
				harm(g)
				for _, q := range g.chats(20, 10, 2) {
					r := g.must(q.with("model", division.alias))
					same(g, "the pool", r.header.Get("X-Router-Pool"), "stable")
					between(g, "the wait", r.took, 0, 2500*ms)
				}
				g.pass(time.Minute)
				between(g, "fallbacks", g.metric("router_fallbacks_total", `side="next"`), 4, 16)
				failures := g.overview().Canaries[0].Measures[0]
				between(g, "the canary's failures", *failures.Canary, 0.8, 1)
				between(g, "the rest's", *failures.Rest, 0, 0.2)
			})
		})
	}
}

func TestANamedModelGetsNoOther(t *testing.T) {
	run(t, "aliases: {chat: {llama: 50, next: 50}}", replicas{{}, {Model: "next"}}, func(g *rig) {
		g.replicas[1].Kill()
		g.pass(5 * time.Second)
		g.expect(chat("hello", 1).with("model", "next"), http.StatusServiceUnavailable)
	})
}

func TestAMirrorGetsWholeConversationsAndCostsNoClient(t *testing.T) {
	run(t, stableAnd("mirror: 30%")+"tenants: [{name: a, keys: [k]}]", equal(2, vllm.Config{}), func(g *rig) {
		for range 40 {
			prompt := g.text(100)
			g.must(chat(prompt, 3).key("k"))
			g.pass(time.Second)
			g.must(chat("", 3).with("messages", []message{{"user", prompt}, {"assistant", "a"}, {"user", "b"}}).key("k"))
		}
		g.pass(time.Second)
		copies := g.replicas[1].Calls()
		between(g, "copies", len(copies), 10, 40)
		for i, c := range copies {
			same(g, "a copy finds its cache", c.CachedTokens > 0, i%2 == 1)
		}
		same(g, "requests served", len(g.replicas[0].Calls()), 80)
		same(g, "requests counted", g.metric("router_requests_total"), 80)
		same(g, "the tenant's output", g.metric("router_tenant_tokens_total", `"output"`), 240)
		same(g, "copies counted", g.metric("router_mirror_copies_total", `outcome="ok"`), float64(len(copies)))
		same(g, "copies timed", g.metric("gen_ai_server_time_to_first_token_seconds_count", `pool="next"`), float64(len(copies)))
	})
}

func TestAMirrorNeverServesOrDelays(t *testing.T) {
	hung := vllm.Config{Adapters: []string{"secret"}, Script: (*vllm.Call).Hang}
	run(t, stableAnd("mirror: 100%"), replicas{{}, hung}, func(g *rig) {
		for range 30 {
			for _, r := range g.mustAll(g.chats(10, 10, 2)) {
				between(g, "a client's wait", r.took, 0, 50*ms)
			}
		}
		g.pass(time.Second)
		between(g, "copies under way", g.status(g.replicas[1]).InFlight, 1, 256)
		between(g, "copies dropped", g.metric("router_mirror_copies_total", `outcome="dropped"`), 44, 299)
		g.expect(chat("hello", 1).with("model", "secret"), http.StatusNotFound)
		same(g, "the mirror's model is listed", strings.Contains(g.do(get("/v1/models")).body, "secret"), false)
		g.replicas[0].Kill()
		g.pass(5 * time.Second)
		g.expect(chat("hello", 1), http.StatusServiceUnavailable)
		same(g, "readiness", g.admin(http.MethodGet, "/readyz").status, http.StatusServiceUnavailable)
		g.replicas[1].Kill()
	})
}

func TestAnotherPolicyShowsWhatCostWouldHaveChosen(t *testing.T) {
	run(t, "routing: {policy: round-robin}", equal(2, vllm.Config{}), func(g *rig) {
		q := chat(g.text(4000), 1)
		first, second := g.must(q), g.must(q)
		r := adminJSON[status.Request](g, "/api/requests/"+second.header.Get("X-Request-Id"))
		same(g, "the explanation names the warm replica", strings.Contains(r.Decision, "cost would have chosen "+replicaOf(first)), true)
		same(g, "other choices", g.metric("router_cost_choices_total", `same="false"`), 1)
		between(g, "cached tokens forgone", g.metric("router_cost_forgone_cached_tokens_total"), 2000, 4100)
	})
}

// runEmptyPools has r0 serving, and two empty pools. Listing r1 in the file brings up the pool rare.
func runEmptyPools(t *testing.T, rare, settings string, test func(g *rig, list string)) {
	list, other := filepath.Join(t.TempDir(), "rare"), filepath.Join(t.TempDir(), "other")
	for _, path := range []string{list, other} {
		(&rig{T: t}).writeFile(path, "# none\n")
	}
	pools := fmt.Sprintf("pools: [{name: main, backends: ['http://r0:8000']}, {name: rare, file: %q, %s}, {name: other, file: %q, models: [x]}]\n", list, rare, other)
	run(t, pools+settings, replicas{{}, {Model: "rare"}}, func(g *rig) { test(g, list) })
}

func TestRequestsWaitForAnEmptyPoolAndWakeItAlone(t *testing.T) {
	runEmptyPools(t, "models: [rare]", "", func(g *rig, list string) {
		g.expect(get("/v1/models"), http.StatusOK, `"id":"rare"`)
		g.expect(chat("hello", 1).with("model", "rar"), http.StatusNotFound)
		same(g, "the demand after a mistyped model", g.metric("router_pool_demand"), 0)

		q := chat("hello", 3).with("model", "rare")
		waiting, leaving := g.sendAll([]request{q, q.whole()}), g.send(q)
		g.pass(time.Minute)
		same(g, "the pool's demand", g.demand("rare"), 3)
		same(g, "all demand", g.metric("router_pool_demand"), 3)
		leaving.leave()
		g.must(chat("hello", 1))
		same(g, "the demand after a client has left", g.demand("rare"), 2)
		g.writeFile(list, "http://r1:8000\n")
		for _, r := range g.finish(waiting...) {
			between(g, "the wait", r.took, time.Minute, 65*time.Second)
		}
		between(g, "the stream's first sign of life", waiting[0].wait().lineTimes[0], 0, 15*time.Second)
	})
}

func TestTheWaitForAnEmptyPoolIsBounded(t *testing.T) {
	runEmptyPools(t, "models: [rare]", "timeouts: {first_token: 8s}\nlimits: {queue: 1}", func(g *rig, _ string) {
		q := chat("hello", 1).with("model", "rare")
		waiting := g.send(q)
		g.pass(time.Second)
		g.expect(q, http.StatusTooManyRequests)
		g.refused(waiting.wait(), http.StatusServiceUnavailable, "timeouts.first_token")
		between(g, "the wait", waiting.wait().took, 8*time.Second, 9*time.Second)
		same(g, "the demand that it leaves", g.demand("rare"), 1)
		g.replicas[0].Kill()
		g.pass(5 * time.Second)
		same(g, "readiness without any replica", g.admin(http.MethodGet, "/readyz").status, http.StatusOK)
	})
}

func TestAModelThatWasServedStillExistsAtZero(t *testing.T) {
	runEmptyPools(t, "", "", func(g *rig, list string) {
		q := chat("hello", 1).with("model", "rare")
		g.writeFile(list, "http://r1:8000\n")
		g.pass(5 * time.Second)
		g.must(q)
		g.writeFile(list, "# none\n")
		g.pass(time.Minute)
		g.expect(q.with("model", "rar"), http.StatusNotFound)
		same(g, "the demand after a mistyped model", g.metric("router_pool_demand"), 0)
		same(g, "Retry-After", g.expect(q, http.StatusServiceUnavailable).header.Get("Retry-After"), "1")
		same(g, "the demand", g.demand("rare"), 1)
	})
}
