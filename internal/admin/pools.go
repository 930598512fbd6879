package admin

import (
	"cmp"
	"slices"

	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
)

// poolSum adds up one pool's replicas.
type poolSum struct {
	status.Pool
	models map[string]bool
	mixed  bool // Its replicas differ in precision.
}

// suits reports whether the pool could meet a need. If its models or its precision are unknown, it is assumed to.
func (p *poolSum) suits(n record.Need) bool {
	return (n.Model == "" || len(p.models) == 0 || p.models[n.Model]) && (n.Precision == "" || p.Precision == "" || p.Precision == n.Precision)
}

func (p *poolSum) add(r status.Replica) {
	p.Replicas++
	p.mixed = p.mixed || r.Precision != "" && p.Precision != "" && r.Precision != p.Precision
	p.Precision = cmp.Or(p.Precision, r.Precision)
	if p.mixed {
		p.Precision = ""
	}
	if r.State == routing.Healthy {
		p.Healthy++
	}
	p.InFlight += r.InFlight
	p.Demand += float64(r.InFlight)
	for _, model := range r.Models {
		p.models[model] = true
	}
}

// poolViews describes the configured pools, even those without a replica, and then the pools that replicas formed by their precision.
func (a *Admin) poolViews(replicas []status.Replica) []status.Pool {
	var pools []*poolSum
	named := func(name string) *poolSum {
		i := slices.IndexFunc(pools, func(p *poolSum) bool { return p.Name == name })
		if i < 0 {
			i, pools = len(pools), append(pools, &poolSum{Pool: status.Pool{Name: name}, models: map[string]bool{}})
		}
		return pools[i]
	}
	for _, source := range a.Roster.Sources() {
		if source.Pool.Name != "" || source.Listed == 0 {
			named(source.Name).Precision = source.Pool.Precision
		}
	}
	for _, r := range replicas {
		named(r.Pool).add(r)
	}
	queued := map[record.Need]int{}
	a.Dispatcher.EachQueued(func(n *dispatch.Need) { queued[record.Need{Model: n.Model, Precision: n.Pin}]++ })
	for n, waiting := range queued {
		suitable := slices.DeleteFunc(slices.Clone(pools), func(p *poolSum) bool { return !p.suits(n) })
		for _, p := range suitable {
			p.Demand += float64(waiting) / float64(len(suitable))
		}
	}
	unmet, views := a.Recorder.Unmet.Lately(a.Clock.Now()), []status.Pool{}
	for _, p := range pools {
		if p.Healthy == 0 && slices.ContainsFunc(unmet, p.suits) {
			p.Demand = max(p.Demand, 1)
		}
		views = append(views, p.Pool)
	}
	return views
}
