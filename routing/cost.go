package routing

import "time"

const (
	reuseWeight      = 20   // recomputing a prefix also takes cache and compute from every later request
	preferenceWeight = 0.1  // of a request's own time on an idle replica
	overflowWeight   = 20   // times the answer's duration, per whole KV cache of overflow
	fullUsage        = 0.97 // leaves room for answers to grow
)

// rankByCost prices each offer at the latency that t would add to everyone on that replica.
func (r *Router) rankByCost(now time.Duration, t *Ticket, offers []offer) []*offer {
	warmest := 0.0
	for i := range offers {
		warmest = max(warmest, offers[i].cached)
	}
	for i := range offers {
		o := &offers[i]
		r.price(now, t, o, warmest)
		o.busy = r.cannotStart(now, t, o)
	}
	if t.deferred {
		offers = narrow(offers, func(o *offer) bool { return !o.busy }) // it has waited enough for the best
	}
	return r.cheapest(offers)
}

func (r *Router) price(now time.Duration, t *Ticket, o *offer, warmest float64) {
	p := o.replica
	c, others := &p.curve, p.batch()
	own := batch{t.sequences, t.prompt + t.sequences*t.output/2}
	slowdown := c.step(own) - c[perStep]

	o.Wait = p.backlog(now)
	o.Prefill = c.prefill(o.work)
	o.Decode = t.output * (c.step(others) + slowdown)
	o.Others = others.sequences * (o.Prefill + t.output*slowdown/2)
	o.Cache = reuseWeight * c.prefill(prefillOf(o.cached, warmest))
	o.Memory = overflowWeight * o.Decode * p.overflow(t, o)
	if r.disfavours(t, p) {
		o.Preference = preferenceWeight * (o.Prefill + t.output*c.step(own))
	}
	o.Cost = o.Wait + o.Prefill + o.Decode + o.Others + o.Cache + o.Memory + o.Preference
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
	return max(p.usage(t.prompt-o.match.pinned+t.sequences*t.output)-limit, 0)
}
