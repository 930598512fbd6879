package dispatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/routing"
)

// ErrPoolEmpty ends the wait for a pool that has no healthy replica.
var ErrPoolEmpty = errors.New("no replica of the model came within timeouts.first_token")

// poolWaits holds the requests that wait for a pool which is declared to have their model, and has no healthy replica.
// They have the queue's bounds to themselves, so that they cannot keep out other models' requests. The Dispatcher's lock guards it.
type poolWaits struct {
	bounds  routing.Options
	waiting map[*Need]chan struct{}
	bytes   int64
}

func (w *poolWaits) add(n *Need) (over chan struct{}, added bool) {
	size := int64(n.BodyBytes)
	if !n.Retry && (len(w.waiting) >= w.bounds.QueueRequests || w.bytes+size > w.bounds.QueueBytes) {
		return nil, false
	}
	over = make(chan struct{})
	w.waiting[n], w.bytes = over, w.bytes+size
	return over, true
}

func (w *poolWaits) end(n *Need) {
	if over, waits := w.waiting[n]; waits {
		close(over)
		delete(w.waiting, n)
		w.bytes -= int64(n.BodyBytes)
	}
}

// wake ends the waits for which the catalog gives no more reason.
func (w *poolWaits) wake(c *Catalog) {
	for n := range w.waiting {
		if !c.awaits(n) {
			w.end(n)
		}
	}
}

// awaitReplica follows ErrNoReplica, which it returns unless there is a reason to wait. Nil means that it is time to ask again.
func (d *Dispatcher) awaitReplica(ctx context.Context, n *Need, waited time.Duration) error {
	err := d.awaitPool(ctx, *n, n.Timeouts.FirstToken-waited)
	if errors.Is(err, routing.ErrNoReplica) && n.CopyFor == "" && d.awaitsReturn(n, waited) {
		return clock.Sleep(ctx, tick)
	}
	return err
}

func (d *Dispatcher) awaitPool(ctx context.Context, n Need, limit time.Duration) error {
	d.mu.Lock()
	if d.closed || !d.Catalog().awaits(&n) {
		d.mu.Unlock()
		return routing.ErrNoReplica
	}
	over, added := d.replicas.waits.add(&n)
	d.mu.Unlock()
	if !added {
		return routing.ErrQueueFull
	}
	defer d.update(func(time.Duration) { d.replicas.waits.end(&n) })
	select {
	case <-over:
		return nil
	case <-time.After(limit):
		return ErrPoolEmpty
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Demand returns the requests that wait for each pool. One that several pools could serve is divided among them.
func (d *Dispatcher) Demand() map[string]float64 {
	var needs []*Need
	d.mu.Lock()
	for _, l := range d.waiting {
		needs = append(needs, &l.need)
	}
	for n := range d.replicas.waits.waiting {
		needs = append(needs, n)
	}
	d.mu.Unlock()
	demand, catalog := map[string]float64{}, d.Catalog()
	for _, n := range needs {
		pools := catalog.wanted(n)
		for _, p := range pools {
			demand[p.Name] += 1 / float64(len(pools))
		}
	}
	return demand
}

// awaitsReturn reports whether a need that no replica can take should wait: one that suits it was healthy
// within timeouts.outage, and no operator has drained it.
func (d *Dispatcher) awaitsReturn(n *Need, waited time.Duration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.clock.Now()
	return waited < n.Timeouts.FirstToken && slices.ContainsFunc(d.replicas.all, func(p *Replica) bool {
		lately := p.healthyTill > 0 && now-p.healthyTill < n.Timeouts.Outage
		return lately && !p.draining && n.suits(p, n.Model, n.LongerThan+1)
	})
}
