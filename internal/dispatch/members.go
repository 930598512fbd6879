package dispatch

import (
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/routing"
)

// replicaSet is the replicas that there are, and which of them take requests. The Dispatcher's lock guards it.
type replicaSet struct {
	logger     *slog.Logger
	quarantine *quarantine.Store

	all     []*Replica          // the listed ones in order, and then those that are finishing their requests
	byID    map[string]*Replica // the listed ones
	engines engineTable
	drains  drainOrders

	cataloguer cataloguer
	catalog    atomic.Pointer[Catalog] // may be read without the lock
	waits      poolWaits
}

func newReplicaSet(o Options, router *routing.Router) replicaSet {
	return replicaSet{
		logger: o.Logger, quarantine: o.Quarantine,
		engines: engineTable{router: router, cluster: o.Cluster, replicaOf: map[string]*Replica{}},
		drains:  drainOrders{cluster: o.Cluster, byTarget: map[string]bool{}},
		waits:   poolWaits{waiting: map[*Need]chan struct{}{}},
	}
}

// member is a replica's place in a configuration.
type member struct {
	replica  *Replica
	endpoint discovery.Endpoint
	pool     config.Pool
}

// reserve gives members the replicas that the set already has for them, listed or not, and keeps those until replace.
func (s *replicaSet) reserve(members []member) {
	byID := make(map[string]*member, len(members))
	for i := range members {
		byID[replicaID(members[i].endpoint)] = &members[i]
	}
	for _, p := range s.all {
		if m := byID[p.ID]; m != nil {
			m.replica, p.reserved = p, true
		}
	}
}

// replace makes members the listed replicas. The others get no new requests, and finish those that they have.
func (s *replicaSet) replace(now time.Duration, members []member) {
	before := s.all
	s.all, s.byID = nil, map[string]*Replica{}
	for _, m := range members {
		p := m.replica
		p.listed, p.reserved, p.pool, p.standing = true, false, m.pool, m.endpoint.Standing
		s.all, s.byID[p.ID] = append(s.all, p), p
	}
	for _, p := range before {
		if s.byID[p.ID] == p {
			continue
		}
		if p.listed {
			s.logger.Info("replica removed", "replica", p.ID, "url", p.url, "pool", p.poolName(), "in_flight", len(p.leases))
		}
		s.engines.remove(now, p)
		p.listed, p.joined, p.state = false, "", routing.Down
		s.all = append(s.all, p)
	}
	for _, m := range members {
		s.engines.add(now, m.replica)
	}
	s.review(now)
}

// dropFinished forgets the replicas that are no longer listed and have no request left.
func (s *replicaSet) dropFinished() {
	s.all = slices.DeleteFunc(s.all, func(p *Replica) bool {
		if p.listed || p.reserved || len(p.leases) > 0 {
			return false
		}
		p.close()
		if p.draining && s.byID[p.ID] == nil {
			s.drains.forget(p.ID)
		}
		return true
	})
}
