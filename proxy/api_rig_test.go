package proxy_test

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

// Replies as vLLM 0.32 writes them, less the members that the gateway does not read.

const (
	responsesPath = "/v1/responses"
	messagesPath  = "/v1/messages"
	responseUsage = `"usage":{"input_tokens":30,"input_tokens_details":{"cached_tokens":0},"output_tokens":3}`
	eventGap      = 10 * ms
)

func typed(kind, members string) string {
	return fmt.Sprintf("event: %s\ndata: {\"type\":%[1]q%s}\n\n", kind, members)
}

func responseEvents(id string) []string {
	delta := typed("response.output_text.delta", `,"item_id":"msg_1","delta":"Hi"`)
	return []string{
		typed("response.created", `,"response":{"id":"`+id+`","usage":null}`), delta, delta, delta,
		typed("response.output_text.done", `,"text":"HiHiHi"`), typed("response.completed", `,"response":{"id":"`+id+`",`+responseUsage+`}`),
	}
}

func messageEvents() []string {
	delta := typed("content_block_delta", `,"delta":{"type":"text_delta","text":"Hi"},"index":0`)
	return []string{
		typed("message_start", `,"message":{"id":"chatcmpl-1","content":[],"usage":{"input_tokens":30,"output_tokens":0}}`), delta, delta, delta,
		typed("message_delta", `,"delta":{"stop_reason":"max_tokens"},"usage":{"input_tokens":14,"output_tokens":3,"cache_read_input_tokens":16}`),
		typed("message_stop", ""),
	}
}

// streamOf is a route that sends an event after each eventGap.
func streamOf(events ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		for _, event := range events {
			time.Sleep(eventGap)
			_, _ = io.WriteString(w, event)
			_ = http.NewResponseController(w).Flush()
		}
	}
}

// failingOnce is a route whose first request, on whichever replica, meets a failed engine.
func failingOnce(route http.HandlerFunc) http.HandlerFunc {
	var failed atomic.Bool
	return func(w http.ResponseWriter, req *http.Request) {
		if failed.Swap(true) {
			route(w, req)
			return
		}
		vllm.Fixed(http.StatusInternalServerError, `{"error":{"message":"EngineCore encountered an issue.","code":500}}`)(w, req)
	}
}

func post(path string, members object) request {
	return request{path: path, members: members}.with("model", vllm.Model)
}

func get(path string) request { return request{method: http.MethodGet, path: path} }

func upload(path, model string) request {
	const part = "--b\r\nContent-Disposition: form-data; name=%s\r\n\r\n%s\r\n"
	form := fmt.Sprintf(part+part+"--b--\r\n", `"file"; filename="a.wav"`, "RIFF\x00\xff", `"model"`, model)
	return request{path: path, raw: form}.header("Content-Type", "multipart/form-data; boundary=b")
}

// expect sends a request whose reply must have this status and contain each text.
func (g *rig) expect(q request, status int, texts ...string) *reply {
	g.Helper()
	r := g.do(q)
	for _, text := range append(texts, "") {
		if r.status != status || r.err != nil || !strings.Contains(r.body, text) {
			g.Fatalf("%s: want %d with %q: %v", q.path, status, text, r)
		}
	}
	return r
}

// rehost starts replica i anew behind a wrapped listener, and lets the gateway find it.
func (g *rig) rehost(i int, c vllm.Config, wrap func(net.Listener) net.Listener) {
	old := g.replicas[i]
	old.Kill()
	g.replicas[i] = vllm.Start(old.URL, func() net.Listener { return wrap(g.network.Listen(strings.TrimPrefix(old.URL, "http://"))) }, c)
	g.pass(10 * time.Second)
}

// tap starts the first replica anew, and returns all the bytes that it reads from then on.
func (g *rig) tap(c vllm.Config) *syncBuffer {
	heard := new(syncBuffer)
	g.rehost(0, c, func(l net.Listener) net.Listener { return tappedListener{l, heard} })
	return heard
}

type tappedListener struct {
	net.Listener
	heard io.Writer
}

func (l tappedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return tappedConn{conn, io.TeeReader(conn, l.heard)}, err
}

type tappedConn struct {
	net.Conn
	tee io.Reader
}

func (c tappedConn) Read(p []byte) (int, error) { return c.tee.Read(p) }

func (g *rig) heard(tap *syncBuffer, text string, want bool) {
	g.Helper()
	if all := []byte(tap.String()); bytes.Contains(all, []byte(text)) != want {
		g.Errorf("the replica got %q: want %v. It last got:\n%s", text, want, all[max(0, len(all)-600):])
	}
}
