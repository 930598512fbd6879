package proxy

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// dispatcher drives the routing core and the replicas' health under one lock.
// A request takes that lock when it is placed, at its first output and at its end, never for an event.
type dispatcher struct {
	now     func() time.Duration
	logger  *slog.Logger
	ward    *quarantine.Ward
	cluster *cluster.Member

	mu       sync.Mutex
	router   *routing.Router
	replicas []*replica          // the listed ones in order, then those that are finishing their requests
	byID     map[string]*replica // the listed ones
	byEngine map[string]*replica // the same, by the ids that routing knows
	waiting  map[*routing.Ticket]*attempt
	drains   map[string]bool // for replicas yet to join: by pool, or by id
	retries  health.RetryBudget
	closed   bool
}

var errNotReached = errors.New("no replica has been reached yet")

// submit places a, or queues it and returns a channel that closes once it is placed or refused.
// Unless it returns an error, release and dismiss must follow.
func (d *dispatcher) submit(a *attempt, q routing.Request) (queued <-chan struct{}, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, errShutdown
	}
	if !q.Retry {
		d.retries.Earn()
	}
	if r := a.request; r.owner != "" {
		owner := d.byID[r.owner]
		if owner == nil {
			return nil, routing.ErrNoReplica
		}
		q.Only = owner.engines
	}
	for _, p := range a.request.avoid {
		q.Avoid = append(q.Avoid, p.engines...)
	}
	now := d.now()
	if a.ticket, err = d.router.Submit(now, q); errors.Is(err, routing.ErrUnknownModel) {
		a.ticket, err = d.submitUnlisted(now, q)
	}
	if err != nil {
		return nil, err
	}
	if !d.assign(now, a) {
		a.decided, a.placed = make(chan struct{}), now
		d.waiting[a.ticket] = a
	}
	return a.decided, nil
}

// submitUnlisted offers a request for a model that no replica lists to those that show their models only to clients' own keys.
func (d *dispatcher) submitUnlisted(now time.Duration, q routing.Request) (*routing.Ticket, error) {
	locked, listed := false, false
	q.Model = ""
	for _, p := range d.byID {
		if p.report.Listing == fleet.Locked {
			locked = true
		} else {
			listed, q.Avoid = listed || p.report.Listing == fleet.Listed, append(q.Avoid, p.engines...)
		}
	}
	switch {
	case locked:
		return d.router.Submit(now, q)
	case listed:
		return nil, routing.ErrUnknownModel
	}
	return nil, errNotReached
}

// assign hands a to its replica if its ticket has been placed.
func (d *dispatcher) assign(now time.Duration, a *attempt) (placed bool) {
	if a.placement, placed = a.ticket.Placement(); placed {
		p := d.byEngine[a.placement.Replica]
		a.shared = d.cluster.Placed(a.placement.Replica, a.ticket)
		if a.rank = -1; len(p.engines) > 1 {
			a.rank, a.placement.Replica = slices.Index(p.engines, a.placement.Replica), p.id
		}
		a.replica, a.slot, a.placed, a.model = p, len(p.attempts), now, p.modelName(a.request.model)
		p.attempts = append(p.attempts, a)
	}
	return placed
}

// dispatch wakes the queued requests that routing has now placed or refused.
func (d *dispatcher) dispatch(now time.Duration) {
	for _, ticket := range d.router.Dispatch(now) {
		a := d.waiting[ticket]
		delete(d.waiting, ticket)
		d.assign(now, a)
		close(a.decided)
	}
}

// started reports an attempt's first output.
func (d *dispatcher) started(a *attempt) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	d.progress(now, a, a.timer.Events())
	a.replica.tracker.Delivered(now)
	d.dispatch(now)
}

func (d *dispatcher) progress(now time.Duration, a *attempt, events int) {
	a.reported = events
	d.router.Progress(now, a.ticket, events)
	d.cluster.Progress(a.shared, events)
}

// release ends a's reservation.
func (d *dispatcher) release(a *attempt, record timing.Record) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	a.released = true
	d.router.Finish(now, a.ticket, record)
	if p := a.replica; p == nil {
		delete(d.waiting, a.ticket)
	} else {
		d.cluster.Ended(a.shared, &record)
		if record.Outcome == timing.OK || record.Outcome == timing.Cancelled && record.Events > 0 {
			p.tracker.Answered(now)
		}
	}
	d.dispatch(now)
}

// dismiss follows release, once the replica's reply has ended and a needs no more watching.
func (d *dispatcher) dismiss(a *attempt) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p := a.replica; p != nil {
		last := len(p.attempts) - 1
		p.attempts[a.slot], p.attempts[last].slot = p.attempts[last], a.slot
		p.attempts = slices.Delete(p.attempts, last, last+1)
	}
}

// close ends every request that is left, and refuses new ones.
func (d *dispatcher) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	for _, a := range d.waiting {
		a.request.abort(errShutdown)
	}
	for _, p := range d.replicas {
		for _, a := range p.attempts {
			a.request.abort(errShutdown)
		}
	}
}
