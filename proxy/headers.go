package proxy

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"

	"github.com/valyala/fasthttp"
	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/routing"
)

const (
	jsonType     = "Content-Type: application/json\r\n"
	rankHeader   = "X-Data-Parallel-Rank"
	maxRequestID = 128
)

// requestID is the client's X-Request-Id if that is short and visible ASCII, and otherwise a new one.
func requestID(given []byte) string {
	if len(given) > 0 && len(given) <= maxRequestID && visible(given) {
		return string(given)
	}
	var random [16]byte
	var text [32]byte
	binary.LittleEndian.PutUint64(random[:], rand.Uint64())
	binary.LittleEndian.PutUint64(random[8:], rand.Uint64())
	hex.Encode(text[:], random[:])
	return string(text[:])
}

func visible(text []byte) bool {
	return !bytes.ContainsFunc(text, func(c rune) bool { return c <= ' ' || c > '~' })
}

// privileged reports whether a header speaks to the engine, in any spelling that some server in between might take for it.
func privileged(key []byte) bool {
	spells := func(name string) bool {
		return len(key) == len(name) && bytes.EqualFold(bytes.ReplaceAll(key, []byte("_"), []byte("-")), []byte(name))
	}
	return spells(rankHeader) || spells("X-Vllm-Priority")
}

// ownHeader reports whether a header belongs to one connection or is set by the gateway, and so is never passed on.
// fasthttp has given the key its usual letter case.
func ownHeader(key, connection []byte) bool {
	switch string(key) {
	case "Connection", "Keep-Alive", "Proxy-Connection", "Proxy-Authorization", "Proxy-Authenticate", "Te", "Trailer", "Upgrade",
		"Transfer-Encoding", "Content-Length", "Host", "Expect", "Accept-Encoding", "X-Request-Id", "X-Accel-Buffering":
		return true
	}
	for name := range bytes.SplitSeq(connection, []byte(",")) {
		if bytes.EqualFold(bytes.TrimSpace(name), key) {
			return true
		}
	}
	return bytes.HasPrefix(key, []byte("X-Router-")) || bytes.HasPrefix(key, []byte("Access-Control-"))
}

// readHeaders keeps the header lines that go to replicas, and acts on those that are meant for the gateway.
func (r *request) readHeaders() *refusal {
	h := r.client.Header
	connection := h.Peek("Connection")
	r.headerLines = http1.AppendHeader(make([]byte, 0, len(h.RawHeaders())+64), "X-Request-Id", r.id)
	for key, value := range h.All() {
		switch string(key) {
		case "Authorization", "X-Api-Key", "Api-Key": // the last is Azure's, whose clients send a key twice
			if r.tenant == nil {
				r.keyLines = http1.AppendHeader(r.keyLines, key, value)
			}
		case "Traceparent", "Tracestate":
			if r.trace.server == nil {
				r.headerLines = http1.AppendHeader(r.headerLines, key, value)
			}
		case "Content-Encoding":
			if !bytes.EqualFold(value, []byte("identity")) {
				r.encoding = string(value)
			}
		case "X-Router-Precision":
			r.pin = routing.Precision(strings.ToLower(string(value)))
		default:
			if !ownHeader(key, connection) && !privileged(key) {
				r.headerLines = http1.AppendHeader(r.headerLines, key, value)
			}
		}
	}
	if session := h.Peek("X-Session-Id"); len(session) > 0 {
		r.session = xxh3.Hash(session)
	}
	if r.route.format == inspect.Form {
		r.formType = string(h.ContentType())
	}
	if r.foreignOrigin {
		return wrongOrigin()
	}
	return r.settlePin()
}

// settlePin checks the pin that the client asked for against its tenant's.
func (r *request) settlePin() *refusal {
	if r.pin != "" && r.pin != routing.BF16 && r.pin != routing.FP8 {
		return badRequest("X-Router-Precision must be bf16 or fp8.")
	}
	if r.tenant == nil || r.tenant.Precision == "" {
		return nil
	}
	asked := r.pin
	if r.pin = r.tenant.Precision; asked != "" && asked != r.pin {
		return &refusal{status: http.StatusForbidden, reason: "pinned", message: "This key is pinned to " + string(r.pin) + ", which X-Router-Precision cannot change."}
	}
	return nil
}

// wire returns a request to p. The first of the pieces is left free for its header, and the rest are its body.
func (r *request) wire(p *replica, method, path string, pieces [][]byte) [][]byte {
	key, size := p.link.Load().key, 0
	for _, piece := range pieces {
		size += len(piece)
	}
	head := make([]byte, 0, 96+len(p.host)+len(r.headerLines)+len(r.keyLines)+2*len(key))
	head = append(append(append(append(head, method...), ' '), path...), " HTTP/1.1\r\n"...)
	head = r.trace.appendHeaders(append(http1.AppendHeader(head, "Host", p.host), r.headerLines...))
	if key != "" {
		head = append(append(append(head, "Authorization: Bearer "...), key...), "\r\n"...)
	} else {
		head = append(head, r.keyLines...)
	}
	if a := r.last; a != nil && a.rank >= 0 {
		head = http1.AppendHeader(head, rankHeader, strconv.Itoa(a.rank))
	}
	head = strconv.AppendInt(append(head, "Content-Length: "...), int64(size), 10)
	pieces[0] = append(head, "\r\n\r\n"...)
	return pieces
}

// ownHead starts a JSON reply of the gateway's own.
func (r *request) ownHead(status int) http1.Head {
	return http1.Head{Status: status, Lines: append(http1.AppendHeader([]byte(jsonType), "X-Request-Id", r.id), r.replyLines...)}
}

// relayedHead starts the reply that a's replica has begun with h.
func (a *attempt) relayedHead(h *fasthttp.ResponseHeader) http1.Head {
	lines, connection := make([]byte, 0, 256), h.Peek("Connection")
	for key, value := range h.All() {
		if !ownHeader(key, connection) {
			lines = http1.AppendHeader(lines, key, value)
		}
	}
	lines = http1.AppendHeader(lines, "X-Request-Id", a.request.id)
	lines = http1.AppendHeader(lines, "X-Router-Pool", a.placement.Pool)
	lines = http1.AppendHeader(lines, "X-Router-Replica", a.placement.Replica)
	if a.streaming {
		lines = append(lines, "X-Accel-Buffering: no\r\n"...) // or an nginx in front holds tokens back
	}
	return http1.Head{Status: h.StatusCode(), Lines: append(lines, a.request.replyLines...)}
}
