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

var oneTool = []object{{"type": "function", "function": object{"name": "write"}}}

func TestAShortOutageFailsNoRequest(t *testing.T) {
	for _, n := range []int{1, 2} {
		each(t, map[string]time.Duration{"a moment": 50 * ms, "a second": time.Second, "eight seconds": 8 * time.Second}, func(t *testing.T, away time.Duration) {
			run(t, "", equal(n, vllm.Config{Gap: 100 * ms}), func(g *rig) {
				both := func() []*exchange { return g.sendAll([]request{chat(g.text(100), 30), chat(g.text(100), 30).whole()}) }
				all := both()
				g.pass(500 * ms)
				for _, r := range g.replicas {
					r.Kill()
					time.AfterFunc(away, r.Restart)
				}
				g.pass(away / 2)
				for _, r := range g.finish(append(all, both()...)...) {
					same(g, "the text", r.text, vllm.Words(30))
				}
			})
		})
	}
}

func TestAShortOutageBehindAnIngressFailsNoRequest(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		g.must(chat("hello", 5))
		away := vllm.Fixed(http.StatusServiceUnavailable, "no healthy upstream")
		g.replicas[0].Update(func(c *vllm.Config) { c.Routes = routes{"/health": away, vllm.ChatPath: away} })
		time.AfterFunc(time.Second, func() { g.replicas[0].Update(func(c *vllm.Config) { c.Routes = nil }) })
		same(g, "the text", g.must(chat("hello", 5)).text, vllm.Words(5))
	})
}

func TestACallThatRunsNoModelGetsNoMoreThanItsTimeout(t *testing.T) {
	fleet := replicas{{Routes: routes{"/tokenize": vllm.Silent}}}
	run(t, "timeouts: {first_token: 3s}\nfailover: {attempts: 1}", fleet, func(g *rig) {
		defer g.finish(g.send(chat("hello", 2500)))
		r := g.do(request{path: "/tokenize", members: object{"prompt": "hello"}})
		g.refused(r, http.StatusGatewayTimeout)
		between(g, "the wait", r.took, 3*time.Second, 4*time.Second)
	})
}

func TestAStreamIsNoSuccessUntilEachOfItsChoicesHasFinished(t *testing.T) {
	half := func(c *vllm.Call) {
		c.Write(`data: {"choices":[{"index":1,"delta":{"content":"a"}}]}` + "\n\n")
		c.Write(`data: {"choices":[{"index":0,"delta":{"content":"b"},"finish_reason":"stop"}]}` + "\n\ndata: [DONE]\n\n")
	}
	run(t, "", replicas{{Script: half}}, func(g *rig) {
		same(g, "the outcome", g.record(g.do(chat("hello", 5).with("n", 2))).Outcome, "failed")
	})
}

func TestALongOutageIsReported(t *testing.T) {
	for settings, wait := range map[string]time.Duration{"": 10 * time.Second, "timeouts: {outage: 0}": 0, "timeouts: {first_token: 3s}": 3 * time.Second} {
		run(t, settings, equal(1, vllm.Config{}), func(g *rig) {
			g.replicas[0].Kill()
			r := g.do(chat("hello", 5))
			g.refused(r, http.StatusServiceUnavailable, "down")
			between(g, "the wait", r.took, wait, wait+200*ms)
			g.pass(10 * time.Second)
			between(g, "the wait of a later request", g.do(chat("hello", 5)).took, 0, ms)
		})
	}
}

func TestADrainedFleetIsNotWaitedFor(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		g.admin(http.MethodPost, "/api/replicas/"+g.status(g.replicas[0]).ID+"/drain")
		r := g.do(chat("hello", 5))
		g.refused(r, http.StatusServiceUnavailable)
		between(g, "the wait", r.took, 0, ms)
	})
}

