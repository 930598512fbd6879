package routing

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// lengthMargin pads an estimated prompt, since an engine may cut the answer rather than refuse. More sends more
	// requests to the replicas with the largest limit.
	lengthMargin = 1.1
	// longAnswer is the room for an answer with no limit, in mean answers. It trades the same.
	longAnswer = 4
	// maxCandidates is how many replicas get the costly look at their risk, and appear in a Placement.
	maxCandidates = 8
)

// offer is one replica's part in one decision.
type offer struct {
	Candidate
	listing
	match   match
	cached  float64 // tokens that the replica is expected to reuse
	restore float64 // of the match, the tokens that only its host cache has
	compute float64 // seconds of prefill
	work    work    // the prefill that remains
	tie     uint64  // the lowest wins among equal costs
	alone   float64 // seconds that the request would take on this replica if it were cold and idle
	busy    bool    // the replica could not start the request now

	transfer float64 // seconds to fetch the prompt from another replica
	counted  Signal  // match.tokens as the engine counts them, if its events say
}

// ttft predicts the seconds from now to the first token.
func (o *offer) ttft(now time.Duration) float64 {
	p := o.replica
	return p.backlog(now) + p.curve.seconds(firstToken(o.work, p.batch())) + o.restoreTime() + o.transfer
}

func (o *offer) restoreTime() float64 { return o.replica.curve[perRestore] * o.restore }

func (t *Ticket) allows(h listing) bool {
	return h.replica.state == Healthy && t.suits(h) && (!t.isLeg || h.replica.prefillsForOthers())
}

func (t *Ticket) suits(h listing) bool {
	q := &t.request
	return (q.Pin == "" || q.Pin == h.replica.Precision) && (q.LongerThan == 0 || h.maxLen > q.LongerThan) &&
		(len(q.Only) == 0 || slices.Contains(q.Only, h.replica.ID)) && (len(q.Pools) == 0 || slices.Contains(q.Pools, h.replica.Pool))
}

// eligible returns the replicas that may serve t, busy or not. They are valid until the next call.
func (r *Router) eligible(now time.Duration, t *Ticket) []offer {
	name, q := r.names[t.request.Model], &t.request
	if name == nil {
		return nil
	}
	offers, largest := r.offers[:0], 0
	for _, h := range name.listings {
		if t.allows(h) {
			h.replica.settle(now)
			offers, largest = append(offers, offer{listing: h}), max(largest, h.maxLen)
		}
	}
	r.offers = offers

	// Length is an estimate, so it never refuses: what seems to fit nowhere goes to the largest limit.
	fitting := func(offers []offer, need float64) []offer {
		need = min(need, float64(largest))
		return narrow(offers, func(o *offer) bool { return o.maxLen == 0 || float64(o.maxLen) >= need })
	}
	if len(q.Avoid) > 0 { // a margin, or room for all the output, is not worth a replica that has failed
		offers = narrow(fitting(offers, t.contextLikely()), func(o *offer) bool { return !slices.Contains(q.Avoid, o.replica.ID) })
	}
	offers = t.byRole(fitting(offers, t.contextNeeded()))
	if len(q.PreferPools) > 0 && now < q.PreferUntil {
		offers = narrow(offers, func(o *offer) bool { return slices.Contains(q.PreferPools, o.replica.Pool) })
	}
	if q.Prefer != "" {
		offers = narrow(offers, func(o *offer) bool { return o.replica.Precision == q.Prefer })
	}
	if r.options.NoSpill {
		offers = narrow(offers, func(o *offer) bool { return !r.disfavours(t, o.replica) })
	}
	t.lane = 0
	for i := range offers {
		t.lane += offers[i].replica.seed
	}
	return offers
}

func (t *Ticket) contextNeeded() float64 {
	prompt := t.prompt
	if t.request.Tokens == 0 {
		prompt *= lengthMargin
	}
	if t.request.MaxTokens > 0 {
		return prompt + float64(t.request.MaxTokens)
	}
	return prompt + longAnswer*t.output
}

