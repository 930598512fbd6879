package dialect

import (
	"fmt"
	"net/http"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

type messages struct{ notContinued }

func (messages) Read(_ *sse.Reader, event []byte) sse.Chunk {
	s, c := openTyped(event)
	if !c.JSON {
		return c
	}
	var kind []byte
	for key := range s.Members {
		switch string(key) {
		case "type":
			kind, _ = s.String()
		case "delta":
			readBlockDelta(&s, &c)
		default:
			c.ReadMember(&s, key)
		}
	}
	if s.Finish() != nil {
		return sse.Chunk{Failed: sse.NamedError(event)}
	}
	c.Final = string(kind) == "message_stop"
	c.Failed = c.Failed || string(kind) == "error"
	return c
}

func readBlockDelta(s *jsonscan.Scanner, c *sse.Chunk) {
	for key := range s.Members {
		switch string(key) {
		case "text", "partial_json", "thinking":
			if text, _ := s.String(); len(text) > 0 {
				c.Output, c.Structured, c.Reasoning = true, true, string(key) == "thinking"
			}
		}
	}
}

func (messages) ErrorBody(r *Refusal) []byte {
	kind := "invalid_request_error"
	switch r.Status {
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
	return fmt.Appendf(nil, `{"type":"error","error":{"type":%q,"message":%s}}`, kind, jsonscan.Quote(r.Message))
}

func (d messages) ErrorEvent(r *Refusal) []byte { return typedError(d.ErrorBody(r)) }

func (messages) FrameError(payload []byte) []byte { return typedError(payload) }