func TestARequestThatCannotMoveIsLeftToFinish(t *testing.T) {
	type situation struct {
		settings string
		replicas int
		request  request
	}
	each(t, map[string]situation{
		"no other replica":                      {"", 1, chat("hello", 10)},
		"none for a whole reply":                {"", 1, chat("hello", 10).whole()},
		"a stream that is bound":                {"failover: {resume: false}", 2, chat("hello", 10)},
		"one that cannot be resumed":            {"", 2, chat("hello", 10).with("logprobs", true)},
		"JSON that has been streamed":           {"failover: {hold: false}", 2, chat("hello", 10).with("response_format", object{"type": "json_object"})},
		"a prompt with no place for the answer": {"", 2, chat("hello", 10).with("add_generation_prompt", false)},
		"no attempt that is left":               {"failover: {attempts: 1}", 2, chat("hello", 10).whole()},
	}, func(t *testing.T, s situation) {
		stopsGracefully := func(c *vllm.Call) {
			c.Emit(1)
			c.Replica.Update(func(c *vllm.Config) { c.Routes = routes{"/health": vllm.Fixed(503, "")} })
			c.Sleep(20 * time.Second)
			c.Answer()
		}
		run(t, s.settings, equal(s.replicas, vllm.Config{Script: first(stopsGracefully)}), func(g *rig) {
			same(g, "the text", g.must(s.request).text, vllm.Words(10))
			same(g, "attempts", len(g.calls("")), 1)
		})
	})
}

func TestOutputThatIsWithheldIsNoStall(t *testing.T) {
	type situation struct {
		request      request
		before       int  // tokens that are sent before the silence
		working      bool // The count of generated tokens moves.
		neighbour    bool // Another stream flows on the replica.
		wantComplete bool
	}
	plain, tools := chat("quiet", 10), chat("quiet", 10).with("tools", oneTool)
	each(t, map[string]situation{
		"a tool argument":                    {tools, 1, true, false, true},
		"one beside another stream":          {tools, 1, true, true, true},
		"one before any output":              {tools, 0, true, true, true},
		"a hidden thought":                   {plain, 0, true, false, true},
		"one that the client has turned off": {plain.with("include_reasoning", false), 0, true, true, true},
		"frozen counters":                    {tools, 1, false, false, false},
		"plain text beside its sibling":      {plain, 1, true, true, false},
	}, func(t *testing.T, s situation) {
		var generated atomic.Int64
		fleet := replicas{{
			Script: func(c *vllm.Call) {
				if strings.Contains(c.Prompt, "quiet") {
					c.Emit(s.before)
					c.Sleep(20 * time.Second)
				}
				c.Answer()
			},
			Routes: routes{"/metrics": func(w http.ResponseWriter, _ *http.Request) {
				if s.working {
					generated.Add(50)
				}
				fmt.Fprintln(w, "vllm:generation_tokens_total", generated.Load())
			}},
		}}
		run(t, "timeouts: {first_token: 3s, stall: 3s}\nfailover: {attempts: 1}", fleet, func(g *rig) {
			if s.neighbour {
				defer g.finish(g.send(chat("hello", 2500)))
			}
			r := g.do(s.request)
			same(g, "complete", r.ok(), s.wantComplete)
			if !s.wantComplete {
				between(g, "the time until the error", r.took, 3*time.Second, 6*time.Second)
			}
		})
	})
}

