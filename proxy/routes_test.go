package proxy_test

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestEveryRouteIsRelayedCountedAndRetried(t *testing.T) {
	const pooled = `{"id":"embd-1","data":[],"usage":{"prompt_tokens":30,"total_tokens":30,"completion_tokens":0}}`
	const ranked = `{"id":"score-1","usage":{"prompt_tokens":30,"total_tokens":30},"results":[]}`
	const heard = `{"text":"Hi","usage":{"type":"duration","seconds":1}}`
	input, pair := object{"input": "hello"}, object{"query": "hello", "documents": []string{"a", "b"}}
	turn := object{"messages": []message{{"user", "hello"}}, "max_tokens": 3}
	cases := []struct {
		request request
		answer  string
		tokens  int // that the reply reports
	}{
		{post(responsesPath, input), `{"id":"resp_1","error":null,` + responseUsage + `}`, 33},
		{post(messagesPath, turn), `{"id":"chatcmpl-1","type":"message","stop_reason":"end_turn","usage":{"input_tokens":30,"output_tokens":3}}`, 33},
		{post(messagesPath+"/count_tokens", turn), `{"input_tokens":30}`, 0},
		{post("/tokenize", turn), `{"count":1,"tokens":[7]}`, 0},
		{post("/detokenize", object{"tokens": []int{7}}), `{"prompt":"hello"}`, 0},
		{post("/v1/embeddings", input), pooled, 30},
		{post("/v2/embed", object{"texts": []string{"hello"}}), `{"embeddings":{"float":[[1]]}}`, 0},
		{post("/pooling", input), pooled, 30},
		{post("/classify", input), pooled, 30},
		{post("/v1/decisions", input), `{"answers":[],"usage":{"input_tokens":30,"output_tokens":0}}`, 30},
		{post("/score", pair), pooled, 30},
		{post("/v1/score", pair), pooled, 30},
		{post("/rerank", pair), ranked, 30},
		{post("/v1/rerank", pair), ranked, 30},
		{post("/v2/rerank", pair), ranked, 30},
		{upload("/v1/audio/transcriptions", vllm.Model), heard, 0},
		{upload("/v1/audio/translations", vllm.Model), heard, 0},
	}
	for _, c := range cases {
		t.Run(c.request.path, func(t *testing.T) {
			serving := vllm.Config{Routes: routes{c.request.path: failingOnce(vllm.Fixed(http.StatusOK, c.answer))}}
			run(t, "", replicas{serving, serving, {Model: "other"}}, func(g *rig) {
				r := g.expect(c.request, http.StatusOK)
				same(g, "the reply", r.body, c.answer)
				record := g.record(r)
				if same(g, "the outcome", record.Outcome, "ok"); c.tokens > 0 {
					same(g, "tokens", record.PromptTokens+record.OutputTokens, c.tokens)
				}
			})
		})
	}
}

func TestTypedStreams(t *testing.T) {
	type api struct {
		request request
		events  []string
		failure string // how the gateway's own error event begins
	}
	each(t, map[string]api{
		"Responses": {post(responsesPath, object{"input": "hello"}), responseEvents("resp_1"), `{"type":"error","code":"broken"`},
		"Anthropic": {post(messagesPath, object{"messages": []message{{"user", "hello"}}}), messageEvents(), `{"type":"error","error":{"type":"api_error"`},
	}, func(t *testing.T, c api) {
		q := c.request.with("stream", true)
		run(t, "", equal(2, vllm.Config{Routes: routes{q.path: failingOnce(streamOf(c.events...))}}), func(g *rig) {
			g.expect(q, http.StatusOK)
			r := g.expect(q, http.StatusOK)
			same(g, "the stream", r.body, strings.Join(c.events, ""))
			same(g, "the record", g.record(r), requestRecord{Outcome: "ok", TTFT: 20, Answer: 20, MeanITL: 10, TPOT: 10, PromptTokens: 30, OutputTokens: 3})

			for _, replica := range g.replicas {
				replica.Update(func(config *vllm.Config) { config.Routes = routes{q.path: streamOf(c.events[:2]...)} })
			}
			r = g.expect(q, http.StatusOK, c.events[0]+c.events[1]+"event: error\ndata: "+c.failure)
			same(g, "errors in a stream that broke", strings.Count(r.body, "event: error"), 1)
			same(g, "its outcome", g.record(r).Outcome, "failed")
		})
	})
}

