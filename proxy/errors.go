package proxy

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Why a whole request is aborted.
var (
	errLeft     = errors.New("the client left")
	errShutdown = errors.New("the gateway is shutting down")
)

// refusal is an error that the gateway itself gives a client.
type refusal struct {
	status  int
	reason  string // one of a fixed set: the error's code, and a metric's label
	message string
	header  string // a further header line
}

// refusalReasons lists those that are counted: of requests for a model that did not fail on a replica.
func refusalReasons() []string {
	return []string{
		"malformed_request", "invalid_api_key", "model_not_allowed", "pinned", "origin_not_allowed", "model_not_found", "response_not_found",
		bodyIncomplete, "body_stalled", "body_too_large", "unknown_encoding", "quarantined", "rate_limit_exceeded", "tenant_concurrency",
		"queue_full", "queue_timeout", "body_memory_full", "no_replica", "shutting_down",
	}
}

const (
	retrySoon      = "Retry-After: 1\r\n"
	bodyIncomplete = "body_incomplete"
)

func (e *refusal) outcome() timing.Outcome {
	if e.reason == bodyIncomplete {
		return timing.Cancelled
	}
	switch e.status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusUnprocessableEntity:
		return timing.Rejected
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		return timing.Failed
	}
	return timing.ClientError
}

