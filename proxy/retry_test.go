package proxy_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

var smallAndLarge = replicas{{MaxModelLen: 8192}, {MaxModelLen: 131072, CacheDtype: "fp8"}}

func atQueueCap(c *vllm.Call) { c.Error(http.StatusServiceUnavailable, "The engine is currently busy") }

func (g *rig) script(i int, s script) { g.replicas[i].Update(func(c *vllm.Config) { c.Script = s }) }

func TestAbortedAnswerIsAFailure(t *testing.T) {
	run(t, "", equal(2, vllm.Config{Script: first(after(2, abort))}), func(g *rig) {
		broken(g, g.do(chat("hello", 10).with("logprobs", true)), vllm.Words(2))
	})
}

func TestAnErrorEventBeforeAnyOutputMayBeTheClients(t *testing.T) {
	run(t, "", equal(2, vllm.Config{Script: errorEvent(400, "Invalid grammar")}), func(g *rig) {
		same(g, "the outcome", g.record(g.do(chat("hello", 10))).Outcome, "client_error")
		same(g, "attempts", len(g.calls("")), 1)
	})
}

func TestRequestsThatFitOnlyOneReplicaDoNotEjectIt(t *testing.T) {
	run(t, "", smallAndLarge, func(g *rig) {
		g.script(1, func(c *vllm.Call) {
			if strings.Contains(c.Prompt, "awkward") {
				c.Error(500, "broken")
			} else {
				c.Answer()
			}
		})
		for range 4 {
			g.do(chat("awkward"+g.text(20_000), 2))
			g.do(chat("awkward"+g.text(20), 20_000))
			g.do(chat("awkward"+g.text(20), 2).header("X-Router-Precision", "fp8"))
		}
		g.must(chat(g.text(20_000), 2))
	})
}

func TestLongPromptIsNoMistakeWhileTheLargeReplicaIsDown(t *testing.T) {
	run(t, "", smallAndLarge, func(g *rig) {
		g.replicas[1].Kill()
		g.pass(2 * time.Second)
		r := g.do(chat(g.text(20_000), 2))
		if g.refused(r, http.StatusServiceUnavailable); !strings.Contains(r.message, "over 8192 tokens") {
			g.Error(r)
		}
	})
}

func TestNoRoomForTheDefaultOutput(t *testing.T) {
	run(t, "", smallAndLarge, func(g *rig) {
		g.script(0, func(c *vllm.Call) { c.Error(400, "max_tokens must be at least 1, got -7584.") })
		g.must(chat("hello", 2))
		same(g, "shares", fmt.Sprint(g.shares()), "[1 1]")
		same(g, "with a limit of 0", g.do(chat("hello", 2).with("max_tokens", 0)).status, http.StatusBadRequest)
		same(g, "its attempts on the large replica", g.shares()[1], 0)
	})
}

func TestTheMarginYieldsToAReplicaThatIsFree(t *testing.T) {
	run(t, "", smallAndLarge, func(g *rig) {
		g.script(1, atQueueCap)
		g.must(chat(g.text(7700), 2))
		same(g, "shares", fmt.Sprint(g.shares()), "[1 1]")
		g.script(0, func(c *vllm.Call) { c.Error(400, "This model's maximum context length is 8192 tokens.") })
		g.refused(g.do(chat(g.text(7700), 2)), http.StatusServiceUnavailable)
	})
}

func TestAReplicaGetsItsSecondChanceBesideABusyOne(t *testing.T) {
	for i := range 8 {
		run(t, "", replicas{{Script: atQueueCap}, {Script: first(func(c *vllm.Call) { c.Error(500, "broken") })}}, func(g *rig) {
			g.must(chat(vllm.Text(i, 20), 2))
		})
	}
}

func TestSlowWholeAnswersOutwaitTheRetryBudget(t *testing.T) {
	var calls atomic.Int64
	run(t, "", equal(2, vllm.Config{Gap: time.Second, Script: func(c *vllm.Call) {
		if n := calls.Add(1); n == 105 {
			c.Sleep(2 * time.Second)
			c.Error(http.StatusBadRequest, "a mistake of its own")
		} else if n > 100 {
			c.Answer()
		} else if c.Sleep(time.Second) {
			c.Reset()
		}
	}}), func(g *rig) {
		statuses, counts := make(chan int), map[int]int{}
		for _, q := range g.chats(100, 20, 8) {
			go func() { statuses <- g.do(q.whole()).status }()
		}
		for range 100 {
			counts[<-statuses]++
		}
		same(g, "statuses", fmt.Sprint(counts), "map[200:99 400:1]")
	})
}

