package proxy_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/agenttest"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

const (
	someThought = "Zwei Städte: 東京 \"und\" Oslo."
	someText    = "« Voilà\u00a0» 🌦\n\n  \\ 東京 is warm. END of it"
	someStop    = ". END"
	someCall    = `{"city":"東京"}`
)

var (
	thoughtAndText = agenttest.Script(someThought, someText)
	withCalls      = agenttest.Script(someThought, "Let me look.", someCall, `{"city":"Oslo"}`)
	asJSON         = object{"response_format": object{"type": "json_schema"}}
	engines        = func(all ...agenttest.Engine) []agenttest.Engine { return all }
)

func turnsOf(path string) map[string]request {
	return map[string]request{
		"text":             agentTurn(path, agenttest.Script("", someText), 500, nil),
		"thought and text": agentTurn(path, thoughtAndText, 500, nil),
		"calls":            agentTurn(path, withCalls, 500, nil),
		"only a call":      agentTurn(path, agenttest.Script("", "", someCall), 500, nil),
		"JSON":             agentTurn(path, agenttest.Script(someThought, someCall), 500, asJSON),
		"stop string":      agentTurn(path, thoughtAndText, 500, object{"stop": []string{someStop}}),
		"limit in thought": agentTurn(path, thoughtAndText, 20, nil),
		"limit in text":    agentTurn(path, thoughtAndText, 50, nil),
	}
}

// Every stream is broken at each of its events, and then up to twice more. Some engines cannot continue, and some think
// differently each time. All write the same text, so no turn may be lost.
func TestBrokenTurnArrivesWhole(t *testing.T) {
	each(t, agentAPIs, func(t *testing.T, path string) {
		each(t, turnsOf(path), func(t *testing.T, q request) {
			var fleet agentFleet
			random := rand.New(rand.NewPCG(17, uint64(len(q.body()))))
			run(t, "failover: {quarantine: 0, retry_budget: 1, attempts: 4}", fleet.replicas(4), func(g *rig) {
				want, events := g.uninterrupted(q)
				for i := range 3 * events {
					faults := []fault{{at: i / 3, kind: faultKind(random.IntN(int(faultKinds)))}}
					for range i % 3 {
						faults = append(faults, fault{at: random.IntN(events/2 + 1), kind: faultKind(random.IntN(int(faultKinds)))})
					}
					first := agenttest.Engine{Trims: random.IntN(2) == 0, Old: random.IntN(4) == 0}
					later := first
					later.Musing = random.IntN(3) == 0 && !strings.Contains(t.Name(), "limit")
					fleet.arm(engines(first, later), faults...)
					r := g.do(q)
					got := g.gather(q, r.body)
					if err := got.Check(want, later.Musing); err != nil {
						g.Fatalf("with the faults %v, on %+v: %v in:\n%s", faults, later, err, r.body)
					}
				}
			})
		})
	})
}

func TestStreamedCallsAndJSONAreRightOrFailClearly(t *testing.T) {
	each(t, agentAPIs, func(t *testing.T, path string) {
		var fleet agentFleet
		run(t, "failover: {hold: false, quarantine: 0}", fleet.replicas(3), func(g *rig) {
			for name, mayFail := range map[string]bool{"calls": true, "JSON": false} {
				q := turnsOf(path)[name]
				want, events := g.uninterrupted(q)
				for at := range events {
					fleet.arm(nil, fault{at: at})
					got := g.gather(q, g.do(q).body)
					if err := got.Check(want, false); err != nil && (!mayFail || len(got.Calls) == 0 || got.Error == "" && got.Finish == "") {
						g.Errorf("%s, broken at %d: %v", name, at, err)
					}
				}
			}
		})
	})
}

// The count of streams shows that the answer was continued. Otherwise a third would have repeated it.
func TestThoughtAndTextGoOnWhereTheyStopped(t *testing.T) {
	each(t, agentAPIs, func(t *testing.T, path string) {
		var fleet agentFleet
		run(t, "", fleet.replicas(2), func(g *rig) {
			q := agentTurn(path, thoughtAndText, 500, nil)
			_, events := g.uninterrupted(q)
			for _, at := range []int{8, events - 8} {
				fleet.arm(engines(agenttest.Engine{}, agenttest.Engine{Musing: true}), fault{at: at})
				r := g.do(q)
				if begunAgain := path == agenttest.Responses && at == 8; begunAgain {
					same(g, "items of reasoning", strings.Count(r.body, "event: response.reasoning_text.done"), 2)
				} else {
					g.whole(q, r)
				}
				same(g, "streams", fleet.streams, 2)
			}
		})
	})
}

