package proxy

import (
	"bytes"
	"net/http"
	"slices"
)

// judgeError says why another replica should get a request that this one answered so. It is empty if the answer stands.
func (a *attempt) judgeError(status int, message []byte) reason {
	switch {
	case status == http.StatusTooManyRequests,
		status == http.StatusServiceUnavailable && mentions(message, "busy", "backlog", "queue is full", "queue full", "queued", "overload", "too many requests", "concurren"):
		return busy
	case status >= http.StatusInternalServerError:
		return replicaError
	case status == http.StatusNotFound && mentions(message, "model") && mentions(message, "does not exist"):
		return unknownModel
	case status == http.StatusBadRequest && a.placement.Roomier && a.request.owner == "" && a.request.tooLong(message):
		return contextLimit
	}
	return ""
}

// tooLong knows every version's words. Some lower max_tokens to the room that is left, and then refuse that.
func (r *request) tooLong(message []byte) bool {
	return mentions(message, "context length", "maximum model length", "max_model_len") ||
		mentions(message, "max_tokens must be at least 1") && !r.body.BadLimit()
}

// mentions looks for any of these phrases, which are in lower case.
func mentions(message []byte, phrases ...string) bool {
	message = bytes.ToLower(message)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return bytes.Contains(message, []byte(phrase)) })
}
