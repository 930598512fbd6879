package dispatch

import (
	"slices"
	"strconv"
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/routing"
)

const noRank = -1

// engineTable describes replicas to routing. Routing places requests on engines, since each engine has its own cache
// and queue. A replica is one engine, or one for each data-parallel rank.
type engineTable struct {
	router    *routing.Router
	cluster   *cluster.Member
	replicaOf map[string]*Replica // by engine id
}

func engineIDs(p *Replica) []string {
	if p.report.Cache.Engines < 2 {
		return []string{p.ID}
	}
	ids := make([]string, p.report.Cache.Engines)
	for rank := range ids {
		ids[rank] = p.ID + "." + strconv.Itoa(rank)
	}
	return ids
}

// rankOf returns noRank for a replica with one engine.
func (p *Replica) rankOf(engine string) int {
	if len(p.engines) < 2 {
		return noRank
	}
	return slices.Index(p.engines, engine)
}

// add tells routing what p is, in place of any earlier description.
func (e *engineTable) add(now time.Duration, p *Replica) {
	ids := engineIDs(p)
	if !slices.Equal(ids, p.engines) {
		e.remove(now, p)
	}
	description := routing.Replica{
		Role: p.pool.Role, Transfers: p.connector.pairing,
		Pool: p.poolName(), Precision: p.precision(), KVTokens: p.report.Capacity() / len(ids), NoPrefixCache: p.report.Cache.PrefixCachingOff,
		HostCache: p.report.Cache.Host, HostKVTokens: p.report.Cache.HostTokens / len(ids),
	}
	for _, m := range p.report.Models {
		description.Models = append(description.Models, routing.Model{Name: m.ID, MaxLen: m.MaxModelLen, Adapter: m.Parent != ""})
	}
	for _, id := range ids {
		description.ID = id
		e.router.Upsert(now, description)
		e.router.SetState(now, id, p.state)
		e.replicaOf[id] = p
	}
	p.engines = ids
}

func (e *engineTable) remove(now time.Duration, p *Replica) {
	for _, id := range p.engines {
		e.router.Remove(now, id)
		delete(e.replicaOf, id)
	}
	p.engines = nil
}

func (e *engineTable) setState(now time.Duration, p *Replica, state routing.State) {
	for _, id := range p.engines {
		e.router.SetState(now, id, state)
	}
}

// observe passes p's latest report on to routing.
func (e *engineTable) observe(now time.Duration, p *Replica, before fleet.Report) {
	report := &p.report
	if report.ModelsChanged || report.Cache != before.Cache {
		e.add(now, p)
	}
	p.connector.noteRanks(now, before.Engines, report.Engines)
	for rank, id := range p.engines {
		if report.Restarted || before.Paused && !report.Paused { // Sleep and pause empty the cache too.
			e.router.Restarted(now, id)
			e.cluster.Restarted(id)
		}
		if report.ProbeOnly {
			continue
		}
		e.router.ObserveAdapters(now, id, report.Adapters)
		var load fleet.Load
		if len(p.engines) == 1 {
			load = report.Load
		} else if len(report.Engines) == len(p.engines) {
			load = report.Engines[rank]
		}
		if report.Cache.Connector(p.pool) != "" && !report.Cache.Host {
			load.HostHits = fleet.Reading{} // The counter has transfers in it too, which show no host cache.
		}
		e.router.Observe(now, id, routing.Signals{
			KVUsage: routing.Signal(load.KVUsage), Running: routing.Signal(load.Running), Waiting: routing.Signal(load.Waiting),
			Preemptions: routing.Signal(load.Preemptions), CacheHits: routing.Signal(load.CacheHits), CacheQueries: routing.Signal(load.CacheQueries),
			HostHits: routing.Signal(load.HostHits),
		})
	}
}