func TestAFleetThatFailsEverythingSaysSoSoon(t *testing.T) {
	run(t, "", equal(2, vllm.Config{Script: func(c *vllm.Call) { c.Sleep(2 * time.Second); c.Error(500, "broken") }}), func(g *rig) {
		replies := make(chan *reply, 200)
		for _, q := range g.chats(cap(replies), 10, 2) {
			go func() { replies <- g.do(q) }()
			g.pass(100 * ms)
		}
		for range cap(replies) {
			between(g, "the time taken", (<-replies).took, 0, 40*time.Second)
		}
	})
}

func TestAWordless429IsPassedOn(t *testing.T) {
	run(t, "", replicas{{Routes: routes{vllm.ChatPath: vllm.Fixed(http.StatusTooManyRequests, "")}}}, func(g *rig) {
		r := g.do(chat("hello", 2))
		same(g, "the reply", fmt.Sprint(r.status, r.header.Get("Retry-After"), g.record(r).Outcome), fmt.Sprint(429, "1", "rejected"))
	})
}

func TestANewKeyKeepsWhatIsKnownOfAReplica(t *testing.T) {
	pool := func(key string) string { return "pools: [{api_key: " + key + ", backends: ['http://r0:8000']}]" }
	run(t, pool("old"), replicas{fp8}, func(g *rig) {
		g.replicas[0].Update(func(c *vllm.Config) {
			c.Routes = routes{"/v1/models": vllm.Fixed(500, ""), "/metrics": vllm.Fixed(500, "")}
		})
		same(g, "the reload's error", g.gateway.Reload(g.settings(pool("new"))), nil)
		same(g, "the pool", g.must(chat("hello", 2)).header.Get("X-Router-Pool"), "fp8")
	})
}

func TestLeavingDuringTheUploadIsACancellation(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		conn := g.connect(chat(g.text(2000), 2).wire("HTTP/1.1")[:1000])
		g.pass(ms)
		conn.Close()
		same(g, "cancelled requests", g.metric("router_requests_total", `outcome="cancelled"`), 1)
	})
}

func TestASmallReplicaStandsInForABrokenLargeOne(t *testing.T) {
	run(t, "", replicas{{MaxModelLen: 8192, Clamps: true, Answer: "Yes."}, smallAndLarge[1]}, func(g *rig) {
		g.script(1, func(c *vllm.Call) { c.Error(500, "broken") })
		for _, q := range g.chats(3, 20, 8190) {
			g.must(q)
		}
		same(g, "the large replica", g.status(g.replicas[1]).State, "down")
	})
}

func TestAReplicaThatFailsEveryRequestIsEjected(t *testing.T) {
	each(t, map[string]script{
		"after its first tokens": after(2, (*vllm.Call).Reset),
		"with a 503":             func(c *vllm.Call) { c.Error(http.StatusServiceUnavailable, "Too many open files") },
	}, func(t *testing.T, fault script) {
		run(t, "routing: {policy: round-robin}", replicas{{Script: fault}, {}}, func(g *rig) {
			for _, q := range g.chats(12, 20, 5) {
				g.must(q)
			}
			same(g, "its attempts", g.shares()[0], 3)
		})
	})
}

func TestAPassingFaultDoesNotCostTheRoomForTheAnswer(t *testing.T) {
	run(t, "", replicas{{MaxModelLen: 8192, Clamps: true}, smallAndLarge[1]}, func(g *rig) {
		g.script(1, first(func(c *vllm.Call) { c.Error(500, "broken") }))
		same(g, "the text", g.must(chat(g.text(7800), 1000).with("logprobs", true)).text, vllm.Words(1000))
	})
}

func TestStreamsThatClientsLeaveClearAReplicasFaults(t *testing.T) {
	var calls atomic.Int64
	run(t, "routing: {policy: round-robin}", replicas{{Script: func(c *vllm.Call) {
		if calls.Add(1)%3 == 0 {
			c.Error(500, "broken")
		} else {
			c.Answer()
		}
	}}, {}}, func(g *rig) {
		for _, q := range g.chats(24, 20, 100) {
			conn := g.connect(q.wire("HTTP/1.1"))
			g.pass(50 * ms)
			conn.Close()
			same(g, "its state", g.status(g.replicas[0]).State, "healthy")
		}
	})
}
