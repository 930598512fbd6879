package proxy_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

// seamless checks that a reply looks as if one replica had given it.
func seamless(g *rig, r *reply, text, finish string, outputTokens int) {
	g.Helper()
	prompt := g.calls("")[0].PromptTokens
	same(g, "the text", r.text, text)
	same(g, "finish reasons", strings.Join(r.finishes, " "), finish)
	same(g, "ids", len(r.ids), 1)
	between(g, "roles", r.roles, 0, 1)
	same(g, "usage", fmt.Sprint(r.usages), fmt.Sprint([]tokenUsage{{prompt, outputTokens, prompt + outputTokens}}))
	record := g.record(r)
	same(g, "the record", fmt.Sprint(record.Outcome, record.PromptTokens, record.OutputTokens), fmt.Sprint("ok", prompt, outputTokens))
}

// broken checks that a stream ends with an error event after the given text.
func broken(g *rig, r *reply, text string) {
	g.Helper()
	if r.status != http.StatusOK || r.text != text || r.message == "" || len(r.finishes) > 0 {
		g.Errorf("want %q, an error event and no finish reason: %v", text, r)
	}
	same(g, "the outcome", g.record(r).Outcome, "failed")
}

func TestStreamSurvivesItsReplica(t *testing.T) {
	each(t, map[string]script{
		"killed":                    kill,
		"reset":                     (*vllm.Call).Reset,
		"error event":               (*vllm.Call).Fail,
		"error event with code 400": errorEvent(400, "boom"),
		"quiet end":                 func(*vllm.Call) {},
		"within event":              func(c *vllm.Call) { c.Write(`data: {"choices":[{"delta":{"content":" LOST`); c.Sleep(ms); kill(c) },
	}, func(t *testing.T, fault script) {
		for _, q := range []request{chat("hello", 20), completion("hello", 20), chat("hello", 99).with("max_completion_tokens", 20).with("min_tokens", 18)} {
			run(t, "", equal(2, vllm.Config{TokensPerChunk: 3, Script: first(after(9, fault))}), func(g *rig) {
				seamless(g, g.must(q), vllm.Words(20), "length", 20)
				same(g, "resumes", g.metric("router_resumes_total"), 1)
			})
		}
	})
}

func TestResumeIsCountedBeforeTheAnswerEnds(t *testing.T) {
	run(t, "", equal(2, vllm.Config{Script: first(after(5, (*vllm.Call).Reset))}), func(g *rig) {
		stream := g.send(chat("hello", 1000))
		g.pass(time.Second)
		same(g, "resumes in mid-answer", g.metric("router_resumes_total"), 1)
		seamless(g, stream.wait(), vllm.Words(1000), "length", 1000)
		same(g, "resumes at the end", g.metric("router_resumes_total"), 1)
	})
}

func TestStreamSurvivesTwoReplicas(t *testing.T) {
	var faults atomic.Int64
	run(t, "", equal(3, vllm.Config{Script: func(c *vllm.Call) {
		if faults.Add(1) <= 2 {
			after(5, (*vllm.Call).Reset)(c)
		} else {
			c.Answer()
		}
	}}), func(g *rig) {
		seamless(g, g.must(chat("hello", 20)), vllm.Words(20), "length", 20)
	})
}

func TestEveryStreamOfADeadReplicaSurvives(t *testing.T) {
	run(t, "", equal(2, vllm.Config{}), func(g *rig) {
		streams := g.sendAll(g.chats(200, 10, 10))
		g.pass(55 * ms)
		g.replicas[0].Kill()
		for _, r := range g.finish(streams...) {
			same(g, "the text", r.text, vllm.Words(10))
		}
	})
}

