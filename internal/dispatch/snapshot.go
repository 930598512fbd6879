package dispatch

import (
	"time"

	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/routing"
)

// ReplicaState is a copy of what is known of one replica.
type ReplicaState struct {
	ID, URL, Pool string
	Precision     routing.Precision
	State         routing.State
	Reason        string // why it is down or under suspicion
	Leases        int
	Report        fleet.Report
	Cache         CacheState
	Transfers     TransferState
	Engines       []routing.ReplicaStatus // what routing believes of each
}

// Replicas describes the replicas. One that is no longer listed shows as draining while it has requests.
func (d *Dispatcher) Replicas() (states []ReplicaState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	engines := map[string]routing.ReplicaStatus{}
	for _, engine := range d.router.Status(d.clock.Now()) {
		engines[engine.ID] = engine
	}
	for _, p := range d.replicas.all {
		if !p.listed && (len(p.leases) == 0 || d.replicas.byID[p.ID] != nil) {
			continue
		}
		s := ReplicaState{
			ID: p.ID, URL: p.url, Pool: p.poolName(), Precision: p.precision(), State: p.state, Reason: p.reason,
			Leases: len(p.leases), Report: p.report, Cache: p.events.state(), Transfers: p.transferState(d.clock.Now()),
		}
		if !p.listed {
			s.State, s.Reason = routing.Draining, "it is no longer listed"
		}
		for _, id := range p.engines {
			s.Engines = append(s.Engines, engines[id])
		}
		states = append(states, s)
	}
	return states
}

// Forecast returns what routing has learned, and the number of leases in the queue.
func (d *Dispatcher) Forecast() (f routing.Forecast, queued int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.router.Forecast(), len(d.waiting) + len(d.replicas.waits.waiting)
}

// RetryAfter estimates how long a refused request should stay away, as routing.Router.RetryAfter does.
func (d *Dispatcher) RetryAfter(model string, places int) time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.router.RetryAfter(d.clock.Now(), model, places)
}

// Models merges the replicas' lists, keeping each model's largest context limit.
// It also returns the id of a healthy replica that shows its list only to a client's own key, if there is one.
func (d *Dispatcher) Models() (models []fleet.Model, locked string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	index := map[string]int{}
	for _, p := range d.replicas.all {
		if !p.listed || p.pool.Mirror != nil {
			continue
		}
		if p.report.Listing == fleet.Locked && p.state == routing.Healthy {
			locked = p.ID
		}
		for _, m := range p.report.Models {
			if i, seen := index[m.ID]; !seen {
				index[m.ID], models = len(models), append(models, m)
			} else if m.MaxModelLen > models[i].MaxModelLen {
				models[i] = m
			}
		}
	}
	return d.Catalog().withAbsent(models), locked
}

// Catalog returns what is known of the pools now.
func (d *Dispatcher) Catalog() *Catalog { return d.replicas.catalog.Load() }
