package relay

import (
	"bytes"
	"net/http"
	"slices"

	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// judge says whether a replica's answer to a job stands, or another replica may do better.
type judge struct {
	job   *job
	lease *dispatch.Lease
}

// reply returns the reason to try another replica after a whole reply. It is empty if the reply stands.
func (j judge) reply(status int, c *sse.Chunk) reason {
	switch {
	case status != http.StatusOK:
		return j.status(status, c.Message)
	case j.mayBeCut(c) && j.wasCut(c.Usage):
		return contextLimit
	case c.Failed && !j.job.route.light:
		return replicaError
	}
	return ""
}

// status returns the reason to try another replica after an error. It is empty if the error is the request's own.
func (j judge) status(status int, message []byte) reason {
	switch {
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable && j.atQueueCap(message):
		return busy
	case status == http.StatusNotImplemented:
		return "" // vLLM answers so when it lacks a feature that the request asks for.
	case status >= http.StatusInternalServerError:
		return replicaError
	case status == http.StatusNotFound && j.job.responseID == "" && mentions(message, "model"):
		return unknownModel
	case refusesInput(status) && j.canMoveUp() && j.tooLong(message):
		return contextLimit
	}
	return ""
}

func refusesInput(status int) bool {
	return status == http.StatusBadRequest || status == http.StatusRequestEntityTooLarge || status == http.StatusUnprocessableEntity
}

// errorEvent is status for an error in a stream, and also returns the status that the error stands for.
// Older vLLM gives code 400 to whatever ends a stream, even its engine's death. A request that has had output was valid.
func (j judge) errorEvent(c *sse.Chunk, hadOutput bool) (reason, int) {
	if c.Code < http.StatusBadRequest {
		return replicaError, http.StatusInternalServerError
	}
	why := j.status(c.Code, c.Message)
	if why == "" && (hadOutput || len(c.Message) == 0 || mentions(c.Message, "enginecore", "engine loop", "background loop")) {
		return replicaError, http.StatusInternalServerError
	}
	return why, c.Code
}

// canMoveUp reports whether the job could go to a replica with a larger context limit.
func (j judge) canMoveUp() bool { return j.lease.Placement.Roomier && j.job.owner == "" }

// atQueueCap reports whether a 503 means that the engine is full. That is so if it is working; else only its words can tell.
func (j judge) atQueueCap(message []byte) bool {
	return j.lease.Condition().Working ||
		mentions(message, "busy", "backlog", "queue is full", "queue full", "queued", "overload", "too many requests", "concurren", "paused")
}

// tooLong reports whether a refusal may be due to the request's length. No token is shorter than a byte, so the size decides, whatever the
// engine says. The words are for what the size cannot show, such as a template's own tokens. Some versions of vLLM lower
// max_tokens to the room that is left, and then refuse that value.
func (j judge) tooLong(message []byte) bool {
	b := &j.job.body
	return b.Media > 0 || b.Bytes+b.Tokens+b.MaxTokens >= j.lease.Placement.MaxLen || namesContextLimit(message) ||
		mentions(message, "max_tokens must be at least 1") && !b.BadLimit()
}

func namesContextLimit(message []byte) bool {
	return mentions(message, "context length", "maximum model length", "max_model_len")
}

// mayBeCut reports whether c ends an answer that a replica with a larger context limit might have gone on with.
func (j judge) mayBeCut(c *sse.Chunk) bool {
	return string(c.Finish) == "length" && j.canMoveUp() && j.job.body.Sequences == 1
}

// wasCut reports whether the replica's limit is what ended such an answer. Newer vLLM gives no sign of it but the usage.
func (j judge) wasCut(u timing.Usage) bool {
	asked := j.job.body.MaxTokens
	return u.PromptTokens+u.OutputTokens >= j.lease.Placement.MaxLen && (asked == 0 || u.OutputTokens < asked)
}

// aborted reports whether c ends an answer that the engine has given up.
func (j judge) aborted(c *sse.Chunk) bool { return c.Aborted() && !j.job.detached() }

// mentions looks for any of these phrases, which must be in lower case.
func mentions(message []byte, phrases ...string) bool {
	message = bytes.ToLower(message)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return bytes.Contains(message, []byte(phrase)) })
}