func TestCutAnswerGoesOn(t *testing.T) {
	prompt := vllm.Dense(1, 4000)
	each(t, map[string]request{
		"chat": chat(prompt, 200), "completion": completion(prompt, 200),
		"whole chat": chat(prompt, 200).whole(), "whole completion": completion(prompt, 200).whole(),
	}, func(t *testing.T, q request) {
		run(t, "", replicas{{MaxModelLen: 4096, Clamps: true}, fp8}, func(g *rig) {
			seamless(g, g.must(q), vllm.Words(200), "length", 200)
			same(g, "shares", fmt.Sprint(g.shares()), "[1 1]")
		})
		run(t, "", equal(2, vllm.Config{MaxModelLen: 4096, Clamps: true}), func(g *rig) {
			r := g.must(q) // no replica has more room
			room := 4096 - g.calls("")[0].PromptTokens
			seamless(g, r, vllm.Words(room), "length", room)
			same(g, "attempts", len(g.calls("")), 1)
		})
	})
}

func TestResumeKeepsTheOutputLimit(t *testing.T) {
	t.Run("a completion's default", func(t *testing.T) {
		run(t, "", equal(2, vllm.Config{Script: first(after(6, kill))}), func(g *rig) {
			seamless(g, g.must(completion("hello", 0).with("max_tokens", nil)), vllm.Words(16), "length", 16)
		})
	})
	t.Run("none", func(t *testing.T) {
		run(t, "", equal(2, vllm.Config{Answer: vllm.Words(40), Script: first(after(6, kill))}), func(g *rig) {
			seamless(g, g.must(chat("hello", 0).with("max_tokens", nil)), vllm.Words(40), "stop", 41)
		})
	})
	t.Run("reached as it died", func(t *testing.T) {
		run(t, "", equal(2, vllm.Config{Script: first(func(c *vllm.Call) {
			c.Emit(3)
			c.Delta(`{"content":" A03"}`)
			after(0, kill)(c)
		})}), func(g *rig) {
			seamless(g, g.must(chat("hello", 4)), vllm.Words(4), "length", 4)
		})
	})
	t.Run("finished as it died", func(t *testing.T) {
		run(t, "", equal(2, vllm.Config{Script: first(after(4, kill))}), func(g *rig) {
			r := g.must(chat("hello", 4))
			same(g, "the text", r.text, vllm.Words(4))
			same(g, "attempts", len(g.calls("")), 1)
		})
	})
}

func TestResumeHonoursStopStrings(t *testing.T) {
	t.Run("after the seam", func(t *testing.T) {
		run(t, "", equal(2, vllm.Config{Script: first(after(4, kill))}), func(g *rig) {
			r := g.must(chat("hello", 20).with("stop", []string{" A08"}))
			same(g, "the answer", r.text+r.finishes[0], vllm.Words(8)+"stop")
		})
	})
	t.Run("held back at the seam", func(t *testing.T) {
		run(t, "", equal(2, vllm.Config{Script: first(after(5, kill))}), func(g *rig) {
			r := g.must(chat("hello", 20).with("stop", " A04 A05"))
			same(g, "the answer", r.text+r.finishes[0], vllm.Words(4)+"stop")
		})
	})
	// The replica that continues does not look for a stop string in its prompt.
	t.Run("across the seam", func(t *testing.T) {
		run(t, "", equal(2, vllm.Config{Script: first(func(c *vllm.Call) {
			c.Delta(`{"content":" A00 A01"}`)
			after(0, kill)(c)
		})}), func(g *rig) {
			r := g.do(chat("hello", 20).with("stop", " A01 A02"))
			if r.text != vllm.Words(2) || r.message == "" && !slices.Equal(r.finishes, []string{"stop"}) {
				g.Errorf("want the answer to end at the seam, by stop or by an error: %v", r)
			}
		})
	})
}

func TestResumeKeepsWhitespaceAndEscapes(t *testing.T) {
	const answer = "One:\n\n  \"é\" \\ 世\t<b> \n\nend"
	each(t, map[string]bool{"template keeps": false, "template trims": true}, func(t *testing.T, trims bool) {
		for seam := 1; seam < 18; seam++ {
			run(t, "", equal(2, vllm.Config{Answer: answer, Trims: trims, Script: first(after(seam, kill))}), func(g *rig) {
				same(g, fmt.Sprint("the text, broken after token ", seam), g.must(chat("hello", 50)).text, answer)
			})
		}
	})
}

