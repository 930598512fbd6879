package relay

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/http1"
)

const (
	jsonType       = "Content-Type: application/json\r\n"
	exposedHeaders = "Access-Control-Expose-Headers: X-Request-Id, X-Router-Pool, X-Router-Replica, Retry-After, " +
		"X-Ratelimit-Limit-Tokens, X-Ratelimit-Remaining-Tokens, X-Ratelimit-Reset-Tokens\r\n"
)

var errLeft = errors.New("the client left")

// client writes to a client's HTTP/1 exchange. It adds the header lines that every reply has, whoever made the reply.
type client struct {
	exchange      *http1.Exchange
	dialect       dialect.Dialect
	id            string
	lines         []byte
	foreignOrigin bool  // The request comes from a web page that cors.origins does not list.
	events        bool  // The reply that has begun is a stream of events.
	broken        error // of a write, which may have sent a part of its bytes, so that none can follow
}

func newClient(x *http1.Exchange, origins []string) client {
	c := client{exchange: x, dialect: dialect.Plain, id: requestID(x.Header.Peek("X-Request-Id"))}
	switch origin := x.Header.Peek("Origin"); {
	case len(origin) == 0:
	case slices.Contains(origins, "*"):
		c.lines = []byte("Access-Control-Allow-Origin: *\r\n" + exposedHeaders)
	case slices.Contains(origins, string(origin)):
		c.lines = append(http1.AppendHeader(nil, "Access-Control-Allow-Origin", origin), "Vary: Origin\r\n"+exposedHeaders...)
	default:
		c.foreignOrigin = true
	}
	return c
}

// context returns a context that ends with errLeft when the client leaves. It may be called once, after the body has been read.
func (c *client) context() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	c.exchange.OnLeave(func() { cancel(errLeft) })
	return ctx
}

func (c *client) complete(head http1.Head) http1.Head {
	head.Lines = append(http1.AppendHeader(head.Lines, "X-Request-Id", c.id), c.lines...)
	return head
}

func (c *client) reply(head http1.Head, body []byte) error {
	return c.exchange.Reply(c.complete(head), body)
}

func (c *client) stream(head http1.Head, part []byte, last bool) error {
	if !c.exchange.Begun() {
		head, c.events = c.complete(head), bytes.Contains(head.Lines, []byte("text/event-stream"))
	}
	if c.broken == nil {
		c.broken = c.exchange.Stream(head, part, last)
	}
	return c.broken
}

func (c *client) replyJSON(status int, body []byte) {
	_ = c.reply(http1.Head{Status: status, Lines: []byte(jsonType)}, body)
}

// refuse sends an error of the gateway's own as the reply. A reply that has begun is left unfinished, so that the client sees that.
func (c *client) refuse(e *dialect.Refusal) {
	if !c.exchange.Begun() {
		_ = c.reply(http1.Head{Status: e.Status, Lines: []byte(jsonType + e.Header)}, c.dialect.ErrorBody(e))
	}
}

func (c *client) preflight(route *route) {
	if c.foreignOrigin {
		c.refuse(wrongOrigin())
		return
	}
	lines := http1.AppendHeader([]byte("Access-Control-Max-Age: 600\r\n"), "Access-Control-Allow-Methods", route.method)
	if asked := c.exchange.Header.Peek("Access-Control-Request-Headers"); len(asked) > 0 {
		lines = http1.AppendHeader(lines, "Access-Control-Allow-Headers", asked)
	}
	_ = c.reply(http1.Head{Status: http.StatusOK, Lines: lines}, nil)
}

// RefuseMalformed answers a request that could not be parsed, or a connection that is over the limit.
func RefuseMalformed(x *http1.Exchange, status int, reason string) {
	e := dialect.Refusal{Status: status, Code: "malformed_request", Message: reason}
	if status == http.StatusServiceUnavailable {
		e.Code, e.Header = "too_many_connections", retrySoon
	}
	_ = x.Reply(http1.Head{Status: status, Lines: []byte(jsonType + e.Header)}, dialect.Plain.ErrorBody(&e))
}
