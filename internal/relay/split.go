package relay

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// freeTimeout bounds the call that has a prefiller free a prompt.
const freeTimeout = 5 * time.Second

var (
	errStaleTicket = errors.New("the prefiller was out of touch for so long that it may have reused the prompt's blocks")
	errNotSplit    = errors.New("the prompt has come under suspicion, and must run whole")
	errRefused     = errors.New("the replica refused its leg of the request")
)

// leg is one of the two attempts of a split request.
type leg string

const prefillLeg, decodeLeg leg = "prefill", "decode"

// twoLegs makes the two attempts of a request whose prompt one replica computes for another. Only a request's first try
// is split. If either leg fails before any output, a plain attempt follows, which no limit on retries counts.
type twoLegs struct {
	failover  *failover
	prefiller *dispatch.Prefill
	decoder   *dispatch.Lease
}

// run adds the legs' results to the history, and closes both leases. It returns an error if a leg may not start.
func (s twoLegs) run(ctx context.Context) error {
	f := s.failover
	err := f.check.Start(ctx, s.prefiller.Lease, false)
	if err == nil && f.check.Action != quarantine.Allow {
		err = errNotSplit
	}
	if err != nil {
		s.prefiller.Close()
		s.decoder.Close()
		return err
	}
	first, ticket := s.prefill(ctx)
	if first.failure != nil {
		s.decoder.Close()
		f.conclude(&first)
		s.notePrefillFailure(&f.history[len(f.history)-1])
		return nil
	}
	f.history = append(f.history, first)
	if err := cmp.Or(context.Cause(ctx), f.check.Start(ctx, s.decoder, f.job.body.Stream)); err != nil {
		s.decoder.Close()
		s.free(ticket)
		return err
	}
	s.decode(ctx, ticket, first.record.Usage)
	return nil
}

// prefill has the prompt computed, and returns the ticket with which the decoder can fetch it.
func (s twoLegs) prefill(ctx context.Context) (r result, ticket []byte) {
	f, lease := s.failover, s.prefiller.Lease
	defer lease.Close()
	f.answer.source = s.decoder
	f.trace.startAttempt(len(f.history)+1, lease, f.job.settings.Routing.Policy, false)
	defer f.trace.endAttempt(&r)

	r = result{lease: lease, leg: prefillLeg, sent: f.relay.Clock.Now()}
	lease.SetMovable(true)
	timer, outcome := timing.Start(r.sent), timing.OK
	ticket, usage, err := s.askForTicket(ctx)
	if err != nil {
		r.failure, outcome = failureOf(cmp.Or(context.Cause(ctx), err)), timing.Failed
	}
	r.record = timer.Finish(f.relay.Clock.Now(), outcome, usage)
	lease.Release(r.record)
	return r, ticket
}

func (s twoLegs) askForTicket(ctx context.Context) (ticket []byte, usage timing.Usage, err error) {
	j, lease := s.failover.job, s.prefiller.Lease
	transfer, err := newTransfer(ctx, s.prefiller)
	if err != nil {
		return nil, usage, &failure{reason: prefillFailed, err: err}
	}
	edits := j.body.PrefillOnly(transfer.offer())
	reply, err := j.fetch(lease, call{method: post, path: j.target, traceLines: s.failover.trace.headerLines(), edits: edits})
	if err != nil {
		return nil, usage, err
	}
	if reply.status >= http.StatusInternalServerError {
		return nil, usage, answeredWith(judge{j, lease}.status(reply.status, reply.body), reply.status, reply.body)
	}
	if reply.status != http.StatusOK {
		return nil, usage, &failure{reason: prefillFailed, err: errRefused} // A plain attempt finds out whose fault that is.
	}
	if ticket, err = transfer.ticket(reply.body); err == nil && !s.prefiller.StayedInTouch() {
		err = errStaleTicket
	}
	if err != nil {
		return nil, usage, &failure{reason: prefillFailed, err: err}
	}
	return ticket, sse.Parse(reply.body).Usage, nil
}

