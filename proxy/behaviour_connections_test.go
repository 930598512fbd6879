package proxy_test

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

const briefTimeouts = "timeouts: {connect: 1s, first_token: 2s, stall: 1s}"

func TestLeavingClosesTheUpstreamRequest(t *testing.T) {
	each(t, map[string]int{"prefill": 0, "decode": 3}, func(t *testing.T, tokens int) {
		for _, r := range []request{chat("hello", 10), chat("hello", 10).whole()} {
			run(t, "", equal(2, vllm.Config{Script: after(tokens, (*vllm.Call).Hang)}), func(g *rig) {
				x := g.send(r.header("X-Request-Id", "left"))
				g.pass(1234 * ms)
				x.leave()
				g.pass(100 * ms)
				same(g, "attempts", len(g.calls("")), 1)
				same(g, "the replica has stopped", g.calls("")[0].Ended().IsZero(), false)
				same(g, "the outcome", adminJSON[requestRecord](g, "/api/requests/left").Outcome, "cancelled")
			})
		}
	})
}

func TestLeavingTheQueue(t *testing.T) {
	run(t, "limits: {replica_concurrency: 1}", equal(1, vllm.Config{}), func(g *rig) {
		running := g.send(chat("running", 100))
		g.pass(ms)
		queued := g.sendAll([]request{chat("abandoned", 4), chat("abandoned", 4).whole()})
		g.pass(300 * ms)
		same(g, "queued", g.metric("router_queue_length"), 2)
		queued[0].leave()
		queued[1].leave()
		g.pass(100 * ms)
		same(g, "queued", g.metric("router_queue_length"), 0)
		g.finish(running, g.send(chat("next", 4)))
		same(g, "abandoned requests at the replica", len(g.calls("abandoned")), 0)
	})
}

func TestIdleCloseIsHarmless(t *testing.T) {
	run(t, "failover: {attempts: 1}", equal(1, vllm.Config{}), func(g *rig) {
		for _, pause := range []time.Duration{4900 * ms, 4999 * ms, 5000 * ms, 5001 * ms, 6000 * ms, 0} {
			g.mustAll(g.chats(3, 10, 2))
			time.Sleep(pause)
		}
		g.replicas[0].Restart() // closes connections that are not yet due
		g.must(chat("hello", 2))
	})
}

func TestSteadyStreamOutlastsTimeouts(t *testing.T) {
	run(t, briefTimeouts, equal(2, vllm.Config{Gap: 900 * ms}), func(g *rig) {
		same(g, "the text", g.must(chat("hello", 100)).text, vllm.Words(100))
		same(g, "attempts", len(g.calls("")), 1)
	})
}

func TestLongWholeReplyIsNoStall(t *testing.T) {
	run(t, "timeouts: {stall: 1s}", equal(2, vllm.Config{Gap: 500 * ms}), func(g *rig) {
		same(g, "the text", g.must(chat("hello", 100).whole()).text, vllm.Words(100))
		same(g, "attempts", len(g.calls("")), 1)
	})
}

func TestSilenceFailsOver(t *testing.T) {
	comments := func(c *vllm.Call) {
		for c.Sleep(300 * ms) {
			c.Write(": keep-alive\n\n")
		}
	}
	each(t, map[string]script{
		"before the first token": after(0, (*vllm.Call).Hang),
		"after it":               after(3, (*vllm.Call).Hang),
		"only comments before":   after(0, comments),
		"only comments after":    after(3, comments),
	}, func(t *testing.T, fault script) {
		run(t, briefTimeouts, equal(2, vllm.Config{Script: first(fault)}), func(g *rig) {
			r := g.must(chat("hello", 10))
			same(g, "the text", r.text, vllm.Words(10))
			between(g, "the time taken", r.took, time.Second, 3*time.Second)
		})
	})
}

// vLLM leaves its streams open and silent on SIGTERM.
func TestLostReplicasStreamsAreRescued(t *testing.T) {
	each(t, map[string]http.HandlerFunc{"probes fail": vllm.Fixed(503, ""), "probes hang": vllm.Silent}, func(t *testing.T, gone http.HandlerFunc) {
		for _, q := range []request{chat("hello", 10), chat("hello", 10).whole()} {
			run(t, "", equal(2, vllm.Config{Script: first(after(3, func(c *vllm.Call) {
				c.Replica.Update(func(c *vllm.Config) { c.Routes = routes{"/health": gone, "/metrics": gone, "/v1/models": gone} })
				c.Hang()
			}))}), func(g *rig) {
				r := g.must(q)
				same(g, "the text", r.text, vllm.Words(10))
				between(g, "the time taken", r.took, 0, 15*time.Second)
			})
		}
	})
}

