package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// giveUp ends a request that gets no further attempt, because of err.
func (r *request) giveUp(err error) {
	f, cause := r.failure, r.abortCause()
	switch {
	case errors.Is(cause, errLeft):
		r.outcome = timing.Cancelled
	case r.answered():
		r.last.conclude([]byte(doneEvent))
	case r.cut != nil && r.cut.ending != nil:
		r.cut.of.conclude(r.cut.ending...)
	case r.cut != nil:
		r.passOn(r.cut)
	case cause != nil:
		r.refuse(r.unplaced(cause))
	case f == nil || !r.client.Begun() && (f.reason == unreachable || f.reason == contextLimit || errors.Is(err, routing.ErrNoReplica)):
		r.refuse(r.unplaced(err))
	case (f.body != nil || f.reason == busy) && !r.client.Begun():
		r.passOn(f)
	default:
		r.refuse(r.lostWith(f, err))
	}
}

// passOn gives the client the last replica's own error, or its cut answer.
func (r *request) passOn(f *failure) {
	if r.outcome = outcomeOf(f.status); f.reason == busy {
		r.outcome = timing.Rejected
		if head := &f.of.head; !bytes.Contains(head.Lines, []byte("Retry-After:")) {
			head.Lines = append(head.Lines, retrySoon...)
		}
	}
	if f.status == http.StatusOK && f.reason != contextLimit {
		r.outcome = timing.Failed // the engine aborted it, or the body is an error
	}
	if f.of.streaming {
		r.leaveTenant()
		_ = r.client.Stream(f.of.head, r.route.lastEvent(f.body), true)
		return
	}
	r.usage = sse.Parse(f.body).Usage
	_ = r.reply(f.of.head, f.body)
}

// lostWith explains a failure that could not be made good. It names no address, as a network error would.
func (r *request) lostWith(f *failure, obstacle error) *refusal {
	status, what := http.StatusBadGateway, f.Error()
	switch message := sse.Parse(f.body).Message; {
	case message != nil:
		what = "it answered: " + string(jsonscan.AppendUnescaped(nil, message))
	case f.reason == timedOut:
		status = http.StatusGatewayTimeout
	case f.reason == broken || f.reason == unreachable:
		what = "its connection or its stream broke off"
	}
	message := fmt.Sprintf("Replica %s failed (%s).", f.of.replica.id, what)
	if !errors.Is(obstacle, f) {
		message += fmt.Sprintf(" No other could take over: %v.", obstacle)
	}
	return &refusal{status: status, reason: string(f.reason), message: message}
}
