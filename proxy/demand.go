package proxy

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
)

const (
	// needMemory outlasts an autoscaler's polling interval.
	needMemory = 2 * time.Minute
	// Clients name the models, so both are bounded.
	maxNeeds, maxNeedName = 1024, 512
)

// need is what a request asks of a pool. An empty field is any.
type need struct {
	model     string
	precision routing.Precision
}

// unmetNeed returns what the request would have used, had there been a replica for it.
func (r *request) unmetNeed() (n need, ok bool) {
	switch {
	case r.reason == "no_replica", r.reason == "model_not_found":
		return need{r.model, r.pin}, len(r.model) <= maxNeedName
	case r.last == nil || !r.last.placement.Spilled:
		return need{}, false
	case r.last.placement.Precision == routing.FP8:
		return need{r.last.model, routing.BF16}, true
	}
	return need{r.last.model, routing.FP8}, true
}

// unmetNeeds remembers when each need last went unmet. They are what wakes a pool that has no replica.
type unmetNeeds struct {
	mu   sync.Mutex
	last map[need]time.Duration
}

func (u *unmetNeeds) add(now time.Duration, n need) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.last == nil || len(u.last) > maxNeeds {
		u.last = map[need]time.Duration{}
	}
	u.last[n] = now
}

func (u *unmetNeeds) recent(now time.Duration) (needs []need) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for n, at := range u.last {
		if now-at < needMemory {
			needs = append(needs, n)
		}
	}
	return needs
}

// queuedNeeds counts the requests that wait in the router.
func (d *dispatcher) queuedNeeds() map[need]int {
	d.mu.Lock()
	defer d.mu.Unlock()
	needs := map[need]int{}
	for _, a := range d.waiting {
		needs[need{a.request.model, a.request.pin}]++
	}
	return needs
}

// poolSum gathers one pool's replicas.
type poolSum struct {
	status.Pool
	models map[string]bool
	mixed  bool // in precision
}

// suits gives a pool whose models or precision are unknown the benefit of the doubt.
func (p *poolSum) suits(n need) bool {
	return (n.model == "" || len(p.models) == 0 || p.models[n.model]) && (n.precision == "" || p.Precision == "" || p.Precision == n.precision)
}

func (p *poolSum) add(r status.Replica) {
	p.Replicas++
	p.mixed = p.mixed || r.Precision != "" && p.Precision != "" && r.Precision != p.Precision
	if p.Precision = cmp.Or(p.Precision, r.Precision); p.mixed {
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

// poolViews describes the configured pools, even those without a replica, and then the ones that replicas formed.
func (g *Gateway) poolViews(replicas []status.Replica) []status.Pool {
	var pools []*poolSum
	named := func(name string) *poolSum {
		i := slices.IndexFunc(pools, func(p *poolSum) bool { return p.Name == name })
		if i < 0 {
			i, pools = len(pools), append(pools, &poolSum{Pool: status.Pool{Name: name}, models: map[string]bool{}})
		}
		return pools[i]
	}
	s := g.settings.Load()
	for i, pool := range s.Pools {
		if listed, _ := s.feeds[i].Latest(); pool.Name != "" || len(listed) == 0 {
			named(poolName(pool, "")).Precision = pool.Precision
		}
	}
	for _, r := range replicas {
		named(r.Pool).add(r)
	}
	for n, waiting := range g.dispatcher.queuedNeeds() {
		suitable := slices.DeleteFunc(slices.Clone(pools), func(p *poolSum) bool { return !p.suits(n) })
		for _, p := range suitable {
			p.Demand += float64(waiting) / float64(len(suitable))
		}
	}
	unmet, views := g.records.unmet.recent(g.now()), []status.Pool{}
	for _, p := range pools {
		if p.Healthy == 0 && slices.ContainsFunc(unmet, p.suits) {
			p.Demand = max(p.Demand, 1)
		}
		views = append(views, p.Pool)
	}
	return views
}
