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
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/resume"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// reason says why an attempt did not settle its request. It is also a metric's label.
type reason string

const (
	// The replica did no work, or none that was wrong. Another is tried freely.
	unreachable  reason = "unreachable"
	busy         reason = "busy"
	unknownModel reason = "unknown_model"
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

const (
	budgetPoll = 50 * time.Millisecond
	budgetWait = 5 * time.Second
)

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

// fault is a failure that counts against its replica if another then answers.
type fault struct {
	replica *replica
	at      time.Duration
}

// failover is what a request keeps from one attempt to the next.
type failover struct {
	history    []attemptRecord
	failure    *failure // the latest
	cut        *failure // an answer that ended at a context limit, which stands if no replica adds to it
	failures   int      // that count against failover.attempts
	faults     []fault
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

// judgeError says why another replica should get a request that this one answered so. It is empty if the answer stands.
func (a *attempt) judgeError(status int, message []byte) reason {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return bytes.Contains(message, []byte(phrase)) })
	}
	switch {
	case status == http.StatusTooManyRequests, status == http.StatusServiceUnavailable && says("currently busy", "backlog limit"):
		return busy
	case status >= http.StatusInternalServerError:
		return replicaError
	case status == http.StatusNotFound && says("model") && says("does not exist"):
		return unknownModel
	case status == http.StatusBadRequest && a.placement.Roomier && a.request.owner == "" && says("context length", "maximum model length", "max_model_len"):
		return contextLimit
	}
	return ""
}

// refusedWith is the failure of a replica that gave this reply. Without a reason, it has refused to continue a stream.
func (a *attempt) refusedWith(why reason, status int, body []byte) *failure {
	return &failure{reason: cmp.Or(why, notResumable), status: status, body: bytes.Clone(body)}
}

// exhausted reports whether routing has fallen back on a replica that has had its chances with this request.
func (r *request) exhausted(p *replica) bool {
	chances := 2 // a lone replica may have had a passing fault
	for _, past := range r.history {
		if past.Replica != p.id {
			continue
		}
		if chances--; past.Failure == busy || past.Failure == unknownModel {
			return true
		}
	}
	return chances <= 0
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
	if r.faults = slices.DeleteFunc(r.faults, func(f fault) bool { return f.replica == a.replica }); len(r.faults) > 0 {
		r.gateway.dispatcher.blame(r.faults)
		r.faults = nil
	}
}

func (r *request) settleRetry(succeeded bool) {
	if r.onBudget {
		r.onBudget = false
		r.gateway.dispatcher.settleRetry(succeeded)
	}
}

// recoverFrom reports whether another attempt is to follow a's failure. If not, it ends the request.
func (r *request) recoverFrom(a *attempt, f *failure) (again bool) {
	r.settleRetry(false)
	r.failure, r.avoid, r.history[len(r.history)-1].Failure = f, append(r.avoid, a.replica), f.reason
	if f.of = a; f.ending != nil || f.status == http.StatusOK {
		r.cut = f
	}
	err := r.clearRetry(a, f)
	if err == nil && r.transcript.Finishes >= r.body.Sequences && (r.hideUsage || r.transcript.Usage) {
		err = errEnough
	}
	if err != nil {
		r.giveUp(err)
	}
	return err == nil
}

// clearRetry learns what it can from a failure, and returns what stands in the way of another attempt.
func (r *request) clearRetry(a *attempt, f *failure) error {
	g, died := r.gateway, false
	switch f.reason {
	case notResumable, abandoned:
		return f
	case contextLimit:
		r.longerThan = a.placement.MaxLen
	case unknownModel:
		a.replica.link.Load().watcher.Refresh()
	case busy:
	case unreachable:
		r.faults = append(r.faults, fault{a.replica, g.now()})
		g.background.Go(func() { g.probe(a.replica) })
	case broken, replicaError, timedOut, lost:
		r.failures++
		if died = r.investigate(a, f); !died {
			r.faults = append(r.faults, fault{a.replica, g.now()})
		}
		g.options.Logger.Warn("attempt failed", "request", r.id, "replica", a.replica.id, "reason", f.reason, "error", f.Error())
	}
	switch counts := f.reason == broken || f.reason == replicaError || f.reason == timedOut; {
	case r.client.Begun() && r.obstacle() != "":
		return errors.New(r.obstacle())
	case r.failures >= r.settings.Failover.Attempts:
		return errors.New("failover.attempts is used up")
	case counts && !died && !r.payForRetry():
		return errors.New("the retry budget is used up")
	}
	return r.abortCause()
}

// payForRetry takes a retry from the budget, and waits a little while others may yet be paid back.
func (r *request) payForRetry() bool {
	for range budgetWait / budgetPoll {
		allowed, hopeful := r.gateway.dispatcher.takeRetry()
		if r.onBudget = allowed; allowed || !hopeful || r.await(nil, budgetPoll) != nil {
			break
		}
	}
	return r.onBudget
}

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

// giveUp ends a request that gets no further attempt, because of err.
func (r *request) giveUp(err error) {
	f, cause := r.failure, r.abortCause()
	switch {
	case errors.Is(cause, errLeft):
		r.outcome = timing.Cancelled
	case r.transcript.Finishes > 0 && r.transcript.Finishes >= r.body.Sequences:
		r.last.conclude([]byte(doneEvent)) // the answer is whole; at most its usage is missing
	case r.cut != nil && r.cut.ending != nil:
		r.cut.of.conclude(r.cut.ending...)
	case r.cut != nil:
		r.passOn(r.cut)
	case cause != nil:
		r.refuse(r.unplaced(cause))
	case f == nil || !r.client.Begun() && (f.reason == unreachable || errors.Is(err, routing.ErrNoReplica)):
		r.refuse(r.unplaced(err))
	case f.body != nil && !r.client.Begun():
		r.passOn(f)
	default:
		r.refuse(r.lostWith(f, err))
	}
}

// passOn gives the client the last replica's own error, or its cut answer.
func (r *request) passOn(f *failure) {
	if r.outcome = outcomeOf(f.status); f.reason == busy {
		r.outcome = timing.Rejected
	}
	if f.of.streaming {
		_ = r.client.Stream(f.of.head, r.route.lastEvent(f.body), true)
		return
	}
	r.usage = sse.Parse(f.body).Usage
	_ = r.client.Reply(f.of.head, f.body)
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