func TestAnswerThatComesOutDifferentlyIsAnError(t *testing.T) {
	each(t, map[string]string{"Messages": agenttest.Messages, "Responses": agenttest.Responses}, func(t *testing.T, path string) {
		var fleet agentFleet
		run(t, "", fleet.replicas(2), func(g *rig) {
			q := agentTurn(path, agenttest.Script("", someText), 500, nil)
			fleet.arm(engines(agenttest.Engine{}, agenttest.Engine{Old: true, Context: len([]rune(someText)) + 6}), fault{at: 10})
			r := g.do(q)
			got := g.gather(q, r.body)
			if !strings.Contains(got.Error, "began differently") || !strings.HasPrefix(someText, got.Text) {
				g.Errorf("got %+v", got)
			}
			same(g, "the outcome", g.record(r).Outcome, "failed")
		})
	})
}

func TestDeathAfterOpeningEventsIsUnseen(t *testing.T) {
	each(t, agentAPIs, func(t *testing.T, path string) {
		var fleet agentFleet
		run(t, "failover: {resume: false}", fleet.replicas(2), func(g *rig) {
			for _, pause := range []time.Duration{time.Second, 25 * time.Second} {
				q := agentTurn(path, thoughtAndText, 500, nil)
				fleet.arm(nil, fault{at: 1, pause: pause})
				g.whole(q, g.do(q))
			}
		})
	})
}

func TestAbortedTurnIsAFailure(t *testing.T) {
	each(t, agentAPIs, func(t *testing.T, path string) {
		var fleet agentFleet
		run(t, "", fleet.replicas(2), func(g *rig) {
			q := agentTurn(path, withCalls, 500, nil)
			aborts := agenttest.Engine{Ending: "abort", Context: len([]rune(withCalls)) + 45}
			fleet.arm(engines(aborts, agenttest.Engine{}))
			g.whole(q, g.do(q))
			fleet.arm(engines(aborts, agenttest.Engine{}))
			g.expect(q.whole(), http.StatusOK, "Oslo\\\"}")

			fleet.arm(engines(aborts))
			g.expect(q.whole(), http.StatusBadGateway, "aborted")
			g.pass(time.Minute)
			r := g.do(q)
			if got := g.gather(q, r.body); got.Error == "" || len(got.Calls) > 0 {
				g.Errorf("got %+v", got)
			}
			same(g, "the outcome", g.record(r).Outcome, "failed")
		})
	})
}

func TestResponseThatIsOnlyCalledCompletedIsAFailure(t *testing.T) {
	q := agentTurn(agenttest.Responses, withCalls, 500, nil)
	var fleet agentFleet
	run(t, "", fleet.replicas(2), func(g *rig) {
		fleet.arm(engines(agenttest.Engine{Ending: "stop", Context: 2*len([]rune(withCalls)) - 3}, agenttest.Engine{}))
		g.whole(q, g.do(q))
	})
}

func TestCutTurnGoesOnWhereThereIsRoom(t *testing.T) {
	each(t, agentAPIs, func(t *testing.T, path string) {
		var fleet agentFleet
		script := agenttest.Script(someThought, strings.Repeat("text ", 500), someCall)
		limit := 2*len([]rune(script)) - 5
		pools := fleet.replicas(2)
		pools[0].MaxModelLen, pools[1].CacheDtype = limit, "fp8"
		run(t, "", pools, func(g *rig) {
			q := agentTurn(path, script, 0, object{"max_tokens": nil, "max_output_tokens": nil})
			fleet.arm(engines(agenttest.Engine{Context: limit}, agenttest.Engine{}))
			g.whole(q, g.do(q))
			same(g, "moves", g.metric("router_retries_total", `reason="context_limit"`), 1)
		})
	})
}

func TestOnlyCallsAndJSONWait(t *testing.T) {
	each(t, agentAPIs, func(t *testing.T, path string) {
		var fleet agentFleet
		run(t, "", fleet.replicas(1), func(g *rig) {
			// arrival says when the client got a word, if the replica pauses for 5 s just before its stream ends.
			arrival := func(q request, word string) time.Duration {
				_, events := g.uninterrupted(q)
				fleet.arm(nil, fault{at: events - 3, kind: resumes, pause: 5 * time.Second})
				r := g.do(q)
				g.whole(q, r)
				return r.arrivalOf(word)
			}
			calls, json := agentTurn(path, agenttest.Script("", "Hey", `{"Q":1}`), 99, nil), agentTurn(path, agenttest.Script("H", `{"Q":1}`), 99, asJSON)
			between(g, "text", arrival(calls, "Hey"), 0, time.Second)
			between(g, "a thought", arrival(json, "H"), 0, time.Second)
			for _, q := range []request{calls, json} {
				between(g, "held", arrival(q, "Q"), 5*time.Second, 6*time.Second)
				between(g, "streamed", arrival(q.header("X-Router-Hold", "false"), "Q"), 0, time.Second)
			}
			g.expect(calls.header("X-Router-Hold", "maybe"), http.StatusBadRequest, "true or false")
		})
	})
}