// json is the error in OpenAI's shape.
func (e *refusal) json() []byte {
	kind := "invalid_request_error"
	switch {
	case e.status == http.StatusUnauthorized:
		kind = "authentication_error"
	case e.status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case e.status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	return fmt.Appendf(nil, `{"error":{"message":%s,"type":%q,"param":null,"code":%q}}`, jsonscan.Quote(e.message), kind, e.reason)
}

// body is the error in the shape of a route, which may be nil.
func (e *refusal) body(route *route) []byte {
	if route == nil || !route.is(anthropic) {
		return e.json()
	}
	kind := "invalid_request_error"
	switch e.status {
	case http.StatusUnauthorized:
		kind = "authentication_error"
	case http.StatusForbidden:
		kind = "permission_error"
	case http.StatusNotFound:
		kind = "not_found_error"
	case http.StatusRequestEntityTooLarge:
		kind = "request_too_large"
	case http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case http.StatusServiceUnavailable:
		kind = "overloaded_error"
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		kind = "api_error"
	}
	return fmt.Appendf(nil, `{"type":"error","error":{"type":%q,"message":%s}}`, kind, jsonscan.Quote(e.message))
}

// event is the error as the end of a route's stream.
func (e *refusal) event(route *route) []byte {
	body := e.body(route)
	if route.is(stateful) { // its own event, with the member that makes OpenAI's clients raise
		body = fmt.Appendf(nil, `{"type":"error","code":%q,"message":%s,"param":null,%s`, e.reason, jsonscan.Quote(e.message), body[1:])
	}
	return route.lastEvent(body)
}

func (r *route) lastEvent(failure []byte) []byte {
	if r.is(stateful | anthropic) {
		return append([]byte("event: error\n"), sse.Event(failure)...)
	}
	return append(sse.Event(failure), doneEvent...)
}

func refuseMalformed(x *http1.Exchange, status int, reason string) {
	e := refusal{status: status, reason: "malformed_request", message: reason}
	if status == http.StatusServiceUnavailable {
		e.reason, e.header = "too_many_connections", retrySoon
	}
	_ = x.Reply(http1.Head{Status: status, Lines: []byte(jsonType + e.header)}, e.json())
}

func unknownRoute() *refusal {
	return &refusal{status: http.StatusNotFound, reason: "unknown_route", message: "The gateway has no such route. It serves OpenAI's API under /v1, as in POST /v1/chat/completions."}
}

func wrongMethod(route *route) *refusal {
	return &refusal{http.StatusMethodNotAllowed, "wrong_method", route.path + " takes only " + route.method + ".", "Allow: " + route.method + "\r\n"}
}

func wrongKey() *refusal {
	return &refusal{http.StatusUnauthorized, "invalid_api_key", "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`.", "WWW-Authenticate: Bearer\r\n"}
}

func notReady() *refusal {
	return &refusal{http.StatusServiceUnavailable, "not_ready", "No replica is healthy, or the gateway is shutting down.", retrySoon}
}

func badRequest(message string) *refusal {
	return &refusal{status: http.StatusBadRequest, reason: "malformed_request", message: message}
}

func overloaded(reason, message string) *refusal {
	return &refusal{http.StatusTooManyRequests, reason, message, retrySoon}
}

func contained(e quarantine.Entry, now time.Duration) *refusal {
	return &refusal{status: http.StatusUnprocessableEntity, reason: "quarantined", message: fmt.Sprintf(
		"This prompt is refused for another %v, because %d replicas died or hung while they served it. An operator can clear the entry %s.",
		(e.Until - now).Round(time.Second), len(e.Replicas), e.ID)}
}

// unreadable explains why a body could not be read.
func (r *request) unreadable(err error) *refusal {
	switch {
	case errors.Is(err, http1.ErrBodyTooLarge):
		return &refusal{status: http.StatusRequestEntityTooLarge, reason: "body_too_large",
			message: fmt.Sprintf("The body is larger than the gateway's limit of %d bytes (limits.body).", r.settings.Limits.Body)}
	case errors.Is(err, http1.ErrNoMemory):
		return overloaded("body_memory_full", "The gateway holds as many request bodies as limits.body_memory allows.")
	case errors.Is(err, http1.ErrEncoding):
		return &refusal{status: http.StatusUnsupportedMediaType, reason: "unknown_encoding", message: "Content-Encoding must be one of gzip, deflate, br and zstd."}
	case errors.Is(err, http1.ErrCorrupt):
		return badRequest("The body cannot be decompressed as its Content-Encoding says.")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &refusal{status: http.StatusRequestTimeout, reason: "body_stalled", message: "The body stopped arriving for longer than timeouts.stall."}
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return &refusal{status: http.StatusBadRequest, reason: bodyIncomplete, message: "The connection closed before the body ended."}
	}
	return badRequest("The body's chunked framing is broken.")
}

// unplaced explains why a request got no replica.
func (r *request) unplaced(err error) *refusal {
	switch {
	case errors.Is(err, routing.ErrUnknownModel):
		return r.unknownModel()
	case errors.Is(err, routing.ErrQueueFull):
		return overloaded("queue_full", "Every replica is busy and the gateway's queue is full.")
	case errors.Is(err, errQueueWait):
		return overloaded("queue_timeout", "No replica had room for the request within timeouts.first_token.")
	case errors.Is(err, errShutdown):
		return &refusal{http.StatusServiceUnavailable, "shutting_down", "The gateway is shutting down.", retrySoon}
	case r.owner != "":
		return &refusal{http.StatusServiceUnavailable, "no_replica", "The replica that holds this response is not available, or does not serve this model.", retrySoon}
	case r.pin != "":
		return &refusal{http.StatusServiceUnavailable, "no_replica", fmt.Sprintf("The request is pinned to %s, and no %[1]s replica that can serve it is available.", r.pin), retrySoon}
	case r.longerThan > 0:
		return &refusal{http.StatusServiceUnavailable, "no_replica", fmt.Sprintf("The request needs a context of over %d tokens, and no replica with such a limit is available.", r.longerThan), retrySoon}
	}
	return &refusal{http.StatusServiceUnavailable, "no_replica", "No replica of the model is available: each is down or draining.", retrySoon}
}

func (r *request) unknownModel() *refusal {
	const shown = 10
	models, _ := r.gateway.dispatcher.models()
	models = r.offered(models)
	var names []string
	for _, m := range models[:min(len(models), shown)] {
		names = append(names, m.ID)
	}
	if len(models) > shown {
		names = append(names, "and more at /v1/models")
	}
	return &refusal{status: http.StatusNotFound, reason: "model_not_found",
		message: fmt.Sprintf("The model `%.200s` does not exist. The replicas serve: %s.", r.model, strings.Join(names, ", "))}
}