func TestAnthropicErrorsHaveItsShape(t *testing.T) {
	run(t, "tenants: [{name: a, keys: [k], models: [llama, absent]}]\nlimits: {body: 1KiB}", equal(1, vllm.Config{}), func(g *rig) {
		q := post(messagesPath, object{}).header("X-Api-Key", "k")
		shape := func(kind string) string { return `{"type":"error","error":{"type":"` + kind + `","message":"` }
		g.expect(q.header("X-Api-Key", "wrong"), http.StatusUnauthorized, shape("authentication_error"))
		g.expect(q.with("model", "other"), http.StatusForbidden, shape("permission_error"))
		g.expect(q.with("model", "absent"), http.StatusNotFound, shape("not_found_error"))
		g.expect(q.with("system", g.text(500)), http.StatusRequestEntityTooLarge, shape("request_too_large"))
		g.expect(request{path: messagesPath + "/count_tokens", raw: "{"}.key("k"), http.StatusBadRequest, shape("invalid_request_error"))
		g.replicas[0].Kill()
		g.expect(q, http.StatusServiceUnavailable, shape("overloaded_error"))
	})
}

// keeper is a replica that makes the response resp_NAME, and knows no other.
func keeper(name string, c vllm.Config) vllm.Config {
	path := responsesPath + "/resp_" + name
	c.Routes = routes{
		responsesPath:    streamOf(responseEvents("resp_" + name)...),
		path + "/cancel": vllm.Fixed(http.StatusOK, `{"status":"cancelled"}`),
		path:             func(w http.ResponseWriter, req *http.Request) { fmt.Fprintf(w, `{"query":%q}`, req.URL.RawQuery) },
	}
	return c
}

func (g *rig) respond(q request) (id string) {
	g.Helper()
	_, rest, _ := strings.Cut(g.expect(q.with("stream", true), http.StatusOK, "response.completed").body, `"id":"`)
	id, _, _ = strings.Cut(rest, `"`)
	return id
}

func TestResponseStaysWithItsReplicaAndTenant(t *testing.T) {
	fleet := replicas{keeper("0", vllm.Config{}), keeper("1", vllm.Config{}), keeper("2", fp8)}
	run(t, tenants+"routing: {spill: false}\nlimits: {replica_concurrency: 1}", fleet, func(g *rig) {
		create := post(responsesPath, object{"input": "hello", "stream": true}).key("chat-key")
		id := g.respond(create)
		next, retrieve, cancel := create.with("previous_response_id", id), get(responsesPath+"/"+id), request{path: responsesPath + "/" + id + "/cancel"}

		// Neither load nor a length that prefers FP8 moves a follow-up.
		for _, x := range g.sendAll([]request{next, next, next, next.with("input", g.text(9000))}) {
			same(g, fmt.Sprint("answered by the owner: ", x.wait()), strings.Contains(x.wait().body, id), true)
		}
		g.expect(get(retrieve.path+"?starting_after=2").key("spare-key"), http.StatusOK, "starting_after=2")
		g.expect(cancel.key("chat-key"), http.StatusOK, "cancelled")

		unknown := g.expect(get(responsesPath+"/resp_9").key("other-key"), http.StatusNotFound, "response_not_found")
		for _, q := range []request{next, retrieve, cancel} {
			g.expect(q.key("other-key"), http.StatusNotFound, unknown.body)
		}
		for _, path := range []string{"/../models", "/%2e%2e", "/", "/" + id + "/x"} {
			g.expect(get(responsesPath+path).key("chat-key"), http.StatusNotFound, "unknown_route")
		}
		g.replicas[id[len(id)-1]-'0'].Kill()
		g.expect(next, http.StatusServiceUnavailable, "holds this response")
	})
}

