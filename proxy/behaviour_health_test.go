package proxy_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestHungReplicaIsEjected(t *testing.T) {
	run(t, briefTimeouts, replicas{{Script: after(0, (*vllm.Call).Hang)}, {}}, func(g *rig) {
		for i := 0; g.status(g.replicas[0]).State != "down"; i++ {
			if g.mustAll(g.chats(8, 20, 5)); i == 5 {
				g.Fatal("the hung replica is still in use")
			}
		}
		g.shares()
		g.pass(2 * time.Second) // its probes pass
		g.mustAll(g.chats(20, 20, 5))
		between(g, "its share of 20", g.shares()[0], 0, 1)

		g.replicas[0].Update(func(c *vllm.Config) { c.Script = nil })
		returns(g)
	})
}

// returns checks that the first replica comes back to a fair share of the traffic.
func returns(g *rig) {
	g.Helper()
	for range 60 {
		g.pass(2 * time.Second)
		if g.mustAll(g.chats(10, 20, 5)); g.shares()[0] >= 4 {
			same(g, "its state", g.status(g.replicas[0]).State, "healthy")
			return
		}
	}
	g.Error("traffic did not return in two minutes")
}

func TestBusyReplicaStays(t *testing.T) {
	each(t, map[string]vllm.Config{
		"long prefill": {Prefill: time.Second},
		"other words":  {Script: func(c *vllm.Call) { c.Error(http.StatusServiceUnavailable, "Queue is full.") }},
		"queue cap": {Script: func(c *vllm.Call) {
			c.Error(http.StatusServiceUnavailable, "The engine is currently busy and cannot accept new requests.")
		}},
	}, func(t *testing.T, busy vllm.Config) {
		run(t, "", replicas{busy, {}}, func(g *rig) {
			all := g.sendAll(g.chats(16, 20, 10))
			for range 50 {
				g.pass(500 * ms)
				same(g, "its state", g.status(g.replicas[0]).State, "healthy")
			}
			g.finish(all...)
			between(g, "its share of 16", g.shares()[0], 1, 16)
		})
	})
}

func TestSuspicionNeverEjectsTheWholeFleet(t *testing.T) {
	run(t, "", equal(2, vllm.Config{Script: func(c *vllm.Call) {
		if strings.Contains(c.Prompt, "awkward") {
			c.Error(500, "broken")
		} else {
			c.Answer()
		}
	}}), func(g *rig) {
		for range 30 {
			g.do(chat("awkward"+g.text(10), 2))
		}
		g.must(chat("hello", 2))
	})
}

func TestReplicaReturnsUnaided(t *testing.T) {
	run(t, "", equal(2, vllm.Config{}), func(g *rig) {
		g.replicas[0].Kill()
		g.pass(time.Minute)
		same(g, "its state", g.status(g.replicas[0]).State, "down")
		g.mustAll(g.chats(4, 20, 5))
		g.replicas[0].Restart()
		returns(g)
	})
}

func TestStartsWhileReplicasAreDown(t *testing.T) {
	run(t, "pools: [{backends: ['http://late:8000']}]", nil, func(g *rig) {
		same(g, "/healthz", g.admin(http.MethodGet, "/healthz").status, http.StatusOK)
		same(g, "/readyz", g.admin(http.MethodGet, "/readyz").status, http.StatusServiceUnavailable)
		g.refused(g.do(chat("hello", 2)), http.StatusServiceUnavailable)
		g.replicas = append(g.replicas, g.network.Start("late:8000", fp8))
		g.pass(3 * time.Second)
		same(g, "/readyz", g.admin(http.MethodGet, "/readyz").status, http.StatusOK)
		same(g, "the pool", g.must(chat("hello", 2)).header.Get("X-Router-Pool"), "fp8")
	})
}

var lethal = vllm.Text(-1, 300)

// fragile dies of the lethal prompt, in the given way.
func fragile(die script) vllm.Config {
	return vllm.Config{Script: func(c *vllm.Call) {
		if strings.Contains(c.Prompt, lethal) {
			die(c)
		} else {
			c.Answer()
		}
	}}
}

