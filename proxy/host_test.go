package proxy_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/proxy"
)

func TestNothingWaitsForALogThatTakesNoLine(t *testing.T) {
	run(t, "", equal(2, vllm.Config{}), func(g *rig) {
		unread, log := io.Pipe()
		defer unread.Close()
		second, err := proxy.New(g.settings(""), proxy.Options{Logger: slog.New(slog.NewTextHandler(log, nil)), Dial: g.network.Dial, LogRequests: true})
		if err != nil {
			g.Fatal(err)
		}
		client, admin := g.network.Listen("second:8080"), g.network.Listen("localhost:8081")
		go func() { _ = second.Serve(client, admin) }()
		g.replicas[0].Kill()
		g.pass(2 * time.Second)
		for _, q := range g.chats(5, 20, 2) {
			q.address = "second:8080"
			g.must(q)
		}
		start := time.Now()
		same(g, "the shutdown's error", second.Shutdown(context.Background()), nil)
		between(g, "the shutdown's length", time.Since(start), 0, 2*time.Second)
	})
}

func TestLackOfDescriptorsIsNoReplicasFault(t *testing.T) {
	closing := func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") }
	run(t, "", equal(2, vllm.Config{Routes: routes{"/health": closing, "/metrics": closing}}), func(g *rig) {
		var conns []net.Conn
		for range 12 {
			conns = append(conns, g.connect(""))
		}
		g.network.FailDials(syscall.EMFILE)
		g.pass(5 * time.Second)
		for i, conn := range conns {
			defer conn.Close()
			_, _ = io.WriteString(conn, chat(g.text(20), 2).wire("HTTP/1.1"))
			if i == len(conns)-1 {
				g.pass(time.Second)
				g.network.FailDials(nil)
			}
		}
		for _, conn := range conns {
			if r := receive(bufio.NewReader(conn)); !r.ok() && (r.status != http.StatusServiceUnavailable || r.header.Get("Retry-After") == "") {
				g.Errorf("want an answer, or a 503 with Retry-After: %v", r)
			}
		}
		same(g, "a replica was taken out", strings.Contains(g.log.String(), "state=down"), false)
		g.must(chat("hello", 2))
	})
}

func TestClientsFarBeyondTheLimitAreAllTold(t *testing.T) {
	run(t, "limits: {connections: 2}", equal(1, vllm.Config{}), func(g *rig) {
		for range 2 {
			defer g.connect("").Close()
		}
		replies := make(chan *reply)
		for range 400 {
			go func() {
				conn := g.connect("")
				defer conn.Close()
				time.Sleep(10 * ms)
				_, _ = io.WriteString(conn, chat("hello", 2).wire("HTTP/1.1"))
				replies <- receive(bufio.NewReader(conn))
			}()
		}
		for range 400 {
			g.refused(<-replies, http.StatusServiceUnavailable, "limits.connections")
		}
	})
}

func TestASlowClientBeyondTheLimitIsToldToo(t *testing.T) {
	run(t, "limits: {connections: 1}", equal(1, vllm.Config{}), func(g *rig) {
		defer g.connect("").Close()
		g.pass(ms)
		g.refused(g.exchangeText(""), http.StatusServiceUnavailable, "limits.connections")
	})
}

func TestAnIdleConnectionGivesWayToANewClient(t *testing.T) {
	run(t, "limits: {connections: 2}", equal(1, vllm.Config{}), func(g *rig) {
		busy := g.connect(chat("hello", 900).wire("HTTP/1.1"))
		defer busy.Close()
		answer := make(chan *reply)
		go func() { answer <- receive(bufio.NewReader(busy)) }()
		idle := g.connect("")
		defer idle.Close()
		g.pass(6 * time.Second)
		for range 3 {
			same(g, "a new client is served", g.exchangeText(chat("hello", 2).wire("HTTP/1.1")).ok(), true)
			g.pass(300 * ms)
		}
		_, err := idle.Read(make([]byte, 1))
		same(g, "the idle connection", err, io.EOF)
		same(g, "the busy one is served", (<-answer).ok(), true)
	})
}

