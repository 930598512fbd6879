package relay

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/tenant"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	retrySoon      = "Retry-After: 1\r\n"
	bodyIncomplete = "body_incomplete"
)

// RefusalCodes lists the codes that are counted: those of requests for a model that did not fail on a replica.
func RefusalCodes() []string {
	return []string{
		"malformed_request", "invalid_api_key", "model_not_allowed", "pinned", "origin_not_allowed", "model_not_found", "response_not_found",
		bodyIncomplete, "body_stalled", "body_too_large", "unknown_encoding", "quarantined", tenant.RateLimit, tenant.Concurrency, tenant.Budget,
		"queue_full", "queue_timeout", "body_memory_full", "no_replica", "shutting_down",
	}
}

func outcomeOfRefusal(e *dialect.Refusal) timing.Outcome {
	if e.Code == bodyIncomplete {
		return timing.Cancelled
	}
	switch e.Status {
	case http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusUnprocessableEntity:
		return timing.Rejected
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		return timing.Failed
	}
	return timing.ClientError
}

// NotReady is the answer of a health check while the gateway cannot serve.
func NotReady() *dialect.Refusal {
	return unavailable("not_ready", "No replica is healthy, or the gateway is shutting down.")
}

func unknownRoute() *dialect.Refusal {
	return &dialect.Refusal{Status: http.StatusNotFound, Code: "unknown_route",
		Message: "The gateway has no such route. It serves OpenAI's API under /v1, as in POST /v1/chat/completions."}
}

func wrongMethod(route *route) *dialect.Refusal {
	return &dialect.Refusal{Status: http.StatusMethodNotAllowed, Code: "wrong_method", Header: "Allow: " + route.method + "\r\n",
		Message: route.path + " takes only " + route.method + "."}
}

// noWebSocket has the status at which Codex turns to HTTP at once. After any other it offers a WebSocket again.
func noWebSocket(route *route) *dialect.Refusal {
	return &dialect.Refusal{Status: http.StatusUpgradeRequired, Code: "websocket_unsupported",
		Message: "The gateway takes no WebSocket. Send " + route.method + " " + route.path + " over HTTP."}
}

func wrongKey(message string) *dialect.Refusal {
	return &dialect.Refusal{Status: http.StatusUnauthorized, Code: "invalid_api_key", Header: "WWW-Authenticate: Bearer\r\n",
		Message: message}
}

func wrongOrigin() *dialect.Refusal {
	return &dialect.Refusal{Status: http.StatusForbidden, Code: "origin_not_allowed", Message: "This page's origin is not among cors.origins."}
}

func badRequest(message string) *dialect.Refusal {
	return &dialect.Refusal{Status: http.StatusBadRequest, Code: "malformed_request", Message: message}
}

func overloaded(code, message string) *dialect.Refusal {
	return &dialect.Refusal{Status: http.StatusTooManyRequests, Code: code, Message: message, Header: retrySoon}
}

func unavailable(code, message string) *dialect.Refusal {
	return &dialect.Refusal{Status: http.StatusServiceUnavailable, Code: code, Message: message, Header: retrySoon}
}

// longestRetryAfter bounds an estimate, since OpenAI's and Anthropic's clients ignore a longer wait.
const longestRetryAfter = time.Minute

// retryIn puts an estimate in place of a refusal's Retry-After of one second.
func retryIn(wait time.Duration, e *dialect.Refusal) *dialect.Refusal {
	if e.Header == retrySoon && wait > time.Second {
		e.Header = fmt.Sprintf("Retry-After: %d\r\n", (min(wait, longestRetryAfter)+time.Second-1)/time.Second)
	}
	return e
}

// unreadable explains why a body of at most limit bytes could not be read.
func unreadable(err error, limit int64) *dialect.Refusal {
	switch {
	case errors.Is(err, http1.ErrBodyTooLarge):
		return &dialect.Refusal{Status: http.StatusRequestEntityTooLarge, Code: "body_too_large",
			Message: fmt.Sprintf("The body is larger than the gateway's limit of %d bytes (limits.body).", limit)}
	case errors.Is(err, http1.ErrNoMemory):
		return overloaded("body_memory_full", "The gateway holds as many request bodies as limits.body_memory allows.")
	case errors.Is(err, http1.ErrEncoding):
		return &dialect.Refusal{Status: http.StatusUnsupportedMediaType, Code: "unknown_encoding", Message: "Content-Encoding must be one of gzip, deflate, br and zstd."}
	case errors.Is(err, http1.ErrCorrupt):
		return badRequest("The body cannot be decompressed as its Content-Encoding says.")
	case errors.Is(err, os.ErrDeadlineExceeded):
		return &dialect.Refusal{Status: http.StatusRequestTimeout, Code: "body_stalled", Message: "The body stopped arriving for longer than timeouts.stall."}
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return &dialect.Refusal{Status: http.StatusBadRequest, Code: bodyIncomplete, Message: "The connection closed before the body ended."}
	}
	return badRequest("The body's chunked framing is broken.")
}
