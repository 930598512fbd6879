package routing

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// The weights of a cost's terms.
const (
	waitWeight       = 2    // waiting for the first token is felt more than a slower answer
	othersWeight     = 0.5  // the others are halfway through, on average
	usualWeight      = 3    // a replica's conversations come back, so its usual load says more than its present one
	reuseWeight      = 60   // recomputing a prefix also takes cache and compute from every later request
	preferenceWeight = 0.1  // of the request's own time on an idle replica
	overflowWeight   = 20   // times the answer's duration, per whole KV cache of overflow
	missWeight       = 4    // TTFT objectives, per request that misses either objective
	adapterWeight    = 0.1  // TTFT objectives, for loading an adapter and perhaps evicting another
	slightRisk       = 0.02 // any less is noise, which must not upset the balance of a lightly loaded fleet
	fullUsage        = 0.97 // of a KV cache; the rest is for answers that outgrow their estimate
)

// rankByCost prices each offer at the latency that t would add to everyone on that replica.
func (r *Router) rankByCost(now time.Duration, t *Ticket, offers []offer) []*offer {
	warmest := &offers[0]
	for i := range offers {
		if o := &offers[i]; o.cached > warmest.cached || o.cached == warmest.cached && o.match.hot < warmest.match.hot {
			warmest = o
		}
	}
	known, climate := true, climateOf(offers)
	for i := range offers {
		o := &offers[i]
		known = known && o.replica.pool.known()
		o.replica.fade(now, r.horizon(t))
		r.price(now, t, o, warmest, climate.memory())
		o.busy = r.cannotStart(now, t, o)
	}
	r.preferByLength(t, offers)
	r.preferHome(t, offers, warmest)
	if t.owed {
		offers = narrow(offers, (*offer).open) // it has waited enough for the best
	}
	ranked := r.cheapest(offers)
	if !slices.ContainsFunc(ranked, (*offer).open) || !known {
		return ranked
	}

	// Risk takes a look at the running streams, so only the finalists get one.
	for _, o := range ranked {
		harm := r.harm(now, t, o)
		o.Risk = missWeight * climate.ease() * seconds(r.options.TTFT) * max(harm+r.ownRisk(now, t, o)-slightRisk, 0)
		o.Cost += o.Risk
		o.busy = o.busy || r.mustSpare(now, t) && harm > 1 && !t.owed
	}
	slices.SortFunc(ranked, func(a, b *offer) int { return cmp.Or(cmp.Compare(a.Cost, b.Cost), cmp.Compare(a.tie, b.tie)) })
	return ranked
}

func (r *Router) price(now time.Duration, t *Ticket, o, warmest *offer, memory float64) {
	p := o.replica
	c, others := &p.curve, p.batch()
	own := batch{t.sequences, t.prompt + t.sequences*t.output/2}
	slowdown := c.step(own) - c[perStep]

	o.Wait = waitWeight * p.backlog(now)
	o.Prefill = c.prefill(o.work)
	o.Decode = t.output * (c.step(others) + slowdown)
	o.Others = othersWeight * others.sequences * (o.Prefill + t.output*slowdown)
	o.Others += usualWeight * memory * t.output * (c.step(p.usual.batch) - c[perStep])
	// Another copy of a hot prefix pays for itself, so only what lies beyond it counts as lost.
	if from := max(o.cached, warmest.match.hot); from < warmest.cached {
		o.Cache = reuseWeight * c.prefill(prefillOf(from, warmest.cached))
	}
	if p.lacksAdapter(now, t.request.Model) {
		o.Cache += adapterWeight * seconds(r.options.TTFT)
	}
	o.Memory = overflowWeight * o.Decode * p.overflow(t, o)
	o.Cost = o.Wait + o.Prefill + o.Decode + o.Others + o.Cache + o.Memory
	o.alone = c.prefill(prefillOf(0, o.cached).plus(o.work)) + t.output*c.step(own)
}

// preferByLength makes sure that, on an idle and cold fleet, the length alone chooses the precision.
func (r *Router) preferByLength(t *Ticket, offers []offer) {
	favourite := math.Inf(1)
	for i := range offers {
		if o := &offers[i]; !r.disfavours(t, o.replica) {
			favourite = min(favourite, o.alone)
		}
	}
	for i := range offers {
		if o := &offers[i]; r.disfavours(t, o.replica) && !math.IsInf(favourite, 1) {
			o.Preference = preferenceWeight*o.alone + max(favourite-o.alone, 0)
			o.Cost += o.Preference
		}
	}
}

// overflow is the share of p's KV cache by which t would not fit.
func (p *replica) overflow(t *Ticket, o *offer) float64 {
	if p.KVTokens == 0 && !p.knowsUsage {
		return 0
	}
	limit := fullUsage
	if p.preempting {
		limit -= 0.05
	}
	return max(p.usage(t.size()-o.match.pinned)-limit, 0)
}
