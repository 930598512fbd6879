package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/resume"
)

// reason says why an attempt did not settle its request. It is also a metric's label.
type reason string

const (
	// The replica did no work, or none that was wrong. Another is tried freely.
	unreachable  reason = "unreachable"
	busy         reason = "busy"
	unknownModel reason = "model_not_found"
	contextLimit reason = "context_limit"

	// These count against failover.attempts, and unless the replica is dead against the retry budget.
	broken       reason = "broken"
	replicaError reason = "replica_error"
	timedOut     reason = "timeout"
	lost         reason = "replica_lost"

	// No attempt follows these.
	notResumable reason = "not_resumable"
	abandoned    reason = "abandoned"
)

func retryReasons() (all []string) {
	for _, why := range []reason{unreachable, busy, unknownModel, contextLimit, broken, replicaError, timedOut, lost} {
		all = append(all, string(why))
	}
	return all
}

// A stream that has begun cannot be refused, so it asks a replica at its queue cap again.
const busyPause, busyTries = 250 * time.Millisecond, 40

var errAllTried = errors.New("every replica that could serve it has been tried")

// failure is a failed attempt, with what the client gets if no other follows.
type failure struct {
	reason reason
	err    error
	of     *attempt

	status int      // of the replica's own error or cut answer,
	body   []byte   // which this holds
	ending [][]byte // the last events of a cut stream
}

func (f *failure) Error() string {
	if f.err != nil {
		return f.err.Error()
	}
	return fmt.Sprintf("the replica answered with status %d", f.status)
}

// failover is what a request keeps from one attempt to the next.
type failover struct {
	history    []attemptRecord
	failure    *failure   // the latest
	cut        *failure   // an answer that ended at a context limit, which stands if no replica adds to it
	failures   int        // that count against failover.attempts
	avoid      []*replica // where it has failed
	longerThan int
	onBudget   bool // the attempt under way was paid from the retry budget
}

func (a *attempt) failureOf(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	why := broken
	switch {
	case a.request.abortCause() != nil:
		why = abandoned
	case errors.Is(err, http1.ErrUnreachable):
		why = unreachable
	case errors.Is(err, errFirstToken), errors.Is(err, errStall):
		why = timedOut
	case errors.Is(err, errLost):
		why = lost
	}
	return &failure{reason: why, err: err}
}

// refusedWith is the failure of a replica that gave this reply. Without a reason, it has refused to continue a stream.
func (a *attempt) refusedWith(why reason, status int, body []byte) *failure {
	return &failure{reason: cmp.Or(why, notResumable), status: status, body: bytes.Clone(body)}
}

// exhausted reports whether routing has fallen back on a replica that has had its chances with this request.
func (r *request) exhausted(p *replica) bool {
	tries, limit := 0, 2 // a lone replica may have had a passing fault
	for _, past := range r.history {
		if past.Replica != p.id {
			continue
		}
		if tries++; past.Failure == busy && r.client.Begun() {
			limit = busyTries
		} else if past.Failure == busy || past.Failure == unknownModel {
			limit = 1
		}
	}
	return tries >= limit
}

// forgive stops avoiding the replicas that have a chance left, and reports whether there were any.
func (r *request) forgive() bool {
	before := len(r.avoid)
	r.avoid = slices.DeleteFunc(r.avoid, func(p *replica) bool { return !r.exhausted(p) })
	return len(r.avoid) < before
}

// begin notes that a has its replica.
func (r *request) begin(a *attempt) {
	if r.last != nil {
		r.gateway.metrics.Retry(string(r.failure.reason))
	}
	r.last = a
	r.history = append(r.history, attemptRecord{Replica: a.placement.Replica, Pool: a.placement.Pool, Salted: a.salted})
}

// succeeded notes that a's replica has given output, or the whole answer.
func (a *attempt) succeeded(whole bool) {
	r := a.request
	r.cut = nil
	a.exonerate(whole)
	r.settleRetry(true)
}

// recoverFrom reports whether another attempt is to follow a's failure. If not, it ends the request.
func (r *request) recoverFrom(a *attempt, f *failure) (again bool) {
	r.settleRetry(false)
	r.failure, r.avoid, r.history[len(r.history)-1].Failure = f, append(r.avoid, a.replica), f.reason
	if f.of = a; f.ending != nil || f.status == http.StatusOK && f.reason == contextLimit {
		r.cut = f
	}
	err := r.clearRetry(a, f)
	if err != nil {
		r.giveUp(err)
	}
	return err == nil
}

// clearRetry learns what it can from a failure, and returns what stands in the way of another attempt.
func (r *request) clearRetry(a *attempt, f *failure) error {
	g, costly := r.gateway, false
	switch f.reason {
	case notResumable, abandoned:
		return f
	case contextLimit:
		r.longerThan = a.placement.MaxLen
	case unknownModel:
		a.replica.link.Load().watcher.Refresh()
	case busy:
		if r.client.Begun() {
			_ = r.await(nil, busyPause)
		}
	case unreachable:
		g.dispatcher.blame(a, f)
		g.background.Go(func() { g.probe(a.replica) })
	case broken, replicaError, timedOut, lost:
		r.failures++
		g.options.Logger.Warn("attempt failed", "request", r.id, "replica", a.replica.id, "reason", f.reason, "error", f.Error())
		if costly = !r.investigate(a, f); costly {
			g.dispatcher.blame(a, f)
		}
	}
	switch {
	case r.answered() && (r.hideUsage || r.transcript.Usage):
		return errEnough
	case r.client.Begun() && r.obstacle() != "":
		return errors.New(r.obstacle())
	case r.failures >= r.settings.Failover.Attempts:
		return errors.New("failover.attempts is used up")
	case costly && !r.payForRetry(a.replica):
		return errors.New("the retry budget is used up")
	}
	return r.abortCause()
}

// answered reports whether the client has had the end of every choice. At most its usage is missing then.
func (r *request) answered() bool { return r.transcript.Finishes >= r.body.Sequences }

// obstacle says why the stream cannot go on from another replica, or is empty if it can.
func (r *request) obstacle() string {
	if r.transcript.Output && !r.settings.Failover.Resume {
		return "failover.resume is off"
	}
	if what := resume.Obstacle(&r.body, &r.transcript); what != "" {
		return "resuming does not cover " + what
	}
	return ""
}

// resumable reports whether the stream could go on elsewhere even after more text.
func (r *request) resumable() bool {
	return r.settings.Failover.Resume && !r.transcript.Structured && r.body.Obstacle() == ""
}
