package http1

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/buffers"
)

// opaque hides a TCP connection's type, as TLS does, so that the portable code runs.
type opaque struct{ net.Conn }

type wrappingListener struct {
	net.Listener
	wrap func(net.Conn) net.Conn
}

func (l wrappingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return l.wrap(conn), err
}

// rig is a loopback port, used directly or portably.
type rig struct {
	*testing.T
	wrappingListener
	hangups *Hangups
}

func eachWay(t *testing.T, test func(rig)) {
	for name, wrap := range map[string]func(net.Conn) net.Conn{
		"direct": func(c net.Conn) net.Conn { return c }, "portable": func(c net.Conn) net.Conn { return opaque{c} },
	} {
		t.Run(name, func(t *testing.T) {
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			if err != nil {
				t.Fatal(err)
			}
			hangups := new(Hangups)
			t.Cleanup(func() { listener.Close(); hangups.Close() })
			test(rig{t, wrappingListener{listener, wrap}, hangups})
		})
	}
}

// serve starts a Server and connects to it.
func (r rig) serve(handle func(*Exchange)) net.Conn {
	s := &Server{Handle: handle, Hangups: r.hangups, Logger: slog.Default(), Refuse: func(x *Exchange, status int, reason string) {
		_ = x.Reply(Head{Status: status}, []byte(reason))
	}}
	go func() { _ = s.Serve(r.wrappingListener) }()
	conn, err := net.Dial("tcp", r.Addr().String())
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(func() { conn.Close(); _ = s.Shutdown(context.Background()) })
	return conn
}

// pool returns a Pool whose server runs one script per connection, each after the request's first byte.
func (r rig) pool(scripts ...func(net.Conn)) *Pool {
	go func() {
		for _, script := range scripts {
			conn, err := r.Listener.Accept()
			if err != nil {
				return
			}
			_, _ = conn.Read(make([]byte, 1))
			script(conn)
			conn.Close()
		}
	}()
	p := &Pool{Hangups: r.hangups, Dial: func(context.Context) (net.Conn, error) {
		conn, err := net.Dial("tcp", r.Addr().String())
		return r.wrap(conn), err
	}}
	r.Cleanup(p.Close)
	return p
}

func echo(x *Exchange) {
	body := new(buffers.Budget).New()
	defer body.Release()
	if err := x.ReadBody(&body, 1<<20); err != nil {
		_ = x.Reply(Head{Status: http.StatusBadRequest}, []byte(err.Error()))
		return
	}
	x.OnLeave(func() {})
	_ = x.Stream(Head{Status: http.StatusOK}, body.Bytes, false)
	_ = x.Stream(Head{}, nil, true)
}

func post(body string) string {
	return fmt.Sprintf("POST / HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

func TestRequestsOnOneConnection(t *testing.T) {
	large := strings.Repeat("0123456789", 90_000)
	for name, c := range map[string]struct {
		wire string
		want []string
	}{
		"pipelined": {post("one") + post(large) + post(""), []string{"200 one", "200 " + large, "200 "}},
		"chunked": {
			"POST / HTTP/1.1\r\nHost: h\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\nT: v\r\n\r\n" + post("next"),
			[]string{"100 ", "200 abc", "200 next"},
		},
		"HTTP/1.0":     {"POST / HTTP/1.0\r\nContent-Length: 2\r\n\r\nab", []string{"200 ab"}},
		"large body":   {post(large + large), []string{"400 " + ErrBodyTooLarge.Error()}},
		"large header": {"GET / HTTP/1.1\r\nHost: h\r\nX: " + large + "\r\n\r\n", []string{"431 the request's header is larger than 32 KiB"}},
		"two lengths":  {"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", []string{"400 the request is not valid HTTP/1.1"}},
	} {
		t.Run(name, func(t *testing.T) {
			eachWay(t, func(r rig) {
				conn := r.serve(echo)
				go func() { _, _ = io.WriteString(conn, c.wire) }()
				wire := bufio.NewReader(conn)
				for _, want := range c.want {
					reply, err := http.ReadResponse(wire, nil)
					if err != nil {
						r.Fatal(err)
					}
					body, err := io.ReadAll(reply.Body)
					reply.Body.Close()
					if fmt.Sprint(reply.StatusCode, " ", string(body)) != want || err != nil {
						r.Fatalf("got %d %.80q, %v; want %.80q", reply.StatusCode, body, err, want)
					}
				}
			})
		})
	}
}

func TestLeavingIsSeenDuringSilence(t *testing.T) {
	eachWay(t, func(r rig) {
		watching, left := make(chan struct{}), make(chan struct{})
		conn := r.serve(func(x *Exchange) {
			_ = x.ReadBody(new(new(buffers.Budget).New()), 0)
			x.OnLeave(func() { close(left) })
			close(watching)
			<-left
		})
		_, _ = io.WriteString(conn, post(""))
		<-watching
		conn.Close()
		<-left
	})
}

var request = [][]byte{[]byte("?")}

func TestCloseRightBehindDataIsSeen(t *testing.T) {
	eachWay(t, func(r rig) {
		proceed, closed := make(chan struct{}), make(chan struct{})
		p := r.pool(func(conn net.Conn) {
			_, _ = io.WriteString(conn, chunkedHead+"1\r\na\r\n")
			<-proceed
			_, _ = io.WriteString(conn, "1\r\nb\r\n")
			conn.Close()
			close(closed)
		})
		var got collector
		got.onBody = func() { got.onBody = nil; close(proceed); <-closed }
		if err := p.Do(new(Call), request, &got); !errors.Is(err, errTruncated) || string(got.body) != "ab" {
			r.Errorf("got %q, %v", got.body, err)
		}
	})
}

func TestAbortClosesASilentConnection(t *testing.T) {
	eachWay(t, func(r rig) {
		var call Call
		cause, closed := errors.New("left"), make(chan struct{})
		p := r.pool(func(conn net.Conn) {
			call.Abort(cause)
			_, _ = io.Copy(io.Discard, conn)
			close(closed)
		})
		if err := p.Do(&call, request, new(collector)); !errors.Is(err, cause) {
			r.Errorf("got %v", err)
		}
		<-closed
	})
}

func TestStaleConnectionIsReplaced(t *testing.T) {
	const ok = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
	eachWay(t, func(r rig) {
		p := r.pool(func(conn net.Conn) {
			_, _ = io.WriteString(conn, ok)
			_, _ = conn.Read(make([]byte, 1))
		}, func(conn net.Conn) { _, _ = io.WriteString(conn, ok) })
		for range 2 {
			var got collector
			if err := p.Do(new(Call), request, &got); err != nil || got.status != http.StatusOK {
				r.Fatalf("got %d, %v", got.status, err)
			}
		}
	})
}