func TestEarlyFailureIsUnseen(t *testing.T) {
	each(t, map[string]script{
		"reset":                 (*vllm.Call).Reset,
		"reset after header":    after(0, (*vllm.Call).Reset),
		"reset after role":      func(c *vllm.Call) { c.Role(); c.Sleep(ms); c.Reset() },
		"reset within event":    func(c *vllm.Call) { c.Write(`data: {"id":"x","choi`); c.Sleep(ms); c.Reset() },
		"killed":                kill,
		"500":                   func(c *vllm.Call) { c.Error(500, "broken") },
		"502":                   func(c *vllm.Call) { c.Error(502, "broken") },
		"error event":           (*vllm.Call).Fail,
		"engine's death as 400": errorEvent(400, "EngineCore encountered an issue."),
		"wordless 400":          errorEvent(400, ""),
		"error under 200":       func(c *vllm.Call) { c.Error(200, "broken") },
		"aborted":               abort,
		"comment, then error":   func(c *vllm.Call) { c.Write(": ping\n\n"); c.Sleep(ms); c.Fail() },
	}, func(t *testing.T, fault script) {
		for _, q := range []request{chat("hello", 10), chat("hello", 10).whole(), chat("hello", 10).with("logprobs", true)} {
			run(t, "", equal(2, vllm.Config{Script: first(fault)}), func(g *rig) {
				r := g.must(q)
				seamless(g, r, vllm.Words(10), "length", 10)
				same(g, "retries", g.metric("router_retries_total"), 1)
			})
		}
	})
}

func TestUnreachableReplicaIsUnseen(t *testing.T) {
	each(t, map[string]bool{"refused": false, "no answer": true}, func(t *testing.T, silent bool) {
		run(t, "", equal(2, vllm.Config{}), func(g *rig) {
			if g.replicas[0].Kill(); silent {
				g.network.Silence("r0:8000")
			}
			for _, r := range g.mustAll(g.chats(200, 10, 2)) {
				between(g, "the time taken", r.took, 0, 5*time.Second)
			}
		})
	})
}

func TestRetriesStayWithinAttemptsAndBudget(t *testing.T) {
	broken := vllm.Config{Script: func(c *vllm.Call) { c.Error(500, "broken") }}
	run(t, "failover: {attempts: 2}", equal(4, broken), func(g *rig) {
		if r := g.do(chat("hello", 2)); r.status/100 != 5 || r.message == "" {
			g.Errorf("want a 5xx with a message: %v", r)
		}
		same(g, "attempts", len(g.calls("")), 2)
	})
	run(t, "", equal(4, broken), func(g *rig) {
		for _, q := range g.chats(500, 10, 2) {
			same(g, "the class of the status", g.do(q).status/100, 5)
			time.Sleep(2 * ms)
		}
		between(g, "attempts for 500 requests", len(g.calls("")), 4, 500*14/10)
	})
}

func TestClientThatStopsReadingIsDropped(t *testing.T) {
	run(t, "timeouts: {stall: 5s}", equal(2, vllm.Config{Gap: ms}), func(g *rig) {
		conn := g.connect(chat("stalled", 30_000).wire("HTTP/1.1"))
		defer conn.Close()
		g.pass(3 * time.Second)
		between(g, "another's time", g.must(chat("hello", 10)).took, 0, 10*ms)
		g.pass(10 * time.Second)
		same(g, "attempts", len(g.calls("stalled")), 1)
		same(g, "the replica has stopped", g.calls("stalled")[0].Ended().IsZero(), false)
		same(g, "cancelled requests", g.metric("router_requests_total", `outcome="cancelled"`), 1)
		same(g, "healthy replicas", g.metric("router_replica_state", `state="healthy"`), 2)
	})
}

func TestSlowReaderLosesNothing(t *testing.T) {
	run(t, "timeouts: {stall: 5s}", equal(2, vllm.Config{Gap: ms}), func(g *rig) {
		conn := g.connect(chat("slow", 3000).wire("HTTP/1.1"))
		defer conn.Close()
		same(g, "the text", receive(bufio.NewReader(slowReader{conn})).text, vllm.Words(3000))
		same(g, "attempts", len(g.calls("")), 1)
	})
}

type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(200 * ms)
	return r.Reader.Read(p)
}

func TestClientThatStopsSendingIsDroppedAndDelaysNoOne(t *testing.T) {
	wire := chat(strings.Repeat("a", 900_000), 2).wire("HTTP/1.1")
	each(t, map[string]string{"nothing": "", "half a header": wire[:30], "a little of the body": wire[:1000]}, func(t *testing.T, sent string) {
		run(t, "limits: {body: 1MiB, body_memory: 4MiB}", equal(1, vllm.Config{}), func(g *rig) {
			var stalled []io.Reader
			for range 20 {
				conn := g.connect(sent)
				defer conn.Close()
				_ = conn.SetReadDeadline(time.Now().Add(10 * time.Minute))
				stalled = append(stalled, conn)
			}
			g.pass(time.Second)
			between(g, "another's time", g.must(chat(g.text(100_000), 1)).took, 0, 1100*ms)
			for _, conn := range stalled {
				if _, err := io.ReadAll(conn); err != nil {
					g.Fatalf("the connection was not closed: %v", err)
				}
			}
		})
	})
}