func embeddings(size int) (q request, answer string) {
	return request{path: "/v1/embeddings", raw: `{"model":"llama","input":"a"}`},
		`{"id":"e","data":[{"embedding":[` + strings.Repeat("0.12345,", size/8) + `0]}],"usage":{"prompt_tokens":77,"total_tokens":77}}`
}

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestUnreadRepliesStayWithinTheBudgetAndShutNoOneOut(t *testing.T) {
	q, answer := embeddings(2 << 20)
	run(t, "limits: {body: 4MiB, body_memory: 8MiB}", replicas{{Routes: routes{q.path: vllm.Fixed(200, answer)}}}, func(g *rig) {
		before := liveHeap()
		for range 24 {
			defer g.connect(q.wire("HTTP/1.1")).Close()
		}
		g.pass(time.Second)
		between(g, "MiB gained with 48 unread", (liveHeap()-before)>>20, -64, 16)
		r := g.do(q)
		same(g, "a client that reads got all of its reply", r.body == answer && r.err == nil, true)
		same(g, "its tokens", g.record(r).PromptTokens, 77)
		g.must(chat(g.text(50_000), 2))
	})
}

func TestAReplyThatBreaksWhileItIsPassedOnIsCutOff(t *testing.T) {
	q, answer := embeddings(2 << 20)
	half := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(answer)))
		_, _ = io.WriteString(w, answer[:len(answer)/2])
	}
	run(t, "limits: {body: 1MiB, body_memory: 1MiB}", equal(2, vllm.Config{Routes: routes{q.path: half}}), func(g *rig) {
		r := g.do(q)
		same(g, "the client saw the truncation, and nothing added", r.err != nil && strings.HasPrefix(answer, r.body), true)
		same(g, "the outcome", g.record(r).Outcome, "failed")
	})
}

func TestAnIdleGatewayTakesCompressedWhatItTakesPlain(t *testing.T) {
	run(t, "limits: {body: 1MiB, body_memory: 1MiB}", replicas{{Routes: routes{vllm.ChatPath: vllm.Fixed(200, `{"choices":[{"finish_reason":"stop"}]}`)}}}, func(g *rig) {
		body := chat(strings.Repeat("word ", 200_000), 2).whole().body()
		var packed bytes.Buffer
		w := gzip.NewWriter(&packed)
		_, _ = io.WriteString(w, body)
		w.Close()
		g.must(rawChat(body))
		g.pass(ms)
		g.must(rawChat(packed.String()).header("Content-Encoding", "gzip"))
	})
}

func TestAWholeURLIsServedAsItsPath(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		for target, want := range map[string]int{
			"http://gateway:8080/v1/chat/completions": 200, "HTTPS://other/v1/chat/completions?a=http://b/c": 200, "/v1/chat/completions?a=http://b/c": 200,
			"http://gateway/sleep": 404, "http://gateway?/v1/chat/completions": 404, "http://gateway": 404, "ftp://gateway/v1/chat/completions": 404,
		} {
			q := chat("hello", 2)
			q.path = target
			same(g, target, g.exchangeText(q.wire("HTTP/1.1")).status, want)
		}
	})
}

func TestAModelListComesThoughTheReplicaHangs(t *testing.T) {
	run(t, "timeouts: {first_token: 1s}", replicas{{APIKey: "own"}}, func(g *rig) {
		list := request{method: http.MethodGet, path: "/v1/models"}.key("own")
		g.expect(list, http.StatusOK, vllm.Model)
		g.replicas[0].Update(func(c *vllm.Config) { c.Routes = routes{"/v1/models": vllm.Silent} })
		between(g, "the wait", g.expect(list, http.StatusOK).took, time.Second, 4*time.Second)
	})
}