func TestWaitingStreamIsKeptAlive(t *testing.T) {
	signs := map[string]string{agenttest.Chat: ": keep-alive", agenttest.Messages: "event: ping", agenttest.Responses: "event: response.in_progress"}
	each(t, agentAPIs, func(t *testing.T, path string) {
		var fleet agentFleet
		run(t, "limits: {replica_concurrency: 1}", fleet.replicas(1), func(g *rig) {
			q := agentTurn(path, withCalls, 500, nil)
			_, events := g.uninterrupted(q)
			for _, at := range []int{0, 2, 12, events - 6} { // before the head, in prefill, in a thought and in a call
				fleet.arm(nil, fault{at: at, kind: resumes, pause: 40 * time.Second})
				ahead := g.send(q)
				g.pass(ms / 2)
				for i, r := range []*reply{g.do(q), ahead.wait()} {
					what := fmt.Sprintf("with a pause at %d, the %s stream's ", at, []string{"queued", "running"}[i])
					g.whole(q, r)
					between(g, what+"signs of life", strings.Count(r.body, signs[path]), 2, 4)
					for j, at := range r.lineTimes {
						between(g, what+"silence", at-slices.Concat([]time.Duration{0}, r.lineTimes)[j], 0, 12*time.Second+ms)
					}
				}
			}
		})
	})
}

func TestRefusalAfterAKeepAliveIsAnErrorEvent(t *testing.T) {
	each(t, agentAPIs, func(t *testing.T, path string) {
		var fleet agentFleet
		run(t, "limits: {replica_concurrency: 1, queue: 1}\ntimeouts: {first_token: 15s}", fleet.replicas(1), func(g *rig) {
			q := agentTurn(path, thoughtAndText, 500, nil)
			fleet.arm(nil, fault{at: 8, kind: resumes, pause: 29 * time.Second})
			ahead := g.send(q)
			g.pass(time.Second)
			queued := g.send(q)
			g.pass(time.Second)
			g.expect(q, http.StatusTooManyRequests) // A quick refusal keeps its status.
			same(g, "the error", g.gather(q, queued.wait().body).Error, "No replica had room for the request within timeouts.first_token.")
			same(g, "the outcome", g.record(queued.wait()).Outcome, "rejected")

			r := g.do(q.with("stop", 7)) // The replica refuses this, once it has room.
			same(g, "the replica's refusal", g.gather(q, r.body).Error, "The replica answered with status 400.")
			same(g, "its outcome", g.record(r).Outcome, "client_error")
			g.whole(q, ahead.wait())
		})
	})
}

func TestReplicaThatHangsInACallGetsOnlyOneMoreChance(t *testing.T) {
	var fleet agentFleet
	run(t, "timeouts: {stall: 3s}", fleet.replicas(1), func(g *rig) {
		hang := fault{at: 2, pause: 10 * time.Minute}
		fleet.arm(nil, hang, hang, hang)
		r := g.do(agentTurn(agenttest.Chat, agenttest.Script("", "", someCall), 99, nil))
		g.refused(r, http.StatusGatewayTimeout, "timeouts.stall")
		same(g, "streams", fleet.streams, 2)
	})
}

// With speculative decoding, one chunk can hold the end of a thought or of text, and the start of what must be held.
func TestMixedChunkIsSentInTwoParts(t *testing.T) {
	type mixture struct {
		request request
		delta   string
	}
	each(t, map[string]mixture{
		"text and a call":    {chat("hello", 9), `{"content":"SOON","tool_calls":[{"index":0,"function":{"name":"LATER"}}]}`},
		"a thought and JSON": {chat("hello", 9).with("response_format", object{"type": "json_object"}), `{"reasoning":"SOON","content":"LATER"}`},
	}, func(t *testing.T, c mixture) {
		run(t, "", equal(1, vllm.Config{Script: func(call *vllm.Call) {
			call.Delta(c.delta)
			call.Sleep(time.Second)
			call.Answer()
		}}), func(g *rig) {
			r := g.must(c.request)
			for word, at := range map[string]time.Duration{"SOON": 0, "LATER": time.Second} {
				same(g, "copies of "+word, strings.Count(r.body, word), 1)
				between(g, word, r.arrivalOf(word), at, at+200*ms)
			}
		})
	})
}
