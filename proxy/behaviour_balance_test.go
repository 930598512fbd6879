package proxy_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

var fp8 = vllm.Config{CacheDtype: "fp8"}

func TestProbesLeaveCountsAlone(t *testing.T) {
	run(t, "", equal(1, vllm.Config{Gap: time.Second}), func(g *rig) {
		streams := g.sendAll(g.chats(5, 20, 25))
		for range 21 {
			g.pass(time.Second)
			same(g, "in_flight", g.inFlight(), 5)
		}
		g.finish(streams...)
	})
}

func TestCountersReturnToZero(t *testing.T) {
	flaky := first((*vllm.Call).Reset)
	run(t, "limits: {replica_concurrency: 3}", equal(3, vllm.Config{Script: func(c *vllm.Call) {
		switch {
		case strings.Contains(c.Prompt, "invalid"):
			c.Error(http.StatusBadRequest, "invalid")
		case strings.Contains(c.Prompt, "doomed"):
			c.Emit(2)
			c.Fail()
		case strings.Contains(c.Prompt, "flaky"):
			flaky(c)
		default:
			c.Answer()
		}
	}}), func(g *rig) {
		abandoned := g.sendAll(g.chats(12, 20, 1000))
		g.pass(100 * ms)
		others := g.sendAll([]request{
			chat("invalid", 5), chat("flaky", 5), chat("doomed", 5).with("n", 2), chat("fine", 5), chat("fine", 5).whole(),
			chat("fine", 5).with("model", "absent"), rawChat("{"),
		})
		g.pass(100 * ms)
		for _, x := range abandoned {
			x.leave()
		}
		for _, x := range others {
			x.wait()
		}
		same(g, "in flight", g.metric("router_replica_in_flight"), 0)
		same(g, "queued", g.metric("router_queue_length"), 0)
		for outcome, want := range map[string]float64{"ok": 3, "cancelled": 12, "failed": 1, "client_error": 3} {
			same(g, outcome, g.metric("router_requests_total", `outcome="`+outcome+`"`), want)
		}
		same(g, "requests", g.metric("router_requests_total"), 19)
	})
}

func TestBurstSpreads(t *testing.T) {
	run(t, "", equal(4, vllm.Config{}), func(g *rig) {
		g.mustAll(g.chats(100, 200, 5))
		for _, n := range g.shares() {
			between(g, "a replica's share of 100", n, 20, 30)
		}
	})
}

func TestLongPromptAvoidsFullKV(t *testing.T) {
	run(t, "", replicas{{Load: &vllm.Load{Running: 4, KVUsage: 0.95}}, {Load: &vllm.Load{Running: 4, KVUsage: 0.2}}}, func(g *rig) {
		for _, r := range g.chats(6, 30_000, 4) {
			g.must(r)
		}
		same(g, "requests at the full replica", g.shares()[0], 0)
	})
}

func TestConversationsSpreadAndStay(t *testing.T) {
	run(t, "", equal(4, vllm.Config{}), func(g *rig) {
		system, histories, homes := message{"system", g.text(500)}, make([][]message, 20), make([]string, 20)
		for turn := range 4 {
			var requests []request
			for i := range histories {
				if turn == 0 {
					histories[i] = []message{system, {"user", g.text(2000)}}
				}
				requests = append(requests, chat("", 10).with("messages", histories[i]))
			}
			for i, r := range g.mustAll(requests) {
				if turn == 0 {
					homes[i] = r.header.Get("X-Router-Replica")
				}
				same(g, "a conversation's replica", r.header.Get("X-Router-Replica"), homes[i])
				histories[i] = append(histories[i], message{"assistant", r.text}, message{"user", g.text(100)})
			}
			for _, n := range g.shares() {
				between(g, "a replica's share of 20", n, 3, 7)
			}
		}
	})
}

// warm returns requests that are cached on the first replica alone, and have been seen to return there together.
func warm(g *rig) []request {
	g.admin(http.MethodPost, "/api/replicas/"+g.status(g.replicas[1]).ID+"/drain")
	requests := g.chats(8, 8000, 10)
	g.mustAll(requests)
	g.admin(http.MethodPost, "/api/replicas/"+g.status(g.replicas[1]).ID+"/resume")
	g.pass(time.Minute)
	g.mustAll(requests)
	same(g, "requests that left their cache", g.shares()[1], 0)
	return requests
}

