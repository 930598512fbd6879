package dispatch

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/routing"
)

// patience is how long a request waits for room on its own side before another may serve it.
// It leaves the other side most of the TTFT objective.
func (n *Need) patience() time.Duration {
	const defaultTTFT = 5 * time.Second
	return cmp.Or(n.TTFT, defaultTTFT) / 3
}

// placer chooses the model and the pools that a request is offered to. The Dispatcher's lock must be held.
type placer struct {
	router   *routing.Router
	replicas *replicaSet
}

// place gives routing the request, for its own model or else for another of its split.
// If none can take it, the error is that of its own.
func (s placer) place(now time.Duration, l *Lease, q *routing.Request) (*routing.Ticket, error) {
	if len(l.need.Failed) > 0 && !s.hasUntried(&l.need) {
		if t := s.placeOnOtherModel(now, l, q); t != nil {
			return t, nil
		}
	}
	t, err := s.placeInPools(now, &l.need, q)
	if err == nil {
		l.Fallback = l.need.Fallback
	} else if t := s.placeOnOtherModel(now, l, q); t != nil {
		return t, nil
	}
	return t, err
}

// hasUntried reports whether a retry should stay with its own model, which it does once if a healthy replica has yet to fail it.
func (s placer) hasUntried(n *Need) bool {
	if len(n.OtherModels) == 0 {
		return true
	}
	return len(n.Failed) < 2 && slices.ContainsFunc(s.replicas.all, func(p *Replica) bool {
		model, _ := p.modelName(n.Model)
		return p.state == routing.Healthy && model == n.Model && !slices.Contains(n.Failed, p)
	})
}

// placeOnOtherModel returns nil if no other model of the request's split takes it.
func (s placer) placeOnOtherModel(now time.Duration, l *Lease, q *routing.Request) *routing.Ticket {
	for _, model := range l.need.OtherModels {
		need, other := l.need, *q
		need.Model, other.Model = model, model
		if t, err := s.placeInPools(now, &need, &other); err == nil {
			l.Fallback = model
			return t
		}
	}
	return nil
}

// placeInPools keeps the request to the pools that may serve it, and has it prefer its own side. It sets q's pools.
func (s placer) placeInPools(now time.Duration, n *Need, q *routing.Request) (*routing.Ticket, error) {
	catalog := s.replicas.catalog.Load()
	a := catalog.Assign(n)
	q.Pools, q.PreferPools, q.PreferUntil = a.Pools, a.Own, now+n.patience()
	if a.Canary != "" && len(n.Failed) > 0 {
		q.PreferPools = a.rest // A fault of a canary is likely to be on all its replicas.
	}
	t, err := s.router.Submit(now, *q)
	if errors.Is(err, routing.ErrQueueFull) && len(q.PreferPools) > 0 {
		q.PreferPools = nil
		t, err = s.router.Submit(now, *q)
	}
	switch unlisted := errors.Is(err, routing.ErrUnknownModel); {
	case unlisted && catalog.Has(q.Model) && !catalog.locked:
		return nil, routing.ErrNoReplica
	case unlisted, errors.Is(err, routing.ErrNoReplica) && catalog.onlyMirrored(q.Model):
		return s.submitUnlisted(now, *q)
	}
	return t, err
}

// mayUsePoolOf reports whether p is in a pool that the need is allowed. A copy has only its mirror, and a client never has one.
func (n *Need) mayUsePoolOf(p *Replica) bool {
	if n.CopyFor != "" {
		return n.CopyFor == p.poolName()
	}
	return p.pool.Mirror == nil && (len(n.Pools) == 0 || slices.Contains(n.Pools, p.poolName()))
}

// submitUnlisted offers a request for a model that no replica lists to the replicas that show their models only to a client's own key.
func (s placer) submitUnlisted(now time.Duration, q routing.Request) (*routing.Ticket, error) {
	locked, listed := false, false
	q.Model = ""
	for _, p := range s.replicas.byID {
		if p.report.Listing == fleet.Locked {
			locked = true
		} else {
			listed, q.Avoid = listed || p.report.Listing == fleet.Listed, append(q.Avoid, p.engines...)
		}
	}
	switch {
	case locked:
		return s.router.Submit(now, q)
	case listed:
		return nil, routing.ErrUnknownModel
	}
	return nil, errNotReached
}