// notePrefillFailure follows what has been learned of the prefiller, and makes the next attempt a free one.
func (s twoLegs) notePrefillFailure(r *result) {
	if r.reason() == abandoned {
		return
	}
	rl, cause := s.failover.relay, r.failure.err
	if r.reason() == prefillFailed && !errors.Is(cause, errRefused) {
		rl.Logger.Warn("a prefill gave no ticket", "request", s.failover.job.id, "replica", r.lease.Replica.ID, "error", cause)
		rl.Dispatcher.NoteTransfer(false, r.lease.Replica)
	}
	r.failure, r.costly = &failure{reason: prefillFailed, err: r.failure}, false
	rl.Metrics.Split(metrics.PrefillFailed)
}

// decode sends the ticket, once.
func (s twoLegs) decode(ctx context.Context, ticket []byte, prefilled timing.Usage) {
	f := s.failover
	var r result
	f.runAttempt(ctx, s.decoder, &r, inspect.Transfer(ticket))
	r.whole = inspect.WithoutTransfer(r.whole)
	refused := r.reason() == transferFailed || r.head.Status >= http.StatusBadRequest && r.head.Status < http.StatusInternalServerError
	if refused { // Its error may quote the ticket.
		r.failure, r.whole = &failure{reason: transferFailed, err: errRefused}, nil
	}
	if r.failure != nil && r.record.Events == 0 && r.reason() != contextLimit {
		s.noteDecodeFailure(r, ticket, refused)
		return
	}
	if usage := &f.answer.usage; usage.Exact { // An older decoder claims the whole prompt.
		usage.CachedTokens, usage.CachedKnown = prefilled.CachedTokens, prefilled.CachedKnown
	}
	f.conclude(&r)
	f.relay.Dispatcher.NoteTransfer(true, s.prefiller.Replica, s.decoder.Replica)
	f.relay.Metrics.Split(metrics.Transferred)
}

// noteDecodeFailure takes an attempt that failed before any output. A decoder that lives on is not blamed, since the cause
// may lie with the prefiller or the network. The prompt is freed only if no engine can still be reading it.
func (s twoLegs) noteDecodeFailure(r result, ticket []byte, refused bool) {
	f, why := s.failover, r.reason()
	r.excused = true
	f.conclude(&r)
	if why == abandoned {
		return
	}
	if refused || s.decoder.Condition().Dead || why == unreachable || why == busy {
		s.free(ticket)
	} else {
		f.relay.Dispatcher.NoteTransfer(false, s.prefiller.Replica, s.decoder.Replica)
	}
	f.history[len(f.history)-1].failure = &failure{reason: transferFailed, err: r.failure}
	f.relay.Metrics.Split(metrics.TransferFailed)
}

// free has the prefiller let go of a prompt before its lease ends. vLLM has no route for that,
// but a decoder that refuses a request tells the prefiller of its ticket. It reads no block.
func (s twoLegs) free(ticket []byte) {
	rl, from := s.failover.relay, s.failover.job
	j := job{settings: from.settings, route: from.route, model: s.prefiller.Model, keyLines: slices.Clone(from.keyLines), headerLines: []byte("Content-Type: application/json\r\n")}
	j.body, _ = inspect.Parse([]byte(`{"model":"kvrouter-frees-a-prompt","prompt":"-"}`), inspect.Opaque) // It is valid.
	go func() {
		ctx, cancel := context.WithTimeout(context.Background(), freeTimeout)
		defer cancel()
		need := j.need()
		need.Owner, need.Retry = s.prefiller.Fetcher(), true
		if need.Owner == "" {
			return
		}
		if lease, _, err := rl.Dispatcher.Acquire(ctx, &need); err == nil {
			defer lease.Close()
			_, _ = j.fetch(lease, call{method: post, path: "/v1/completions", edits: []inspect.Edit{inspect.Transfer(ticket)}}) // The lease ends it otherwise.
		}
	}()
}
