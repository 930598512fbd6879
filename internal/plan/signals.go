package plan

import (
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/routing"
)

// describe is what a gateway learns when it probes a replica.
func describe(id string, precision routing.Precision, model string, profile sim.Profile) routing.Replica {
	return routing.Replica{
		ID: id, Pool: string(precision), Precision: precision, KVTokens: profile.KVTokens, NoPrefixCache: profile.NoPrefixCache,
		HostKVTokens: profile.HostTokens,
		Models:       []routing.Model{{Name: model, MaxLen: profile.MaxModelLen}},
	}
}

// signals is what a gateway learns from each scrape.
func signals(s sim.Stats) routing.Signals {
	count := func(n int) routing.Signal { return routing.Signal{Value: float64(n), Known: true} }
	return routing.Signals{
		KVUsage: routing.Signal{Value: s.KVUsage, Known: true}, Running: count(s.Running), Waiting: count(s.Waiting),
		Preemptions: count(s.Preemptions), CacheHits: count(s.CacheHits), CacheQueries: count(s.CacheQueries), HostHits: count(s.HostHits),
	}
}
