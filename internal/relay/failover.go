package relay

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/containment"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// busyPause is the wait before a stream that has begun asks a replica at its queue cap again.
const busyPause = 250 * time.Millisecond

// failover makes the attempts at one job, and does what decide says after each.
type failover struct {
	relay  *Relay
	job    *job
	answer *answer
	trace  *requestTrace

	attempt attempt           // the one under way
	check   containment.Check // of that attempt
	whole   buffers.Buffer    // its reply, if that is not streamed
	paid    bool              // It was paid from the retry budget, and has yet to be settled there.

	unsplit bool // The job was placed on two replicas, and then found unfit for that.
	history []result
	queued  time.Duration
}

// run ends the answer in one way or another.
func (f *failover) run(ctx context.Context) {
	f.whole = f.relay.Memory.New()
	defer f.whole.Release()
	f.relay.retries.earn(f.job.settings.Failover.RetryBudget)
	next := step{action: retry}
	for next.retries() {
		blocked := f.wait(ctx, next)
		if blocked == nil {
			blocked = f.try(ctx)
		}
		if errors.Is(blocked, errNotSplit) {
			f.unsplit = true
			blocked = f.try(ctx)
		}
		f.settleRetry(false)
		next = f.nextStep(ctx, blocked)
	}
	ending{f.relay, f.job, f.answer, f.history}.carryOut(next)
}

func (f *failover) nextStep(ctx context.Context, blocked error) step {
	j, t := f.job, &f.answer.transcript
	s := situation{
		history: f.history, blocked: blocked, left: ctx.Err() != nil, begun: f.answer.begun,
		answered: t.Finishes >= j.body.Sequences, maxFaults: j.settings.Failover.Attempts,
		usageOwed: j.route.dialect == dialect.Choices && !f.answer.hideUsage && !t.Usage,
	}
	if blocked == nil && f.history[len(f.history)-1].failure != nil {
		s.immovable = f.immovable()
	}
	return decide(s)
}

// immovable returns why a stream that has begun could not go on from another replica, or nil.
func (f *failover) immovable() error {
	j, t := f.job, &f.answer.transcript
	if t.Output && !j.settings.Failover.Resume {
		return errors.New("failover.resume is off")
	}
	if what := f.answer.obstacle(); what != "" {
		return errors.New("resuming does not cover " + what)
	}
	return nil
}

// hasAttemptLeft reports whether another attempt could follow a fault in the one under way.
func (f *failover) hasAttemptLeft() bool {
	return countFaults(f.history)+1 < f.job.settings.Failover.Attempts
}

// wait does what must come before a retry, and returns an error if the retry cannot be made.
func (f *failover) wait(ctx context.Context, next step) (err error) {
	switch next.action {
	case retryPaused:
		err = clock.Sleep(ctx, busyPause)
	case retryPaid:
		f.paid, err = f.relay.retries.pay(ctx, f.relay.Clock, next.of.lease, f.job.settings.Timeouts.FirstToken)
	}
	return err
}

func (f *failover) settleRetry(succeeded bool) {
	if f.paid {
		f.paid = false
		f.relay.retries.settle(succeeded)
	}
}

// try makes one attempt and adds its result to the history. It returns an error if none could be made.
func (f *failover) try(ctx context.Context) error {
	if err := f.check.Screen(ctx, f.relay.Guard, f.job.id, f.job.prompt); err != nil {
		return err
	}
	defer f.check.End()
	lease, err := f.acquire(ctx)
	if err != nil {
		return err
	}
	if prefiller := lease.TakePrefill(ctx); prefiller != nil {
		return twoLegs{f, prefiller, lease}.run(ctx)
	}
	if err := f.check.Start(ctx, lease, f.job.body.Stream); err != nil {
		lease.Close()
		return err
	}
	if len(f.history) > 0 {
		f.relay.Metrics.Retry(string(f.history[len(f.history)-1].reason()))
	}
	var r result
	f.runAttempt(ctx, lease, &r)
	f.conclude(&r)
	return nil
}

// conclude learns from an attempt's result, and adds it to the history.
func (f *failover) conclude(r *result) {
	r.containment, r.held = f.check.Action, f.check.Held
	if r.failure != nil {
		f.learnFrom(r)
	} else if r.record.Outcome == timing.OK {
		f.settleRetry(true)
		if r.sent != 0 {
			f.check.NoteAnswer()
		}
	}
	f.history = append(f.history, *r)
}

// acquire returns a lease on a replica that has a chance left. Routing falls back on any avoided replica if there is no other,
// so if it picks one that has had its chances, it is asked again with only those avoided.
func (f *failover) acquire(ctx context.Context) (*dispatch.Lease, error) {
	need := f.need()
	for i := range f.history {
		r := &f.history[i]
		r.died = r.lease.Condition().Died && r.reason() != timedOut      // One that hangs is the same process still.
		if !r.died && r.failure != nil && r.reason() != transferFailed { // A replica that has come back is as good as any.
			need.Failed = append(need.Failed, r.lease.Replica)
		}
	}
	hasChance := func(p *dispatch.Replica) bool { return !exhausted(f.history, p, f.answer.begun) }
	for {
		lease, waited, err := f.relay.Dispatcher.Acquire(ctx, &need)
		f.queued += waited
		f.trace.noteQueue(waited)
		if err != nil || hasChance(lease.Replica) {
			return lease, err
		}
		lease.Close()
		if !need.Suspect && !slices.ContainsFunc(need.Failed, hasChance) {
			return nil, errAllTried
		}
		need.Suspect, need.Failed = false, slices.DeleteFunc(need.Failed, hasChance)
	}
}