// contextLikely has no margin, and room for a long answer but not the longest. An engine refuses a max_tokens above its limit.
func (t *Ticket) contextLikely() float64 {
	limit := float64(t.request.MaxTokens)
	return max(limit, t.prompt+min(longAnswer*t.output, cmp.Or(limit, math.Inf(1))))
}

// available drops the replicas that are at their limit, and newcomers that have their share for now.
func (r *Router) available(now time.Duration, t *Ticket, offers []offer) []offer {
	warm, load := 0, 0
	for i := range offers {
		if p := offers[i].replica; now >= p.warmAt {
			warm, load = warm+1, load+len(p.tickets)
		}
	}
	limit := r.options.ReplicaConcurrency
	if limit == 0 && warm == len(offers) {
		return offers
	}
	return keep(offers, func(o *offer) bool {
		p := o.replica
		if limit > 0 && (len(p.tickets) >= limit || p.keptFrom(t)) {
			p.keepFor(t)
			return false
		}
		if now >= p.warmAt || warm == 0 {
			return true
		}
		share := 1 - float64(p.warmAt-now)/float64(warmUp)
		return float64(len(p.tickets)) <= share*float64(load)/float64(warm)
	})
}

// narrow keeps the offers that pass, unless none does.
func narrow(offers []offer, pass func(*offer) bool) []offer {
	if kept := keep(offers, pass); len(kept) > 0 {
		return kept
	}
	return offers
}

// keep moves the offers that pass to the front and returns them. It changes nothing if none does.
func keep(offers []offer, pass func(*offer) bool) []offer {
	n := 0
	for i := range offers {
		if pass(&offers[i]) {
			if n != i {
				offers[n] = offers[i]
			}
			n++
		}
	}
	return offers[:n]
}

func (r *Router) roomier(t *Ticket, maxLen int) bool {
	return maxLen > 0 && slices.ContainsFunc(r.names[t.request.Model].listings, func(h listing) bool { return h.maxLen > maxLen && t.suits(h) })
}

// matchPrefixes works out how much of t's prompt each replica would have to compute.
func (r *Router) matchPrefixes(t *Ticket, offers []offer) {
	t.mostCached = 0
	key, fitted := r.random.Uint64(), true
	for i := range offers {
		fitted = fitted && offers[i].replica.pool.trusted
	}
	if blocks := t.request.Blocks; len(blocks) > 0 && r.score == nil {
		key = blocks[0].Hash
	}
	for i := range offers {
		o := &offers[i]
		p := o.replica
		p.curve = p.expectedCurve(t.model, fitted)
		o.tie = rendezvous(key, p)
		o.findCached(t)
		t.mostCached = max(t.mostCached, o.match.tokens)
		prompt := t.prompt
		if o.maxLen > 0 {
			prompt = min(prompt, float64(o.maxLen)*t.sequences) // any more is refused at once
		}
		o.cached = min(o.match.tokens*p.cache.hits.trust(), prompt)
		o.work = prefillOf(o.cached, prompt)
	}
}

// rendezvous gives each key its own order of the replicas, the same in every router.
func rendezvous(key uint64, p *replica) uint64 {
	const odd = 0x9e3779b97f4a7c15
	x := (key ^ p.seed) * odd
	x = (x ^ x>>32) * odd
	return x ^ x>>29
}

func (o *offer) cheaper(than *offer) bool {
	return o.Cost < than.Cost || o.Cost == than.Cost && o.tie < than.tie
}

// cheapest returns the few cheapest offers, in order. They are valid until the next call.
func (r *Router) cheapest(offers []offer) []*offer {
	ranked := r.ranked[:0]
	for i := range offers {
		o := &offers[i]
		if len(ranked) < maxCandidates {
			ranked = append(ranked, o)
		} else if o.cheaper(ranked[maxCandidates-1]) {
			ranked[maxCandidates-1] = o
		} else {
			continue
		}
		for j := len(ranked) - 1; j > 0 && o.cheaper(ranked[j-1]); j-- {
			ranked[j], ranked[j-1] = ranked[j-1], o
		}
	}
	return ranked
}
