package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestBodyArrivesUnchanged(t *testing.T) {
	const body = "{ \"z\" :[ {},1.50e+1 ],\r\n\t\"messages\":[{\"content\":\"\\u00e9 é\\/<\",\"role\":\"user\"}],\"seed\":18446744073709551615," +
		`"service_tier":"unheard-of", "max_tokens":3 ,"model":"llama"`
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		for i, ending := range []string{" }\n", `,"stream":true,"stream_options":{"include_usage":true}}`} {
			g.must(rawChat(body + ending))
			same(g, "the body", string(g.calls("")[i].Body), body+ending)
		}
		g.must(rawChat(body + `,"stream":true}`))
		same(g, "an edited body keeps the client's bytes", strings.Contains(string(g.calls("")[2].Body), body[1:]), true)
	})
}

func TestLargeBodyPassesAndLargerIsRefused(t *testing.T) {
	run(t, "limits: {body: 11MB}", replicas{{MaxModelLen: 1 << 22, KVTokens: 1 << 23, Prefill: 1}}, func(g *rig) {
		prompt := strings.Repeat(g.text(2500), 1000)
		same(g, "prompt tokens", g.must(completion(prompt, 2)).usages[0].Prompt, 2_500_000)
		conn := g.connect(completion(prompt+prompt[:1_000_000], 2).wire("HTTP/1.1"))
		defer conn.Close()
		g.refused(receive(bufio.NewReader(conn)), http.StatusRequestEntityTooLarge, "limits.body")
		same(g, "requests at the replica", g.shares()[0], 1)
	})
}

func TestAnyFramingPasses(t *testing.T) {
	const stream = ": ping\n\n" +
		`data: {"id":"c","choices":[{"index":0,"delta":{"role":"assistant","content":""}}]}` + "\n\n" +
		`data:{"id":"c","choices":[{"index":0,"delta":{"content":"\n\ndata: [DONE]\n\n"}}]}` + "\n\n" +
		`data: {"id":"c","choices":[{"index":0,"delta":{"content":"{\"error\":\"ü\"}"},"finish_reason":"stop"}]}` + "\n\n" +
		`data: {"id":"c","choices":[],"usage":{"completion_tokens":11,"prompt_tokens":5,"total_tokens":16}}` + "\n\ndata: [DONE]\n\n"
	each(t, map[string]string{"LF": stream, "CRLF": strings.ReplaceAll(stream, "\n", "\r\n")}, func(t *testing.T, stream string) {
		for _, size := range []int{1, 7, len(stream)} {
			run(t, "", replicas{{Script: func(c *vllm.Call) {
				for piece := range slices.Chunk([]byte(stream), size) {
					c.Sleep(ms)
					c.Write(string(piece))
				}
			}}}, func(g *rig) {
				r := g.must(chat("hello", 20))
				same(g, "the stream", r.body, stream)
				same(g, "output tokens", g.record(r).OutputTokens, 11)
			})
		}
	})
}

// e2e sends the same through a stock nginx.
func TestTokensKeepTheirPace(t *testing.T) {
	run(t, "", replicas{{Gap: 50 * ms}}, func(g *rig) {
		r := g.must(chat("hello", 20))
		same(g, "events", len(r.arrivals), 20)
		for i, at := range r.arrivals {
			same(g, "a token's arrival", at-r.arrivals[0], time.Duration(i)*50*ms)
		}
		same(g, "X-Accel-Buffering", r.header.Get("X-Accel-Buffering"), "no")
	})
}

func TestUnaskedUsageIsHidden(t *testing.T) {
	each(t, map[string]any{"absent": nil, "empty": object{}, "false": object{"include_usage": false}}, func(t *testing.T, options any) {
		run(t, "", replicas{{TokensPerChunk: 3}}, func(g *rig) {
			r := g.must(chat(g.text(300), 30).with("stream_options", options))
			if len(r.usages) > 0 || strings.Contains(r.body, `"choices":[]`) || strings.Contains(r.body, "token_ids") {
				g.Errorf("the client got what it did not ask for: %v", r)
			}
			same(g, "prompt_tokens", g.record(r).PromptTokens, 300+vllm.TemplateTokens)
			same(g, "output_tokens", g.record(r).OutputTokens, 30)
		})
	})
}

func TestControlRoutesStayClosed(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		for _, path := range []string{
			"/sleep", "/collective_rpc", "/invocations", "/v1/load_lora_adapter", "/v1/../reset_prefix_cache", "/v1/%2e%2e/sleep",
			"/v1/completions/../../sleep", "/sleep?/v1/completions", "/v1/completions%2f..%2f..%2fsleep", "/metrics", "/api/replicas",
		} {
			g.refused(g.do(request{path: path, raw: completion("hello", 2).body()}), http.StatusNotFound)
		}
		for _, r := range g.replicas[0].Requests() {
			same(g, "the method of "+r.Path, r.Method, http.MethodGet)
		}
	})
}

func TestReplicasOwnRefusalPassesAsItIs(t *testing.T) {
	const body = `{"error": {"message": "temperature must be non-negative", "code": 422}}`
	run(t, "", equal(2, vllm.Config{Routes: routes{vllm.ChatPath: vllm.Fixed(422, body)}}), func(g *rig) {
		for _, q := range g.chats(20, 10, 4) {
			r := g.do(q)
			same(g, "the reply", fmt.Sprint(r.status, r.body, g.record(r).Outcome), fmt.Sprint(422, body, "client_error"))
		}
		same(g, "retries", g.metric("router_retries_total"), 0)
		same(g, "healthy replicas", g.metric("router_replica_state", `state="healthy"`), 2)
	})
}

func TestRequestIDIsKept(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		r := g.must(chat("a private prompt", 2).header("X-Request-Id", "order-7").key("a-private-key"))
		same(g, "the client's id", r.header.Get("X-Request-Id"), "order-7")
		same(g, "the replica's id", g.calls("")[0].Header.Get("X-Request-Id"), "order-7")
		same(g, "the outcome", g.record(r).Outcome, "ok")
		shown := g.admin(http.MethodGet, "/api/requests/order-7").body + g.admin(http.MethodGet, "/metrics").body + g.log.String()
		same(g, "the prompt or key shows", strings.Contains(shown, "private"), false)
		same(g, "an unknown id", g.admin(http.MethodGet, "/api/requests/absent").status, http.StatusNotFound)
	})
}

func TestHTTP10ClientGetsAStreamEndedByClosing(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		conn := g.connect(chat("hello", 5).wire("HTTP/1.0"))
		defer conn.Close()
		sent := time.Now()
		wire, err := io.ReadAll(conn)
		if r := receive(bufio.NewReader(strings.NewReader(string(wire)))); err != nil || !r.ok() || strings.Contains(string(wire), "chunked") {
			g.Errorf("%v: %q", err, wire)
		}
		between(g, "time until it closed", time.Since(sent), 0, 100*ms)
	})
}

func TestConnectionServesRequestsInTurn(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		body := chat("hello", 4).body()
		chunked := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: gateway\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", vllm.ChatPath, len(body), body)
		conn := g.connect(chat("hello", 2).wire("HTTP/1.1") + chat("hello", 3).whole().wire("HTTP/1.1") + chunked)
		defer conn.Close()
		_ = conn.SetReadDeadline(time.Now().Add(time.Second))
		replies := bufio.NewReader(conn)
		for _, tokens := range []int{2, 3, 4} {
			if r := receive(replies); !r.ok() || r.text != vllm.Words(tokens) {
				g.Errorf("want %d tokens: %v", tokens, r)
			}
		}
	})
}
