package routing

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// The weights of a cost's terms. Each was chosen on the workloads of docs/benchmarks.md.
const (
	// waitWeight counts a second before the first token as this many after it. More shortens TTFT, and evens out
	// batches less.
	waitWeight = 2
	// othersWeight is the share of a delay that the replica's other requests suffer: they are halfway through, on average.
	othersWeight = 0.5
	// usualWeight prices a replica's usual load, since its conversations come back. More evens out conversations,
	// and is slower to use a replica that is idle for a moment.
	usualWeight = 3
	// reuseWeight prices recomputing what another replica holds, which takes cache and compute from every later
	// request. More keeps hit rates high, and leaves conversations on a crowded replica.
	reuseWeight = 60
	// preferenceWeight is the share of a request's own time that the precision which its length prefers is worth.
	// More keeps lengths apart, and lets one pool fill while the other idles.
	preferenceWeight = 0.1
	// overflowWeight is the answers' durations that a whole KV cache of overflow costs. More moves a request off a
	// full replica sooner, and loses its prefix.
	overflowWeight = 20
	// missWeight is the TTFT objectives that a request which misses either objective costs. More meets more
	// objectives, and is worse for the mean and for those who miss.
	missWeight = 4
	// adapterWeight is the TTFT objectives that loading an adapter costs. More loads fewer, on fewer replicas.
	adapterWeight = 0.1
	// slightRisk is the chance of a miss that counts as none. Less lets noise unbalance a lightly loaded fleet.
	slightRisk = 0.02
	// fullUsage is the share of a KV cache that may be filled. The rest saves answers that outgrow their estimate
	// from preemption.
	fullUsage = 0.97
)

// rankByCost prices each offer at the latency that t would add to everyone on that replica.
func (r *Router) rankByCost(now time.Duration, t *Ticket, offers []offer) []*offer {
	warmest := &offers[0]
	for i := range offers {
		if o := &offers[i]; o.cached > warmest.cached || o.cached == warmest.cached && o.match.popular < warmest.match.popular {
			warmest = o
		}
	}
	known, relevance := true, usualRelevance(offers)
	for i := range offers {
		o := &offers[i]
		known = known && o.replica.pool.known()
		o.replica.fade(now, r.horizon(t))
		r.price(now, t, o, warmest, relevance)
		o.busy = r.cannotStart(now, t, o)
	}
	r.preferByLength(t, offers)
	r.preferHome(t, offers, warmest)
	if t.owed && t.home == nil {
		offers = narrow(offers, (*offer).open) // it has waited enough for the best, and has no cache to lose
	}
	ranked := r.cheapest(offers)
	if !slices.ContainsFunc(ranked, (*offer).open) || !known {
		return ranked
	}

	// Risk takes a look at the running streams, so only the finalists get one.
	for _, o := range ranked {
		harm := r.harm(now, t, o)
		o.Risk = missWeight * seconds(t.ttft) * max(harm+t.ownRisk(now, o)-slightRisk, 0)
		o.Cost += o.Risk
		o.busy = o.busy || t.yieldsToStreams(now) && harm > 1 && !t.owed
	}
	slices.SortFunc(ranked, func(a, b *offer) int { return cmp.Or(cmp.Compare(a.Cost, b.Cost), cmp.Compare(a.tie, b.tie)) })
	return ranked
}

func (r *Router) price(now time.Duration, t *Ticket, o, warmest *offer, usualRelevance float64) {
	p := o.replica
	c, others := &p.curve, p.batch()
	own := batch{t.sequences, t.prompt + t.sequences*t.output/2}
	slowdown := c.step(own) - c[perStep]

	o.Wait = waitWeight * (p.backlog(now) + o.transfer)
	o.compute = c.prefill(o.work)
	o.Prefill = o.compute + o.restoreTime()
	o.Decode = t.output * (c.step(others) + slowdown)
	o.Others = othersWeight * others.sequences * (o.compute + t.output*slowdown)
	o.Others += usualWeight * usualRelevance * t.output * (c.step(p.usual.batch) - c[perStep])
	// Another copy of a popular prefix pays for itself, so only what lies beyond it counts as lost.
	if from := max(o.cached, warmest.match.popular); from < warmest.cached {
		o.Cache = reuseWeight * c.prefill(prefillOf(from, warmest.cached))
	}
	if p.lacksAdapter(now, t.request.Model) {
		o.Cache += adapterWeight * seconds(r.options.TTFT)
	}
	if t.isLeg && p.Role != Prefill {
		o.Cache += copyWeight * o.compute
	}
	o.Memory = overflowWeight * o.Decode * p.overflow(t)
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
func (p *replica) overflow(t *Ticket) float64 {
	if p.KVTokens == 0 && !p.knowsUsage || p.usage(t.size()) <= fullUsage {
		return 0
	}
	return max(p.usage(t.size()-p.alreadyResident(t))-fullUsage, 0)
}