func TestTenantCannotChooseAResponsesID(t *testing.T) {
	run(t, tenants, equal(1, vllm.Config{}), func(g *rig) {
		tap := g.tap(keeper("0", vllm.Config{}))
		g.respond(post(responsesPath, object{"input": "hello", "request_id": "resp_theirs"}).key("chat-key"))
		g.heard(tap, "resp_theirs", false)
	})
}

func TestCompressedRequests(t *testing.T) {
	run(t, "limits: {body: 16KiB}", equal(1, vllm.Config{}), func(g *rig) {
		plain := chat("hello", 2).body()
		packed := func(encoding, body string) request {
			var out strings.Builder
			w := gzip.NewWriter(&out)
			_, _ = io.WriteString(w, body)
			_ = w.Close()
			return rawChat(out.String()).header("Content-Encoding", encoding)
		}
		g.must(packed("gzip", plain))
		same(g, "the body", string(g.calls("")[0].Body), plain)
		same(g, "its encoding", g.calls("")[0].Header.Get("Content-Encoding"), "")
		g.must(rawChat(plain).header("Content-Encoding", "identity"))
		g.refused(g.do(packed("gzip", plain+strings.Repeat(" ", 1<<20))), http.StatusRequestEntityTooLarge, "limits.body")
		g.refused(g.do(packed("zstd", plain)), http.StatusBadRequest, "decompress")
		g.refused(g.do(packed("gzip, br", plain)), http.StatusUnsupportedMediaType, "gzip")
	})
}

func TestExpectContinue(t *testing.T) {
	run(t, tenants+"limits: {body: 1KiB}", equal(1, vllm.Config{}), func(g *rig) {
		const head = "POST %s HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer %s\r\nExpect: 100-Continue\r\nContent-Length: %d\r\n\r\n"
		body := chat("hello", 2).body()
		for _, c := range []struct {
			key          string
			size, status int
		}{{"chat-key", len(body), 100}, {"wrong", len(body), 401}, {"chat-key", 2000, 413}} {
			conn := g.connect(fmt.Sprintf(head, vllm.ChatPath, c.key, c.size))
			replies := bufio.NewReader(conn)
			if same(g, "the status before the body", receive(replies).status, c.status); c.status == http.StatusContinue {
				_, _ = io.WriteString(conn, body)
				same(g, "the answer", receive(replies).text, vllm.Words(2))
				same(g, "Expect at the replica", g.calls("")[0].Header.Get("Expect"), "")
			}
			conn.Close()
		}
	})
}

func TestCORS(t *testing.T) {
	const page, allow = "https://app.example", "Access-Control-Allow-Origin"
	each(t, map[string]string{"any": "*", "listed": page}, func(t *testing.T, origin string) {
		generous := func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(allow, "*") }
		run(t, tenants+"cors: {origins: ['"+origin+"']}", replicas{{Routes: routes{"/pooling": generous}}}, func(g *rig) {
			preflight := request{method: http.MethodOptions, path: vllm.ChatPath}.header("Access-Control-Request-Headers", "authorization")
			q := chat("hello", 2).key("chat-key")
			for status, all := range map[int][]request{200: {preflight, q, post("/pooling", object{}).key("chat-key")}, 401: {q.key("wrong")}} {
				for _, q := range all {
					same(g, allow, strings.Join(g.expect(q.header("Origin", page), status).header.Values(allow), ","), origin)
				}
			}
			same(g, "allowed headers", g.do(preflight.header("Origin", page)).header.Get("Access-Control-Allow-Headers"), "authorization")
			same(g, "without a page", g.must(q).header.Get(allow), "")
			if origin == page {
				for _, q := range []request{preflight, q} {
					same(g, "for another page", g.expect(q.header("Origin", page+".net"), http.StatusForbidden, "cors.origins").header.Get(allow), "")
				}
			}
		})
	})
}