// need describes the job to the dispatcher, as it stands after the attempts so far.
func (f *failover) need() dispatch.Need {
	n, a := f.job.need(), f.answer
	n.Arrival, n.Retry, n.LongerThan = a.arrival, len(f.history) > 0, tooSmallLimit(f.history)
	n.Bytes += a.transcript.Size()
	n.Suspect = f.check.Action == quarantine.Trial
	n.Splittable = f.relay.Dispatcher.HasConnectors() && !n.Retry && !f.unsplit && f.check.Action == quarantine.Allow && f.job.body.Splittable()
	if f.check.Salted() {
		n.Blocks = nil
	}
	if a.transcript.Output {
		n.Prefer = a.source.Placement.Precision // The two precisions do not write the same text.
		n.OtherModels = nil                     // Nor do two models.
		if model := a.source.Fallback; model != "" {
			n.Model, n.Fallback = model, model
		}
		n.MaxTokens = max(n.MaxTokens-a.timer.Events(), min(n.MaxTokens, 1))
	}
	return n
}

// runAttempt fills in r. It closes the lease before it returns, so that a client that is slow to take a whole reply holds no replica.
func (f *failover) runAttempt(ctx context.Context, lease *dispatch.Lease, r *result, edits ...inspect.Edit) {
	defer lease.Close()
	f.prepareAttempt(lease, edits)
	defer f.trace.endAttempt(r)
	if f.check.ReplicaIsDead(lease) {
		r.lease, r.failure, r.salted = lease, failureOf(errDeadAlready), f.check.Salted()
		return
	}
	f.attempt.run(r)
	if lease.Placement.Split != nil {
		r.leg = decodeLeg
	}
	if r.failure != nil && ctx.Err() != nil {
		r.failure = failureOf(context.Cause(ctx))
	}
}

func (f *failover) prepareAttempt(lease *dispatch.Lease, edits []inspect.Edit) {
	f.answer.source = lease
	f.trace.startAttempt(len(f.history)+1, lease, f.job.settings.Routing.Policy, f.check.Salted())
	lease.SetMovable(f.hasAttemptLeft() || lease.Placement.Split != nil)
	f.whole.Release()
	f.attempt = attempt{
		job: f.job, answer: f.answer, lease: lease, whole: &f.whole, edits: edits,
		salted: f.check.Salted(), traceLines: f.trace.headerLines(), onOutput: f.noteOutput,
	}
}

func (f *failover) noteOutput(at time.Duration) {
	f.trace.noteFirstToken(at)
	f.check.NoteOutput()
	f.attempt.lease.SetMovable(f.hasAttemptLeft()) // The stream revokes this if its output cannot be continued.
	f.settleRetry(true)
}

// learnFrom tells the dispatcher and containment what a failed attempt shows of its replica.
func (f *failover) learnFrom(r *result) {
	lease, why := r.lease, r.reason()
	switch {
	case why == unknownModel:
		lease.Replica.RefreshModels()
	case why == busy && r.failure.status == http.StatusServiceUnavailable:
		lease.Replica.ProbeBriefly() // An ingress answers so while its replica restarts, which is then waited out.
	case why == unreachable:
		lease.Blame(r.failure.err)
		lease.Replica.ProbeAfterRefusal()
	case why.isFault():
		f.settleRetry(false)
		f.relay.Logger.Warn("attempt failed", "request", f.job.id, "replica", lease.Replica.ID, "reason", why, "after", r.record.Duration, "error", r.failure.Error())
		r.costly = !f.check.CheckIfDied(lease, &containment.Failure{
			Stream: f.job.body.Stream && r.leg != prefillLeg, Sent: r.sent != 0, Record: r.record,
			Broken: why == broken, Errored: why == replicaError, Aborted: r.failure.isAbort(),
		})
		r.costly = r.costly && !r.excused
		if r.costly && why == replicaError {
			lease.BlameForAnswer()
		} else if r.costly {
			lease.Blame(r.failure.err)
		}
	}
}

// attempts returns the history as it is recorded.
func (f *failover) attempts() []record.Attempt {
	all := make([]record.Attempt, len(f.history))
	for i := range f.history {
		r := &f.history[i]
		all[i] = record.Attempt{
			Replica: r.lease.Replica.ID, Pool: r.lease.Placement.Pool, Failure: string(r.reason()), Resumed: r.resumed, Salted: r.salted,
			Containment: string(r.containment), Held: r.held, Leg: string(r.leg),
			URL: r.lease.Replica.URL(), Fault: r.reason().isFault() || r.reason() == unreachable,
		}
		if r.failure != nil {
			all[i].Error = r.failure.Error()
		}
	}
	return all
}
