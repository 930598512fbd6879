package routing

import (
	"maps"
	"slices"
	"time"
)

// adapterStays is how long an adapter is taken to stay loaded. An engine reports only those that are in use.
// Longer keeps an adapter on fewer replicas, and more often expects one that has been unloaded.
const adapterStays = time.Minute

// ObserveAdapters takes the LoRA adapters that a scrape found running. Requests for one prefer the replicas that have it loaded.
func (r *Router) ObserveAdapters(now time.Duration, id string, running []string) {
	p := r.byID[id]
	if p == nil {
		return
	}
	maps.DeleteFunc(p.adapters, func(_ string, seen time.Duration) bool { return now-seen > adapterStays })
	for _, name := range running {
		if p.adapters == nil {
			p.adapters = map[string]time.Duration{}
		}
		p.adapters[name] = now
	}
}

func (p *replica) lacksAdapter(now time.Duration, model string) bool {
	if seen, ok := p.adapters[model]; ok && now-seen <= adapterStays {
		return false
	}
	return slices.ContainsFunc(p.Models, func(m Model) bool { return m.Adapter && m.Name == model })
}
