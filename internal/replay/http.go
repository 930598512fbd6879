package replay

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/valyala/fasthttp"
	"golang.org/x/net/http/httpguts"

	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// maxReply bounds a reply that is not a stream.
const maxReply = 16 << 20

// link sends requests over the relay's own connections, which hold a stream in half the memory of net/http's.
type link struct {
	pool    *http1.Pool
	prefix  string // of every path
	headers []byte
	key     string
}

func newLink(base *url.URL, server Server) (link, error) {
	header := http.Header{"Host": {base.Host}, "Content-Type": {"application/json"}, "User-Agent": {"kvrouter-replay"}}
	if password, _ := base.User.Password(); base.User != nil {
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(base.User.Username()+":"+password)))
	} else if server.APIKey != "" {
		header.Set("Authorization", "Bearer "+server.APIKey)
	}
	maps.Copy(header, server.Header)
	l := link{pool: &http1.Pool{Dial: dialer(base, server), Hangups: new(http1.Hangups)}, prefix: base.EscapedPath(), key: server.APIKey}
	for name, values := range header {
		for _, value := range values {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) || name == "Content-Length" || name == "Transfer-Encoding" {
				return link{}, UsageError(fmt.Sprintf("the header %q cannot be sent as it was given", name))
			}
			l.headers = http1.AppendHeader(l.headers, name, value)
		}
	}
	return l, nil
}

func dialer(base *url.URL, server Server) func(context.Context) (net.Conn, error) {
	dial, address := server.Dial, net.JoinHostPort(base.Hostname(), cmp.Or(base.Port(), map[string]string{"http": "80", "https": "443"}[base.Scheme]))
	if dial == nil {
		dial = new(net.Dialer).DialContext
	}
	secure := cmp.Or(server.TLS, new(tls.Config)).Clone()
	secure.ServerName = cmp.Or(secure.ServerName, base.Hostname())
	return func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx, "tcp", address)
		if err != nil || base.Scheme == "http" {
			return conn, err
		}
		wrapped := tls.Client(conn, secure)
		if err := wrapped.HandshakeContext(ctx); err != nil {
			conn.Close()
			return nil, err
		}
		return wrapped, nil
	}
}

func (l link) close() {
	l.pool.Close()
	l.pool.Hangups.Close()
}

// do sends a POST, or a GET if there is no body, and feeds a reply of status 200 to the receiver. Any other is a statusError.
func (l link) do(ctx context.Context, r request, receiver http1.Receiver) error {
	head := fmt.Appendf(nil, "GET %s%s HTTP/1.1\r\n", l.prefix, r.path)
	if r.body != nil {
		head = fmt.Appendf(head[:0], "POST %s%s HTTP/1.1\r\nContent-Length: %d\r\n", l.prefix, r.path, len(r.body))
	}
	if r.id != "" {
		head = http1.AppendHeader(head, "X-Request-Id", r.id)
	}
	var call http1.Call
	defer context.AfterFunc(ctx, func() { call.Abort(context.Cause(ctx)) })()
	reply := statusReader{ok: receiver}
	err := l.pool.Do(&call, [][]byte{head, l.headers, []byte("\r\n"), r.body}, &reply)
	if reply.status == 0 || reply.status == http.StatusOK {
		return err
	}
	message := reply.refusal.data
	if chunk := sse.Parse(message); len(chunk.Message) > 0 {
		message = unescape(chunk.Message)
	}
	return statusError{reply.status, l.tidy(string(message))}
}

func (l link) fetch(ctx context.Context, timeout time.Duration, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %v", timeout))
	defer cancel()
	var reply wholeReader
	err := l.do(ctx, request{path: path, body: body}, &reply)
	return reply.data, err
}

// statusReader passes a good reply on, and keeps any other.
type statusReader struct {
	ok      http1.Receiver
	status  int
	refusal wholeReader
}

func (s *statusReader) Head(head *fasthttp.ResponseHeader) error {
	s.status = head.StatusCode()
	if s.status != http.StatusOK {
		s.ok = &s.refusal
	}
	return s.ok.Head(head)
}

func (s *statusReader) Body(data []byte) error { return s.ok.Body(data) }

type wholeReader struct{ data []byte }

func (w *wholeReader) Head(*fasthttp.ResponseHeader) error { return nil }

func (w *wholeReader) Body(data []byte) error {
	w.data = append(w.data, data...)
	if len(w.data) > maxReply {
		return fmt.Errorf("the reply is over %d MiB", maxReply>>20)
	}
	return nil
}

// tidy makes a server's words safe to print: one short line, without the key.
func (l link) tidy(message string) string {
	if len(l.key) >= 8 { // a shorter one would match ordinary words
		message = strings.ReplaceAll(message, l.key, "…")
	}
	return fmt.Sprintf("%.300s", strings.Join(strings.FieldsFunc(message, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " "))
}

// unescape decodes the inside of a JSON string.
func unescape(inside []byte) []byte {
	var text string
	_ = json.Unmarshal(slices.Concat([]byte(`"`), inside, []byte(`"`)), &text) // the scanner has checked it
	return []byte(text)
}

type statusError struct {
	code    int
	message string
}

func (e statusError) Error() string { return fmt.Sprintf("status %d: %s", e.code, e.message) }

// status returns the HTTP status behind an error, or 0.
func status(err error) int {
	refusal, _ := errors.AsType[statusError](err)
	return refusal.code
}