func TestTheStatusAndTheStateDecideWhateverTheWords(t *testing.T) {
	says := func(status int) script { return func(c *vllm.Call) { c.Error(status, "Computer says no.") } }
	each(t, map[string]int{"a long prompt moves up": 400, "also after 413": 413, "also after 422": 422}, func(t *testing.T, status int) {
		small := vllm.Config{MaxModelLen: 8192, Routes: routes{vllm.ChatPath: vllm.Fixed(status, `{"message":"Computer says no."}`)}}
		run(t, "", replicas{small, {CacheDtype: "fp8"}}, func(g *rig) {
			g.must(chat(vllm.Dense(1, 12_000), 10))
			same(g, "the status of a short mistake", g.do(chat("hello", 10)).status, status)
			g.replicas[1].Kill()
			g.pass(15 * time.Second)
			same(g, "the status of a long one with no larger replica up", g.do(chat(g.text(3000), 10)).status, status)
		})
	})
	t.Run("a missing feature is the client's error", func(t *testing.T) {
		run(t, "", equal(4, vllm.Config{Script: says(http.StatusNotImplemented)}), func(g *rig) {
			g.refused(g.do(chat("hello", 5)), http.StatusNotImplemented, "computer")
			same(g, "attempts", len(g.calls("")), 1)
		})
	})
	each(t, map[string]int{"a full engine stays": 8, "an idle one is ejected": 0}, func(t *testing.T, running int) {
		run(t, "routing: {policy: round-robin}", replicas{{Script: says(http.StatusServiceUnavailable), Load: &vllm.Load{Running: running}}, {}}, func(g *rig) {
			g.mustAll(g.chats(12, 20, 5))
			same(g, "it is healthy", g.status(g.replicas[0]).State == "healthy", running > 0)
		})
	})
}

func TestAStreamMovesOffAnEngineThatFallsAsleep(t *testing.T) {
	fallsAsleep := func(c *vllm.Call) {
		c.Replica.Update(func(c *vllm.Config) { c.Asleep = true })
		c.Hang()
	}
	run(t, "", equal(2, vllm.Config{Script: first(after(3, fallsAsleep))}), func(g *rig) {
		r := g.must(chat("hello", 10))
		same(g, "the text", r.text, vllm.Words(10))
		between(g, "the time taken", r.took, time.Second, 3*time.Second)
	})
}

func TestAnAnswerWithoutItsFinishIsTriedAgain(t *testing.T) {
	const usage = `"usage":{"prompt_tokens":5,"completion_tokens":1,"total_tokens":6}`
	each(t, map[string]string{
		"no reason":      `{"choices":[{"message":{"content":"x"},"finish_reason":null}],` + usage + `}`,
		"one of several": `{"choices":[{"finish_reason":"abort"},{"finish_reason":"stop"}],` + usage + `}`,
	}, func(t *testing.T, body string) {
		run(t, "routing: {policy: round-robin}", replicas{{Routes: routes{vllm.ChatPath: vllm.Fixed(http.StatusOK, body)}}, {}}, func(g *rig) {
			for range 2 {
				same(g, "the text", g.must(chat("hello", 5).whole()).text, vllm.Words(5))
			}
		})
	})
	onlyUsage := func(c *vllm.Call) { c.Write(`data: {"choices":[],` + usage + "}\n\ndata: [DONE]\n\n") }
	run(t, "", equal(2, vllm.Config{Script: first(after(2, onlyUsage))}), func(g *rig) {
		same(g, "usage chunks", len(g.must(chat("hello", 5)).usages), 1)
	})
}

func TestAnAnswerIsFinishedByTheModelThatBeganIt(t *testing.T) {
	each(t, map[string]bool{"its own": false, "a fallback": true}, func(t *testing.T, fallback bool) {
		run(t, "aliases: {chat: {a: 999, b: 1}}", replicas{{Model: "a", Gap: time.Second}, {Model: "b", Gap: time.Second}}, func(g *rig) {
			began, other := g.replicas[0], g.replicas[1]
			if fallback {
				began, other = other, began
				other.Kill()
				g.pass(2 * time.Second)
			}
			x := g.send(chat("hello", 10).with("model", "chat"))
			g.pass(1500 * ms)
			other.Restart()
			g.pass(2 * time.Second)
			began.Kill()
			time.AfterFunc(2*time.Second, began.Restart)
			same(g, "the text", g.finish(x)[0].text, vllm.Words(10))
			same(g, "calls at the other model", len(other.Calls()), 0)
		})
	})
}
