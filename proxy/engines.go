package proxy

import (
	"slices"
	"strconv"
	"time"

	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/routing"
)

// Routing knows engines, since each has a cache and a queue of its own. A replica is one engine, or one for each data-parallel rank.

func (p *replica) engineIDs() []string {
	if p.report.Cache.Engines < 2 {
		return []string{p.id}
	}
	ids := make([]string, p.report.Cache.Engines)
	for rank := range ids {
		ids[rank] = p.id + "." + strconv.Itoa(rank)
	}
	return ids
}

// enrol tells routing what p is.
func (d *dispatcher) enrol(now time.Duration, p *replica) {
	ids := p.engineIDs()
	if !slices.Equal(ids, p.engines) {
		d.withdraw(now, p)
	}
	description := routing.Replica{
		Pool: p.poolName(), Precision: p.precision(), KVTokens: p.report.Cache.Tokens / len(ids), NoPrefixCache: p.report.Cache.PrefixCachingOff,
	}
	for _, m := range p.report.Models {
		description.Models = append(description.Models, routing.Model{Name: m.ID, MaxLen: m.MaxModelLen, Adapter: m.Parent != ""})
	}
	for _, description.ID = range ids {
		d.router.Upsert(now, description)
		d.router.SetState(now, description.ID, p.state)
		d.byEngine[description.ID] = p
	}
	p.engines = ids
}

func (d *dispatcher) withdraw(now time.Duration, p *replica) {
	for _, id := range p.engines {
		d.router.Remove(now, id)
		delete(d.byEngine, id)
	}
	p.engines = nil
}

// inform passes p's latest report on to routing.
func (d *dispatcher) inform(now time.Duration, p *replica, before fleet.Report) {
	report := &p.report
	if report.ModelsChanged || report.Cache != before.Cache {
		d.enrol(now, p)
	}
	for rank, id := range p.engines {
		if report.Restarted {
			d.router.Restarted(now, id)
			d.cluster.Restarted(id)
		}
		if report.ProbeOnly {
			continue
		}
		d.router.ObserveAdapters(now, id, report.Adapters)
		var load fleet.Load
		if len(p.engines) == 1 {
			load = report.Load
		} else if len(report.Engines) == len(p.engines) {
			load = report.Engines[rank]
		}
		d.router.Observe(now, id, routing.Signals{
			KVUsage: routing.Signal(load.KVUsage), Running: routing.Signal(load.Running), Waiting: routing.Signal(load.Waiting),
			Preemptions: routing.Signal(load.Preemptions), CacheHits: routing.Signal(load.CacheHits), CacheQueries: routing.Signal(load.CacheQueries),
		})
	}
}
