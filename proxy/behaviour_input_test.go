package proxy_test

import (
	"bufio"
	"net/http"
	"strings"
	"testing"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestBadInputIsRefusedAtOnce(t *testing.T) {
	const valid = `{"model":"llama","messages":[{"role":"user","content":"hello"}],"max_tokens":2`
	type refusal struct {
		request request
		status  int
		word    string
	}
	each(t, map[string]refusal{
		"empty":          {rawChat(""), 400, ""},
		"cut off":        {rawChat(valid), 400, "json"},
		"trailing comma": {rawChat(valid + ",}"), 400, "json"},
		"trailing text":  {rawChat(valid + "} x"), 400, "json"},
		"bad escape":     {rawChat(valid + `,"user":"\x"}`), 400, "json"},
		"not an object":  {rawChat("[]"), 400, "object"},
		"deep":           {rawChat(valid + `,"x":` + strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000) + "}"), 400, "nest"},
		"unknown model":  {chat("hello", 2).with("model", "absent"), 404, "absent"},
		"unknown pin":    {chat("hello", 2).header("X-Router-Precision", "int4"), 400, "fp8"},
		"wrong method":   {request{method: http.MethodGet, path: vllm.ChatPath}, 405, "post"},
		"huge header":    {chat("hello", 2).header("X-Padding", strings.Repeat("x", 50<<10)), 431, "header"},
	}, func(t *testing.T, c refusal) {
		run(t, "", equal(1, vllm.Config{}), func(g *rig) {
			r := g.do(c.request)
			g.refused(r, c.status, c.word)
			between(g, "time to refuse", r.took, 0, 500*ms)
			same(g, "requests at the replica", g.shares()[0], 0)
			g.must(chat("hello", 2))
		})
	})
}

func TestChunkedBodyOverTheLimitIsRefused(t *testing.T) {
	run(t, "limits: {body: 1KiB}", equal(1, vllm.Config{}), func(g *rig) {
		conn := g.connect("POST " + vllm.ChatPath + " HTTP/1.1\r\nHost: gateway\r\nTransfer-Encoding: chunked\r\n\r\n" + strings.Repeat("4\r\n    \r\n", 1000))
		defer conn.Close()
		g.refused(receive(bufio.NewReader(conn)), http.StatusRequestEntityTooLarge, "limits.body")
	})
}

func TestBodyIsReadAsVLLMReadsIt(t *testing.T) {
	const messages = `"messages":[{"role":"user","content":"hello"}]`
	each(t, map[string]string{
		"no model":         `{` + messages + `,"stream":true,"max_tokens":4}`,
		"last key wins":    `{"model":"absent","stream":false,` + messages + `,"model":"llama","stream":true,"max_tokens":9,"max_tokens":4}`,
		"strings":          `{` + messages + `,"stream":"true","max_tokens":"4"}`,
		"numbers":          `{` + messages + `,"stream":1,"max_tokens":4.0}`,
		"escaped keys":     `{` + messages + `,"str\u0065am":true,"m\u006fdel":"ll\u0061ma","max_tokens":4}`,
		"byte-order mark":  "\ufeff{" + messages + `,"stream":true,"max_tokens":4}`,
		"null for options": `{` + messages + `,"stream":true,"stream_options":null,"max_completion_tokens":4,"max_tokens":9}`,
	}, func(t *testing.T, body string) {
		// The answer is resumed, so the gateway's reading has to agree with the replica's.
		run(t, "", equal(2, vllm.Config{Script: first(after(2, kill))}), func(g *rig) {
			r := g.must(rawChat(body))
			same(g, "streamed", r.streamed(), true)
			same(g, "the text", r.text, vllm.Words(4))
			same(g, "usage chunks", len(r.usages), 0)
			same(g, "output_tokens", g.record(r).OutputTokens, 4)
		})
	})
}

func TestClientsCannotCreateSeries(t *testing.T) {
	each(t, map[string]string{"listed models": "", "unlisted models": "key"}, func(t *testing.T, key string) {
		run(t, "", replicas{{APIKey: key}}, func(g *rig) {
			g.refused(g.do(chat("hello", 2).with("model", "made-up").key(key)), http.StatusNotFound)
			same(g, "the name is in /metrics", strings.Contains(g.admin(http.MethodGet, "/metrics").body, "made-up"), false)
		})
	})
}
