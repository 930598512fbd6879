package proxy

import (
	"cmp"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/routing"
)

// This file is the dispatcher's roster: which replicas there are.

// reclaim gives members the replicas that they already have, also those that were removed, and keeps these until they are seated.
func (d *dispatcher) reclaim(members []member) {
	byID := make(map[string]*member, len(members))
	for i := range members {
		byID[replicaID(members[i].endpoint)] = &members[i]
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.replicas {
		if m := byID[p.id]; m != nil {
			m.replica, p.reclaimed = p, true
		}
	}
}

func (d *dispatcher) all() []*replica {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.replicas)
}

func (d *dispatcher) anyHealthy() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.replicas, func(p *replica) bool { return p.listed && p.state == routing.Healthy })
}

// configure commits a configuration.
func (d *dispatcher) configure(old, s *settings, members []member) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, pool := range cmp.Or(old, s).Pools {
		if !slices.ContainsFunc(s.Pools, func(p config.Pool) bool { return p.Name == pool.Name }) {
			delete(d.drains, pool.Name) // or a roll-back would bring it back drained
			d.cluster.Lapse(cluster.Drain, pool.Name, drainAfterlife)
		}
	}
	now := d.now()
	d.seat(now, members)
	d.retries.Share = s.Failover.RetryBudget
	err := d.router.Configure(s.routing())
	d.review(now)
	return err
}

// reseat commits a change that discovery has found.
func (d *dispatcher) reseat(members []member) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	d.seat(now, members)
	d.review(now)
}

// seat makes members the listed replicas. The others finish their requests.
func (d *dispatcher) seat(now time.Duration, members []member) {
	before := d.replicas
	d.replicas, d.byID = nil, map[string]*replica{}
	for _, m := range members {
		m.listed, m.reclaimed, m.replica.pool, m.standing = true, false, m.pool, m.endpoint.Standing
		d.replicas, d.byID[m.id] = append(d.replicas, m.replica), m.replica
	}
	for _, p := range before {
		if d.byID[p.id] == p {
			continue
		}
		if p.listed {
			d.logger.Info("replica removed", "replica", p.id, "url", p.url, "pool", p.poolName(), "in_flight", len(p.attempts))
		}
		d.withdraw(now, p)
		p.listed, p.joined, p.state, d.replicas = false, "", routing.Down, append(d.replicas, p)
	}
	for _, m := range members {
		d.enrol(now, m.replica)
	}
}