// engineDeath is how vLLM goes: an error for the request, and 503 from /health while the port stays open.
func engineDeath(c *vllm.Call) {
	c.Replica.Update(func(c *vllm.Config) {
		c.Routes = routes{"/health": vllm.Fixed(503, ""), vllm.ChatPath: vllm.Fixed(500, "")}
	})
	c.Fail()
	time.AfterFunc(5*time.Second, c.Replica.Kill)
}

// insist sends a request six times, as a client that keeps retrying, and returns the last reply.
func insist(g *rig, q request) (last *reply) {
	for range 6 {
		last = g.do(q)
		g.pass(200 * ms)
	}
	return last
}

type quarantineEntry struct{ ID string }

func TestLethalPromptIsContained(t *testing.T) {
	each(t, map[string]script{"at once": kill, "in prefill": after(0, kill), "in decode": after(2, kill), "engine first": engineDeath,
		"reported as 400": func(c *vllm.Call) { errorEvent(400, "EngineCore encountered an issue.")(c); c.Sleep(ms); kill(c) }}, func(t *testing.T, die script) {
		for _, q := range []request{chat(lethal, 10), chat(lethal, 10).whole()} {
			run(t, "", equal(5, fragile(die)), func(g *rig) {
				if r := insist(g, q); r.status/100 != 4 || r.message == "" {
					g.Errorf("want a 4xx that says why: %v", r)
				}
				insist(g, q.with("max_tokens", 11).with("temperature", 0.5))
				g.pass(6 * time.Second)
				between(g, "dead replicas", g.dead(), 1, 2)
				g.mustAll(g.chats(10, 20, 5))
			})
		}
	})
}

func TestLethalPromptIsKnownUnderAnySalt(t *testing.T) {
	run(t, "", equal(6, fragile(after(0, kill))), func(g *rig) {
		for i := range 4 {
			g.do(chat(lethal, 10).with("cache_salt", fmt.Sprint("salt-", i)))
			g.pass(2 * time.Second)
		}
		between(g, "dead replicas", g.dead(), 1, 2)
	})
}

func TestLethalPromptSentTwiceAtOnce(t *testing.T) {
	run(t, "", equal(6, fragile(after(0, kill))), func(g *rig) {
		for _, x := range g.sendAll(slices.Repeat([]request{chat(lethal, 10)}, 2)) {
			x.wait()
		}
		insist(g, chat(lethal, 10))
		between(g, "dead replicas", g.dead(), 1, 2)
	})
}

func TestBystandersAreNeverRefused(t *testing.T) {
	run(t, "", equal(4, fragile(after(0, kill))), func(g *rig) {
		bystanders := g.chats(40, 300, 100)
		streams := g.sendAll(bystanders[:20])
		g.pass(200 * ms)
		streams = append(streams, g.sendAll(bystanders[20:])...) // these are still in prefill
		insist(g, chat(lethal, 10))
		for _, r := range g.finish(streams...) {
			same(g, "a bystander's text", r.text, vllm.Words(100))
		}
		between(g, "dead replicas", g.dead(), 1, 2)
		g.mustAll(bystanders)
	})
}

func TestNodeFailureBlamesNoOne(t *testing.T) {
	each(t, map[string]time.Duration{"at once": 0, "one by one": 20 * ms}, func(t *testing.T, pause time.Duration) {
		run(t, "", equal(6, vllm.Config{Prefill: ms}), func(g *rig) {
			requests := g.chats(6, 300, 20)
			streams := g.sendAll(requests)
			g.pass(100 * ms)
			for _, r := range g.replicas[:3] {
				r.Kill()
				time.Sleep(pause)
			}
			g.finish(streams...)
			g.mustAll(requests)
			same(g, "entries in quarantine", len(adminJSON[[]quarantineEntry](g, "/api/quarantine")), 0)
		})
	})
}

