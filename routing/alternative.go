package routing

import (
	"slices"
	"time"
)

// Alternative is what the cost policy would have done in place of another policy, given the same caches and loads.
type Alternative struct {
	Replica       string // the one that was chosen, if no other is cheaper
	CachedTokens  int
	PredictedTTFT time.Duration
}

// compareWithCost prices a copy of the offers that another policy has scored.
func (r *Router) compareWithCost(now time.Duration, t *Ticket, scored []offer) Alternative {
	if !r.options.CompareWithCost {
		return Alternative{}
	}
	chosen := r.cheapest(scored)[0].replica
	r.priced = append(r.priced[:0], scored...)
	best := r.rankByCost(now, t, r.priced)[0]
	if i := slices.IndexFunc(r.priced, func(o offer) bool { return o.replica == chosen && o.Cost == best.Cost }); i >= 0 {
		best = &r.priced[i]
	}
	return Alternative{Replica: best.replica.ID, CachedTokens: int(best.cached), PredictedTTFT: duration(best.ttft(now))}
}