func TestRestartForgetsPrefixes(t *testing.T) {
	run(t, "", equal(2, vllm.Config{}), func(g *rig) {
		requests := warm(g)
		g.replicas[0].Restart() // too quick for a probe to fail
		g.pass(2 * time.Second)
		g.mustAll(requests)
		between(g, "requests placed elsewhere", g.shares()[1], 3, 8)
	})
}

func TestSaltAndAdapterSeparateCaches(t *testing.T) {
	each(t, map[string][2]string{"salt": {"cache_salt", "other"}, "adapter": {"model", "lora"}}, func(t *testing.T, member [2]string) {
		run(t, "", equal(2, vllm.Config{Adapters: []string{"lora"}}), func(g *rig) {
			requests, before := warm(g), g.metric("router_cache_predicted_tokens_total")
			for i, r := range requests {
				requests[i] = r.with(member[0], member[1])
			}
			g.mustAll(requests)
			between(g, "requests placed elsewhere", g.shares()[1], 3, 5)
			same(g, "predicted hits", g.metric("router_cache_predicted_tokens_total"), before)
		})
	})
}

func TestLengthChoosesPrecision(t *testing.T) {
	run(t, "", replicas{{}, fp8}, func(g *rig) {
		for range 3 {
			same(g, "the pool for 200 tokens", g.must(chat(g.text(200), 4)).header.Get("X-Router-Pool"), "bf16")
			same(g, "the pool for 30,000 tokens", g.must(chat(g.text(30_000), 4)).header.Get("X-Router-Pool"), "fp8")
		}
		between(g, "the prompt at the FP8 replica", g.replicas[1].Calls()[0].PromptTokens, 30_000, 30_010)
	})
}

func TestPinNeverYields(t *testing.T) {
	each(t, map[string]time.Duration{"just died": 0, "known to be down": 5 * time.Second}, func(t *testing.T, down time.Duration) {
		run(t, "", replicas{{}, fp8}, func(g *rig) {
			g.must(chat("hello", 4)) // leaves a connection open
			g.replicas[0].Kill()
			g.pass(down)
			g.refused(g.do(chat("hello", 4).header("X-Router-Precision", "bf16")), http.StatusServiceUnavailable, "bf16")
			same(g, "requests at the FP8 replica", g.shares()[1], 0)
			g.must(chat("hello", 4))
		})
	})
}

func TestRequestGoesWhereItFits(t *testing.T) {
	each(t, map[string][2]int{"long prompt": {20_000, 10}, "long answer": {100, 20_000}, "both": {6000, 4000}}, func(t *testing.T, size [2]int) {
		run(t, "", replicas{{MaxModelLen: 8192, Clamps: true}, {Answer: vllm.Words(5)}}, func(g *rig) {
			g.mustAll(g.chats(6, size[0], size[1]))
			same(g, "requests at the small replica", g.shares()[0], 0)
		})
	})
}

func TestContextErrorMovesUp(t *testing.T) {
	nested := func(message string) string {
		return `{"error":{"message":"` + message + `","type":"BadRequestError","code":400}}`
	}
	each(t, map[string]string{
		"flat":       `{"object":"error","message":"This model's maximum context length is 8192 tokens. However, you requested 12013 tokens","code":400}`,
		"too large":  nested("'max_tokens' or 'max_completion_tokens' is too large: 10. This model's maximum context length is 8192 tokens"),
		"you passed": nested("You passed 8183 input tokens and requested 10 output tokens. However, the model's context length is only 8192 tokens"),
		"engine":     nested("The decoder prompt (length 12003) is longer than the maximum model length of 8192."),
		"max_tokens": nested("max_tokens=10 cannot be greater than max_model_len=8192."),
	}, func(t *testing.T, body string) {
		var refusals atomic.Int64
		refuse := func(w http.ResponseWriter, r *http.Request) { refusals.Add(1); vllm.Fixed(400, body)(w, r) }
		run(t, "", replicas{{MaxModelLen: 8192, Routes: routes{vllm.ChatPath: refuse}}, fp8}, func(g *rig) {
			g.mustAll([]request{chat(vllm.Dense(1, 12_000), 10), chat(vllm.Dense(2, 12_000), 10).whole()})
			between(g, "requests that tried the small replica", int(refusals.Load()), 1, 2)
			same(g, "its state", g.status(g.replicas[0]).State, "healthy")
		})
	})
}

func TestTooLongForAllGetsTheReplicasError(t *testing.T) {
	run(t, "", replicas{{MaxModelLen: 1024}, {MaxModelLen: 2048}, {MaxModelLen: 2048}}, func(g *rig) {
		g.refused(g.do(chat(g.text(5000), 10)), http.StatusBadRequest, "maximum context length is 2048")
	})
}
