package dialect

import (
	"fmt"
	"net/http"

	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// Done is the last event of a stream of choices.
const Done = "data: [DONE]\n\n"

// openAI is what OpenAI's routes have in common: events with choices, a final [DONE], and one shape of error.
type openAI struct{}

func (openAI) Read(r *sse.Reader, event []byte) sse.Chunk { return r.Read(event) }

func (openAI) ErrorBody(r *Refusal) []byte {
	kind := "invalid_request_error"
	switch {
	case r.Status == http.StatusUnauthorized:
		kind = "authentication_error"
	case r.Status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case r.Status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	return fmt.Appendf(nil, `{"error":{"message":%s,"type":%q,"param":null,"code":%q}}`, jsonscan.Quote(r.Message), kind, r.Code)
}

func (o openAI) ErrorEvent(r *Refusal) []byte { return o.FrameError(o.ErrorBody(r)) }

func (openAI) FrameError(payload []byte) []byte { return append(sse.Event(payload), Done...) }

type plain struct {
	openAI
	notContinued
}

type choices struct{ openAI }

func (choices) MayEnd(t *Transcript) bool { return t.Finishes > 0 }

func (choices) Obstacle(r *inspect.Request, t *Transcript) string {
	switch {
	case !t.Output && t.Finishes == 0:
		return "" // The answer can simply start again.
	case t.Structured && r.Sequences == 1:
		return "reasoning or a tool call"
	}
	return r.Obstacle()
}
