package dispatch

import (
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
)

// drainGrace is how long the cluster keeps the drain of a replica or pool that has left, for gateways that are slower to drop it.
const drainGrace = time.Minute

// drainOrders remembers drains and resumes for replicas that have yet to join.
type drainOrders struct {
	cluster  *cluster.Member
	byTarget map[string]bool // whether to drain, by a pool's name or a replica's id
}

// applyToNewMember is for a replica that has just joined its pool. An order for the replica itself overrides the pool's.
func (o *drainOrders) applyToNewMember(p *Replica) {
	p.draining = p.draining || o.byTarget[p.poolName()]
	if draining, ordered := o.byTarget[p.ID]; ordered {
		p.draining = draining
		delete(o.byTarget, p.ID)
	}
}

// forget ends the drain of a replica or pool that has left, so that the next one with its name does not start drained.
func (o *drainOrders) forget(target string) {
	delete(o.byTarget, target)
	o.cluster.Lapse(cluster.Drain, target, drainGrace)
}

// Drain starts or ends the draining of a pool, or of a replica named by its id, URL or host, in the whole cluster.
// It returns the ids of the replicas that were meant.
func (d *Dispatcher) Drain(target string, draining bool) (ids []string) {
	d.update(func(now time.Duration) {
		var isPool bool
		ids, isPool = d.replicas.setDraining(now, target, draining)
		var marks []cluster.Mark
		if isPool {
			marks = append(marks, cluster.Mark{Kind: cluster.Drain, Name: target, On: draining})
		}
		for _, id := range ids {
			marks = append(marks, cluster.Mark{Kind: cluster.Drain, Name: id, On: draining})
		}
		if len(marks) > 0 {
			d.cluster.Set(marks...)
		}
	})
	return ids
}

// FollowDrain applies another gateway's drain or resume, which may come before this gateway has discovered its target.
// It is then kept for later. A drain that has an end is of a target that has left. It goes on here if it has begun,
// but it never begins, since the target may have come back.
func (d *Dispatcher) FollowDrain(m cluster.Mark) {
	d.update(func(now time.Duration) {
		orders := d.replicas.drains.byTarget
		delete(orders, m.Name)
		if m.On && !m.Until.IsZero() {
			return
		}
		if ids, _ := d.replicas.setDraining(now, m.Name, m.On); len(ids) == 0 && m.Until.IsZero() {
			orders[m.Name] = m.On
		}
	})
}

func (s *replicaSet) setDraining(now time.Duration, target string, draining bool) (ids []string, isPool bool) {
	for _, p := range s.all {
		inPool := target == p.poolName()
		named := target == p.ID || target == p.host || target == p.address || strings.TrimSuffix(target, "/") == p.url
		if p.listed && (inPool || named) {
			p.draining, ids, isPool = draining, append(ids, p.ID), isPool || inPool
		}
	}
	if isPool {
		s.drains.byTarget[target] = draining
	}
	s.review(now)
	return ids, isPool
}
