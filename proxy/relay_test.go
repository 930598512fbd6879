//go:build !race

package proxy_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/proxy"
)

// openStream starts a stream through a gateway on real sockets, and returns the replica's end and the client's.
func openStream(t *testing.T) (replica net.Conn, client *bufio.Reader) {
	hijacked := make(chan net.Conn, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			fmt.Fprint(w, `{"data":[{"id":"m"}]}`)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		conn, _, _ := http.NewResponseController(w).Hijack()
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
		hijacked <- conn
	}))
	t.Cleanup(server.Close)

	cfg := config.Default()
	cfg.Pools = []config.Pool{{Backends: []string{server.URL}}}
	gateway, err := proxy.New(cfg, proxy.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	clients, admin := httptest.NewUnstartedServer(nil).Listener, httptest.NewUnstartedServer(nil).Listener
	go func() { _ = gateway.Serve(clients, admin) }()
	conn, err := net.Dial("tcp", clients.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	const body = `{"stream":true,"messages":[{"role":"user","content":"hello"}]}`
	fmt.Fprintf(conn, "POST /v1/chat/completions HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	replica = <-hijacked
	t.Cleanup(func() { conn.Close(); _ = gateway.Shutdown(context.Background()); replica.Close() })
	return replica, bufio.NewReader(conn)
}

// It counts the whole process: socket, framing, timing, transcript and metrics. Probes and the transcript's doubling
// allocate now and then, so the median of many short runs must be zero. The race detector makes pools allocate.
func TestRelayingAnEventDoesNotAllocate(t *testing.T) {
	for name, usage := range map[string]string{"by template": "", "parsed": `,"usage":{"prompt_tokens":4,"completion_tokens":9}`} {
		t.Run(name, func(t *testing.T) {
			replica, client := openStream(t)
			event := `data: {"id":"c","choices":[{"index":0,"delta":{"content":" \"token\""},"finish_reason":null}]` + usage + "}\n\n"
			chunk := fmt.Appendf(nil, "%x\r\n%s\r\n", len(event), event)
			relay20 := func() {
				for range 20 {
					_, err := replica.Write(chunk)
					for line := []byte(nil); err == nil && string(line) != "\n"; {
						line, err = client.ReadSlice('\n')
					}
					if err != nil {
						t.Fatal(err)
					}
				}
			}
			var counts []float64
			for range 51 {
				counts = append(counts, testing.AllocsPerRun(1, relay20))
			}
			if slices.Sort(counts); counts[25] != 0 {
				t.Errorf("20 events cost %v allocations", counts[25])
			}
		})
	}
}