func TestQuarantineIsListedClearedAndExpires(t *testing.T) {
	each(t, map[string]func(*rig, string){
		"one entry": func(g *rig, id string) { g.admin(http.MethodDelete, "/api/quarantine/"+id) },
		"all":       func(g *rig, _ string) { g.admin(http.MethodDelete, "/api/quarantine") },
		"in time":   func(g *rig, _ string) { g.pass(31 * time.Second) },
	}, func(t *testing.T, release func(*rig, string)) {
		run(t, "failover: {quarantine: 30s}", equal(3, fragile(kill)), func(g *rig) {
			insist(g, chat(lethal, 10))
			entries := adminJSON[[]quarantineEntry](g, "/api/quarantine")
			if len(entries) != 1 || strings.Contains(g.admin(http.MethodGet, "/api/quarantine").body, lethal[:20]) {
				g.Fatalf("want one entry, without the prompt: %v", g.admin(http.MethodGet, "/api/quarantine"))
			}
			same(g, "the gauge", g.metric("router_quarantine_entries"), 1)
			for _, r := range g.replicas {
				r.Update(func(c *vllm.Config) { c.Script = nil })
			}
			release(g, entries[0].ID)
			g.must(chat(lethal, 10))
		})
	})
}

func TestContainmentCanBeTurnedOff(t *testing.T) {
	run(t, "failover: {quarantine: 0}", equal(4, fragile(kill)), func(g *rig) {
		insist(g, chat(lethal, 10))
		same(g, "dead replicas", g.dead(), 4)
	})
}

func TestLethalCacheHitIsContained(t *testing.T) {
	prefix := vllm.Text(-2, 2000)
	each(t, map[string]func(*rig) request{
		"new endings":       func(g *rig) request { return chat(prefix+g.text(50), 5) },
		"the same prompt":   func(*rig) request { return chat(prefix, 5).whole() },
		"the client's salt": func(g *rig) request { return chat(prefix+g.text(50), 5).with("cache_salt", "own") },
	}, func(t *testing.T, next func(*rig) request) {
		run(t, "", equal(5, vllm.Config{Script: func(c *vllm.Call) {
			if c.CachedTokens > 0 && strings.Contains(c.Prompt, prefix) {
				kill(c)
			} else {
				c.Answer()
			}
		}}), func(g *rig) {
			for range 20 {
				g.must(next(g))
			}
			between(g, "dead replicas", g.dead(), 1, 2)

			other := chat(g.text(2000), 5)
			g.must(other)
			g.must(other)
			calls := g.calls("")
			between(g, "another prompt's cached tokens", calls[len(calls)-1].CachedTokens, 1900, 2003)
		})
	})
}

func TestLethalCacheHitUnderLoad(t *testing.T) {
	prefix := vllm.Text(-2, 2000)
	run(t, "", equal(6, vllm.Config{Script: func(c *vllm.Call) {
		if c.CachedTokens > 0 && strings.Contains(c.Prompt, prefix) {
			after(0, kill)(c)
		} else {
			c.Answer()
		}
	}}), func(g *rig) {
		var all []*exchange
		for range 30 {
			all = append(all, g.send(chat(prefix+g.text(50), 30)), g.send(chat(g.text(100), 30)))
			time.Sleep(100 * ms)
		}
		g.finish(all...)
		between(g, "dead replicas", g.dead(), 1, 2)
	})
}

func TestRandomCrashesLoseAndBlameNothing(t *testing.T) {
	for seed := range uint64(3) {
		run(t, "failover: {attempts: 8}", equal(4, vllm.Config{Gap: 100 * ms, Prefill: ms}), func(g *rig) {
			random, system := rand.New(rand.NewPCG(seed, 0)), g.text(300)
			var all []*exchange
			for i := range 240 {
				q := chat(system+g.text(1+random.IntN(300)), 10)
				if random.IntN(4) == 0 {
					q = q.whole()
				}
				all = append(all, g.send(q))
				if time.Sleep(time.Duration(random.IntN(200)) * ms); i%20 == 10 {
					victim := g.replicas[random.IntN(4)]
					victim.Kill()
					time.AfterFunc(time.Duration(random.IntN(1000))*ms, victim.Restart)
				}
			}
			for _, r := range g.finish(all...) {
				same(g, "the text", r.text, vllm.Words(10))
			}
			same(g, "entries in quarantine", len(adminJSON[[]quarantineEntry](g, "/api/quarantine")), 0)
		})
	}
}
