// Package dispatch leases replicas. It keeps the list of them, judges their health, and drives the routing core.
// It knows what a request needs, and never sees the request itself.
//
// One lock, the Dispatcher's, guards routing, the queue and the state of every replica. A lease takes it when it is
// placed, at its first output and at its end, and never for an event. Locks are taken in this order:
//
//  1. a watcher's, while it delivers a report;
//  2. the Dispatcher's;
//  3. any one of these: a call's, a connection pool's, the quarantine's and the cluster member's.
//
// The Roster has no lock. One goroutine makes all its changes, and waits for nothing while it has the Dispatcher's lock.
package dispatch

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Acquire returns these errors, as well as those of routing. ErrShutdown also ends the calls that are under way.
var (
	ErrShutdown   = errors.New("the gateway is shutting down")
	ErrQueueWait  = errors.New("no replica had room within timeouts.first_token")
	errNotReached = errors.New("no replica has been reached yet")
)

// Options are the parts that a Dispatcher works with.
type Options struct {
	Clock      clock.Clock
	Logger     *slog.Logger
	Quarantine *quarantine.Store // is told of each death
	Cluster    *cluster.Member   // nil outside a cluster
}

// Dispatcher hands out leases. Its methods are safe for concurrent use.
type Dispatcher struct {
	clock   clock.Clock
	cluster *cluster.Member

	hasConnectors atomic.Bool

	mu       sync.Mutex
	router   *routing.Router
	replicas replicaSet
	waiting  map[*routing.Ticket]*Lease
	closed   bool
}

// New returns a Dispatcher without replicas. A Roster gives it some, and Watch enforces its timeouts.
func New(o Options) (*Dispatcher, error) {
	router, err := routing.New(routing.Options{})
	if err != nil {
		return nil, err
	}
	d := &Dispatcher{
		clock: o.Clock, cluster: o.Cluster, router: router,
		replicas: newReplicaSet(o, router), waiting: map[*routing.Ticket]*Lease{},
	}
	d.replicas.catalog.Store(new(Catalog))
	return d, nil
}

// Need is what a lease is asked for. The Dispatcher fills in the Request's Only and Avoid.
type Need struct {
	routing.Request
	Owner       string     // the id of the only replica that will do, or empty
	Failed      []*Replica // are used only if no other replica is eligible
	Fingerprint uint64     // keeps one bad request from counting against a replica again and again
	Suspect     bool       // It prefers the replicas that came up last, which a rolling restart will not stop again.
	Withholds   bool       // The engine may hold its output back for long, as it does with a tool call.
	Timeouts    *config.Timeouts

	Point       float64  // of its conversation, from 0 to 1, which decides its side where pools have shares
	OtherModels []string // of its split, which serve it while its own model cannot
	Fallback    string   // is Model again, if that is not the model asked for but one of its split that has begun the answer
	CopyFor     string   // the mirror that it is a copy for, or empty
}

// Acquire returns a lease on a replica, and how long it waited for one: in the queue, for an empty pool, or for the end of a short outage.
// When ctx ends, so does the wait, or the lease's call. Unless there is an error, Close must follow.
func (d *Dispatcher) Acquire(ctx context.Context, need *Need) (*Lease, time.Duration, error) {
	l, waited, err := d.acquire(ctx, need)
	for errors.Is(err, routing.ErrNoReplica) {
		start := d.clock.Now()
		if err := d.awaitReplica(ctx, need, waited); err != nil {
			return nil, waited + d.clock.Now() - start, err
		}
		l, _, err = d.acquire(ctx, need)
		waited += d.clock.Now() - start
	}
	return l, waited, err
}

func (d *Dispatcher) acquire(ctx context.Context, need *Need) (l *Lease, waited time.Duration, err error) {
	l = &Lease{dispatcher: d, need: *need}
	l.waitingSince.Store(notWaiting)
	if err := d.submit(l); err != nil {
		return nil, 0, err
	}
	if l.decided != nil {
		select {
		case <-l.decided:
			err = l.refusal
		case <-ctx.Done():
		}
		waited = d.clock.Now() - l.submitted
	}
	if cause := context.Cause(ctx); cause != nil {
		err = cause
	}
	if err != nil {
		l.Close()
		return nil, waited, err
	}
	l.unlink = context.AfterFunc(ctx, func() { l.call.Abort(context.Cause(ctx)) })
	return l, waited, nil
}

// submit places l, or queues it and makes its channel.
func (d *Dispatcher) submit(l *Lease) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return ErrShutdown
	}
	q := l.need.Request
	if l.need.Owner != "" {
		owner := d.replicas.byID[l.need.Owner]
		if owner == nil {
			return routing.ErrNoReplica
		}
		q.Only = owner.engines
	}
	now := d.clock.Now()
	for _, p := range d.replicas.avoidedBy(now, &l.need) {
		q.Avoid = append(q.Avoid, p.engines...)
	}
	l.submitted = now
	l.ticket, err = d.placer().place(now, l, &q)
	if err == nil && !d.assign(now, l) {
		l.decided = make(chan struct{})
		d.waiting[l.ticket] = l
	}
	return err
}

func (d *Dispatcher) placer() placer { return placer{d.router, &d.replicas} }

// assign gives l its replica, if routing has placed its ticket.
func (d *Dispatcher) assign(now time.Duration, l *Lease) bool {
	placement, placed := l.ticket.Placement()
	if !placed {
		return false
	}
	engine := placement.Replica
	p := d.replicas.engines.replicaOf[engine]
	placement.Replica = p.ID
	l.Replica, l.Placement = p, placement
	l.Model, l.BaseModel = p.modelName(cmp.Or(l.Fallback, l.need.Model))
	l.placed, l.rank = now, p.rankOf(engine)
	l.tag = p.tagFor(l.need.Blocks, l.rank)
	l.clusterTicket = d.cluster.Placed(engine, l.ticket)
	p.addLease(l)
	d.assignPrefill(now, l)
	return true
}

// update makes a change under the lock, and then gives the queue a turn.
func (d *Dispatcher) update(change func(now time.Duration)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.clock.Now()
	change(now)
	d.serveQueue(now)
}

// serveQueue wakes the queued leases that routing can now place, or must refuse.
func (d *Dispatcher) serveQueue(now time.Duration) {
	for _, ticket := range d.router.Dispatch(now) {
		l := d.waiting[ticket]
		delete(d.waiting, ticket)
		if !d.assign(now, l) {
			l.refusal = ticket.Err()
		}
		close(l.decided)
	}
}

// refuse takes a lease out of the queue.
func (d *Dispatcher) refuse(now time.Duration, l *Lease, err error) {
	l.release(now, timing.Record{Outcome: timing.Rejected})
	l.refusal = err
	close(l.decided)
}

// Route lends the routing core, so that the traffic of other gateways can be entered into it.
func (d *Dispatcher) Route(use func(now time.Duration, router *routing.Router)) {
	d.update(func(now time.Duration) { use(now, d.router) })
}

// Close ends every wait and call with ErrShutdown, and refuses new leases.
func (d *Dispatcher) Close() {
	d.update(func(now time.Duration) {
		d.closed = true
		d.replicas.waits.wake(new(Catalog))
		for _, l := range d.waiting {
			d.refuse(now, l, ErrShutdown)
		}
		for _, p := range d.replicas.all {
			for _, l := range p.leases {
				l.call.Abort(ErrShutdown)
			}
		}
	})
}
