package dispatch

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// patience is how long a request waits for room on its own side before another may serve it.
// It leaves the other side most of the TTFT objective.
func (n *Need) patience() time.Duration {
	const defaultTTFT = 5 * time.Second
	return cmp.Or(n.TTFT, defaultTTFT) / 3
}

// Catalog returns what is known of the pools now.
func (d *Dispatcher) Catalog() *Catalog { return d.replicas.catalog.Load() }

// place gives routing the request, for its own model or else for another of its split.
// If none can take it, the error is that of its own.
func (d *Dispatcher) place(now time.Duration, l *Lease, q routing.Request) (*routing.Ticket, error) {
	if len(l.need.Failed) > 0 && !d.hasUntried(&l.need) {
		if t := d.placeOnOtherModel(now, l, q); t != nil {
			return t, nil
		}
	}
	t, err := d.placeInPools(now, l.need, q)
	if err == nil {
		l.Fallback = l.need.Fallback
	} else if t := d.placeOnOtherModel(now, l, q); t != nil {
		return t, nil
	}
	return t, err
}

// hasUntried reports whether a retry should stay with its own model, which it does once if a healthy replica has yet to fail it.
func (d *Dispatcher) hasUntried(n *Need) bool {
	if len(n.OtherModels) == 0 {
		return true
	}
	return len(n.Failed) < 2 && slices.ContainsFunc(d.replicas.all, func(p *Replica) bool {
		model, _ := p.modelName(n.Model)
		return p.state == routing.Healthy && model == n.Model && !slices.Contains(n.Failed, p)
	})
}

// placeOnOtherModel returns nil if no other model of the request's split takes it.
func (d *Dispatcher) placeOnOtherModel(now time.Duration, l *Lease, q routing.Request) *routing.Ticket {
	for _, model := range l.need.OtherModels {
		need := l.need
		need.Model, q.Model = model, model
		if t, err := d.placeInPools(now, need, q); err == nil {
			l.Fallback = model
			return t
		}
	}
	return nil
}

// placeInPools keeps the request to the pools that may serve it, and has it prefer its own side.
func (d *Dispatcher) placeInPools(now time.Duration, n Need, q routing.Request) (*routing.Ticket, error) {
	catalog := d.Catalog()
	a := catalog.Assign(&n)
	q.Pools, q.PreferPools, q.PreferUntil = a.Pools, a.Own, now+n.patience()
	if a.Canary != "" && len(n.Failed) > 0 {
		q.PreferPools = a.rest // A fault of a canary is likely to be on all its replicas.
	}
	t, err := d.router.Submit(now, q)
	if errors.Is(err, routing.ErrQueueFull) && len(q.PreferPools) > 0 {
		q.PreferPools = nil
		t, err = d.router.Submit(now, q)
	}
	switch unlisted := errors.Is(err, routing.ErrUnknownModel); {
	case unlisted && catalog.Has(q.Model) && !catalog.locked:
		return nil, routing.ErrNoReplica
	case unlisted, errors.Is(err, routing.ErrNoReplica) && catalog.onlyMirrored(q.Model):
		return d.submitUnlisted(now, q)
	}
	return t, err
}

// moveToOtherModel gives a lease that has waited too long for its own model to another of its split, if that has room now.
func (d *Dispatcher) moveToOtherModel(now time.Duration, l *Lease) {
	if len(l.need.OtherModels) == 0 || l.ticket == nil || now-l.submitted < l.need.patience() {
		return
	}
	waiting := l.ticket
	q := waiting.Request()
	q.NoWait, q.Retry = true, false
	if t := d.placeOnOtherModel(now, l, q); t != nil {
		d.router.Finish(now, waiting, timing.Record{Outcome: timing.Cancelled})
		delete(d.waiting, waiting)
		l.ticket = t
		d.assign(now, l)
		close(l.decided)
	}
}

// mayUsePoolOf reports whether p is in a pool that the need is allowed. A copy has only its mirror, and a client never has one.
func (n *Need) mayUsePoolOf(p *Replica) bool {
	if n.CopyFor != "" {
		return n.CopyFor == p.poolName()
	}
	return p.pool.Mirror == nil && (len(n.Pools) == 0 || slices.Contains(n.Pools, p.poolName()))
}
