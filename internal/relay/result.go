package relay

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

var errDeadAlready = fmt.Errorf("%w: it died before the request was sent", http1.ErrUnreachable)

// reason says why an attempt did not settle its request. It is also a metric's label.
type reason string

const (
	// The replica did no work, or none that was wrong. Another is tried freely.
	unreachable  reason = "unreachable"
	busy         reason = "busy"
	unknownModel reason = "model_not_found"
	contextLimit reason = "context_limit"

	// A leg of a split request gave nothing. A plain attempt follows freely.
	prefillFailed  reason = "prefill_failed"
	transferFailed reason = "transfer_failed"

	// These are the replica's faults. They count against failover.attempts.
	broken       reason = "broken"
	replicaError reason = "replica_error"
	timedOut     reason = "timeout"
	lost         reason = "replica_lost"

	// No attempt follows these.
	notResumable reason = "not_resumable"
	abandoned    reason = "abandoned" // The client left, or the gateway is shutting down.
)

func (why reason) isFault() bool {
	return why == broken || why == replicaError || why == timedOut || why == lost
}

// RetryReasons lists the reasons for which an attempt can follow another.
func RetryReasons() (all []string) {
	for _, why := range []reason{unreachable, busy, unknownModel, contextLimit, prefillFailed, transferFailed, broken, replicaError, timedOut, lost} {
		all = append(all, string(why))
	}
	return all
}

// result is how one attempt ended.
type result struct {
	lease   *dispatch.Lease
	failure *failure // nil if the attempt settled the request

	head     http1.Head // for the client, if the replica's head came
	streamed bool
	whole    []byte // a reply that settled the request, and has yet to be sent

	sent    time.Duration // zero if the request was never sent
	record  timing.Record // of this attempt alone, timed from sent
	salted  bool
	resumed bool
	added   bool // The client has been sent output of this attempt.
	costly  bool // The replica is at fault and has not died, so a retry must be paid from the retry budget.
	died    bool // The replica has died since the attempt began, so what it did says nothing of the process that follows.

	leg     leg  // empty unless the request was split
	excused bool // Its failure may be another replica's fault.

	containment quarantine.Action
	held        time.Duration // by containment, before the attempt
}

func (r *result) reason() reason {
	if r.failure == nil {
		return ""
	}
	return r.failure.reason
}

// failure is why an attempt failed, with what the client can be given if no other follows.
type failure struct {
	reason reason
	err    error // nil if the replica answered

	status int      // of the replica's own error, or of its cut answer
	body   []byte   // that error or answer
	ending [][]byte // the last events of a stream that was cut at a context limit
}

func (f *failure) Error() string {
	if f.err != nil {
		return f.err.Error()
	}
	return fmt.Sprintf("the replica answered with status %d", f.status)
}

// isCut reports whether the attempt gave an answer that stands unless another replica adds to it.
func (f *failure) isCut() bool {
	return f.ending != nil || f.status == http.StatusOK && f.reason == contextLimit
}

// mayBeRequestsOwn reports whether only the request's size suggests that a refusal was about the context limit.
func (f *failure) mayBeRequestsOwn() bool {
	return f != nil && f.reason == contextLimit && f.body != nil && !namesContextLimit(f.body)
}

// isAbort reports whether the engine gave the request up without an error, as it does when it is told to stop.
func (f *failure) isAbort() bool { return errors.Is(f.err, errAborted) }

func failureOf(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	why := broken
	switch {
	case errors.Is(err, errLeft), errors.Is(err, dispatch.ErrShutdown):
		why = abandoned
	case errors.Is(err, http1.ErrUnreachable):
		why = unreachable
	case errors.Is(err, dispatch.ErrFirstToken), errors.Is(err, dispatch.ErrStall):
		why = timedOut
	case errors.Is(err, dispatch.ErrLost):
		why = lost
	}
	return &failure{reason: why, err: err}
}

// answeredWith is the failure of a replica that gave this reply. With no reason given, it has refused to continue a stream.
func answeredWith(why reason, status int, body []byte) *failure {
	return &failure{reason: cmp.Or(why, notResumable), status: status, body: bytes.Clone(body)}
}

func outcomeOfStatus(status int) timing.Outcome {
	switch {
	case status < http.StatusMultipleChoices:
		return timing.OK
	case status == http.StatusTooManyRequests:
		return timing.Rejected
	case status >= http.StatusBadRequest && status < http.StatusInternalServerError:
		return timing.ClientError
	}
	return timing.Failed
}