func TestResumeContinuesTheClientsOwnOpening(t *testing.T) {
	q := chat("", 10).with("messages", []message{{"user", "hello"}, {"assistant", vllm.Words(2)}}).
		with("continue_final_message", true).with("add_generation_prompt", false)
	run(t, "", equal(2, vllm.Config{Script: first(after(4, kill))}), func(g *rig) {
		if r := g.do(q); r.ok() {
			seamless(g, r, vllm.Words(12)[8:], "length", 10)
		} else {
			broken(g, r, vllm.Words(6)[8:])
		}
	})
}

func TestResumeStaysWithinThePinAndPrefersThePrecision(t *testing.T) {
	dying := vllm.Config{Script: first(after(3, kill))}
	run(t, "", replicas{dying, dying, fp8}, func(g *rig) {
		g.must(chat("hello", 10))
		same(g, "requests at the FP8 replica", g.shares()[2], 0)
	})
	run(t, "", replicas{{Script: after(3, kill)}, fp8}, func(g *rig) {
		broken(g, g.do(chat("hello", 10).header("X-Router-Precision", "bf16")), vllm.Words(3))
		same(g, "requests at the FP8 replica", g.shares()[1], 0)
	})
}

func TestLostStreamSaysSo(t *testing.T) {
	type situation struct {
		settings string
		replicas int
		request  request
		delta    string
	}
	q := chat("hello", 10)
	each(t, map[string]situation{
		"no other replica":     {replicas: 1, request: q},
		"switched off":         {settings: "failover: {resume: false}", replicas: 2, request: q},
		"several choices":      {replicas: 2, request: q.with("n", 2)},
		"several prompts":      {replicas: 2, request: completion("hello", 10).with("n", 2)},
		"a streamed tool call": {replicas: 2, request: q.header("X-Router-Hold", "false"), delta: `{"tool_calls":[{"index":0,"function":{"arguments":"{"}}]}`},
		"log probabilities":    {replicas: 2, request: q.with("logprobs", true)},
		"reasoning after text": {replicas: 2, request: q, delta: `{"reasoning":"hmm"}`},
	}, func(t *testing.T, s situation) {
		run(t, s.settings, equal(s.replicas, vllm.Config{Script: first(func(c *vllm.Call) {
			if c.Emit(3); s.delta != "" {
				c.Delta(s.delta)
			}
			after(0, kill)(c)
		})}), func(g *rig) {
			r := g.do(s.request)
			broken(g, r, vllm.Words(3))
			between(g, "the time taken", r.took, 0, 15*time.Second)
			same(g, "attempts", len(g.calls("")), 1)
		})
	})
}

func TestRefusedContinuationSaysSo(t *testing.T) {
	var calls atomic.Int64
	run(t, "", equal(2, vllm.Config{Script: func(c *vllm.Call) {
		if calls.Add(1) == 1 {
			after(3, kill)(c)
		} else {
			c.Error(http.StatusBadRequest, "this template cannot continue a message")
		}
	}}), func(g *rig) {
		broken(g, g.do(chat("hello", 10)), vllm.Words(3))
	})
}

func TestSeamKeepsCharactersWhole(t *testing.T) {
	var calls atomic.Int64
	run(t, "", equal(2, vllm.Config{Trims: true, Routes: routes{"/tokenize": vllm.Fixed(http.StatusOK, `{"tokens":[1,2]}`)}, Script: func(c *vllm.Call) {
		if calls.Add(1) == 1 {
			c.Delta(`{"content":"« oui\u00a0"}`)
			after(0, kill)(c)
			return
		}
		c.Delta(`{"content":"» et"}`) // It begins with the same byte as the space that the client has.
		c.Write(`data: {"choices":[{"delta":{},"finish_reason":"stop"}]}` + "\n\ndata: [DONE]\n\n")
	}}), func(g *rig) {
		same(g, "the text", g.must(chat("hello", 50)).text, "« oui\u00a0» et")
	})
}
