package routing

import (
	"slices"
	"time"
)

// A request may be split: one replica computes its prompt, and another fetches the result and writes the answer.
// Each leg is priced like a request of its own, and the pair competes with the best replica for the whole.

// Role says which legs of a split request a replica takes. The empty value means both.
type Role string

// The roles.
const (
	Prefill Role = "prefill" // It serves whole requests only if no other replica can.
	Decode  Role = "decode"  // It computes no prompt for another replica.
)

// Splitting says when a request that could be split is. The empty value leaves that to the cost.
type Splitting string

// The fixed choices.
const (
	SplitAlways Splitting = "always"
	SplitNever  Splitting = "never"
)

// Split says why a request's prompt is computed elsewhere. Costs are in seconds, as a Candidate's.
type Split struct {
	Cost, WholeCost float64       // of both legs, and of the best replica for the whole request
	Transfer        time.Duration // predicted
}

const (
	// leastSplit is the fewest tokens whose prefill can outweigh a second call and a transfer.
	leastSplit = 256
	// copyWeight prices the copy of a prompt that stays on a prefiller which also serves, and evicts its conversations.
	// It is in prefills of that prompt. Less splits more among replicas of both roles, and costs cache hits.
	copyWeight = 10
)

// legs links the two tickets of a split request.
type legs struct {
	prefill *Ticket // of the ticket that answers
	decoder *Ticket // of the ticket that prefills, until it ends
	isLeg   bool    // It only prefills.
	moved   float64 // tokens to transfer
	away    bool    // Its prompt is still being computed elsewhere.
}

// Prefill returns the ticket of the replica that computes the prompt, or nil unless the request was split.
// That ticket is placed together with t, and must be passed to Finish too. Its record is of a reply of one token
// that is not streamed. The record of t is then timed from the end of that reply.
func (t *Ticket) Prefill() *Ticket { return t.prefill }

func (p *replica) prefillsForOthers() bool { return p.Transfers != "" && p.Role != Decode }
func (p *replica) takesTransfers() bool    { return p.Transfers != "" && p.Role != Prefill }

// pairing is a way to split a request.
type pairing struct{ prefiller, decoder *offer }

func (p pairing) cost() float64 { return p.prefiller.Cost + p.decoder.Cost }
func (p pairing) open() bool    { return p.prefiller.open() && p.decoder.open() }

// splitScratch is the space of one decision. Each leg needs offers and a ranking of its own.
type splitScratch struct {
	prefillers, decoders             []offer
	rankedPrefillers, rankedDecoders []*offer
}

// trySplit reports whether t is to be split. It has then been placed, unless it must wait for one of the two replicas.
func (r *Router) trySplit(now time.Duration, t *Ticket, offers []offer) bool {
	if !t.request.Splittable || !t.model.transfers.possible || r.options.Split == SplitNever || t.sequences > 1 {
		return false
	}
	always := r.options.Split == SplitAlways
	if !always && t.prompt < leastSplit {
		return false
	}
	r.priced = append(r.priced[:0], offers...)
	whole := *r.rank(now, t, r.priced)[0]
	if !always && (whole.work.tokens < leastSplit || whole.cached >= warmShare*t.prompt) {
		return false
	}
	leg := t.newLeg()
	defer func() {
		if leg.phase == queued { // A leg that was only priced must keep no replica's next opening.
			leg.phase = finished
		}
	}()
	best, found := r.bestPair(now, t, leg, offers)
	if !found {
		return false
	}
	chargeLostPrefix(&whole, best.prefiller, offers, r.split.prefillers)
	if !always && !r.prefersSplit(t, best, &whole) {
		t.model.transfers.doubt()
		return false
	}
	if best.open() {
		r.placeSplit(now, t, leg, best, whole.Cost)
		return true
	}
	for _, o := range [...]*offer{best.prefiller, best.decoder} {
		if o.busy {
			o.replica.keepFor(t)
		}
	}
	return true
}

// prefersSplit compares costs. The scores of other policies cannot be compared, so those split what a prefill pool can take.
func (r *Router) prefersSplit(t *Ticket, best pairing, whole *offer) bool {
	switch {
	case r.score != nil:
		return best.prefiller.replica.Role == Prefill
	case best.open() != whole.open() && (t.owed || whole.open()): // Waiting for two replicas costs more than it seems to.
		return best.open()
	}
	return best.cost() < whole.Cost
}

// rank orders offers by the policy in use. The result is valid until the next ranking.
func (r *Router) rank(now time.Duration, t *Ticket, offers []offer) []*offer {
	if r.score == nil {
		return r.rankByCost(now, t, offers)
	}
	r.score(r, t, offers)
	return r.cheapest(offers)
}

func (t *Ticket) newLeg() *Ticket {
	leg := &Ticket{request: t.request, model: t.model, traffic: t.traffic, prompt: t.prompt, output: 1, sequences: 1, standing: t.standing}
	leg.isLeg, leg.followUp, leg.before, leg.ttft, leg.tpot = true, t.followUp, t.before, t.ttft, t.tpot
	q := &leg.request
	q.MaxTokens = 1
	q.Stream = true // The end of its prefill is seen, and need not be predicted.
	return leg
}

// bestPair returns the cheapest two replicas that can exchange KV.
func (r *Router) bestPair(now time.Duration, t, leg *Ticket, offers []offer) (best pairing, found bool) {
	s := &r.split
	if !r.offerPrefill(now, leg) || !r.offerDecode(t, offers) {
		return best, false
	}
	s.rankedPrefillers = append(s.rankedPrefillers[:0], r.rank(now, leg, s.prefillers)...)
	s.rankedDecoders = append(s.rankedDecoders[:0], r.rank(now, t, s.decoders)...)
	for _, d := range s.rankedDecoders {
		i := slices.IndexFunc(s.rankedPrefillers, func(p *offer) bool { return p.replica != d.replica && p.replica.Transfers == d.replica.Transfers })
		if i < 0 {
			continue
		}
		if next := (pairing{s.rankedPrefillers[i], d}); !found || next.cost() < best.cost() || next.cost() == best.cost() && !best.open() {
			best, found = next, true
		}
	}
	return best, found
}

// offerPrefill finds the replicas that could compute the leg's prompt, and reports whether there are any.
func (r *Router) offerPrefill(now time.Duration, leg *Ticket) bool {
	s, others := &r.split, r.offers
	r.offers = s.prefillers // The offers for the whole request are still in use.
	s.prefillers = r.available(now, leg, r.eligible(now, leg))
	s.prefillers, r.offers = keep(s.prefillers, func(o *offer) bool {
		return (o.maxLen == 0 || float64(o.maxLen) > leg.prompt) && !slices.Contains(leg.request.Avoid, o.replica.ID)
	}), others
	r.matchPrefixes(leg, s.prefillers)
	return len(s.prefillers) > 0
}

// offerDecode turns the offers for the whole request into offers to fetch its prompt, and reports whether there are any.
func (r *Router) offerDecode(t *Ticket, offers []offer) bool {
	s := &r.split
	s.decoders = s.decoders[:0]
	for _, o := range offers {
		if o.replica.takesTransfers() {
			o.transfer = t.model.transfers.seconds(&o.replica.curve, o.work.tokens)
			o.cached, o.restore, o.work = t.prompt, 0, work{}
			s.decoders = append(s.decoders, o)
		}
	}
	return len(s.decoders) > 0
}

// chargeLostPrefix adds to each side the cost of recomputing what only the other side's replicas hold.
func chargeLostPrefix(whole, prefiller *offer, wholes, prefillers []offer) {
	charge := func(o *offer, own, others []offer) {
		warmest := func(offers []offer) offer {
			return slices.MaxFunc(offers, func(a, b offer) int { return int(a.cached - b.cached) })
		}
		other := warmest(others)
		if from := max(warmest(own).cached, other.match.popular); from < other.cached {
			lost := reuseWeight * o.replica.curve.prefill(prefillOf(from, other.cached))
			o.Cache, o.Cost = o.Cache+lost, o.Cost+lost
		}
	}
	charge(whole, wholes, prefillers)
	charge(prefiller, prefillers, wholes)
}

// placeSplit reserves both replicas at once, so that a computed prompt never waits for a place to go to.
func (r *Router) placeSplit(now time.Duration, t, leg *Ticket, best pairing, wholeCost float64) {
	s, d := &r.split, best.decoder
	first := func(o *offer, ranked []*offer) []*offer {
		i := slices.Index(ranked, o)
		ranked[0], ranked[i] = ranked[i], ranked[0]
		return ranked
	}
	r.describe(now, leg, first(best.prefiller, s.rankedPrefillers))
	r.reserve(now, leg, best.prefiller)

	t.prefill, leg.decoder, t.moved = leg, t, max(t.prompt-d.match.tokens, 0)
	d.counted = Signal{}
	r.place(now, t, first(d, s.rankedDecoders))
	d.replica.startDecoding(now, t) // It has no prefill there for others to wait behind.
	t.setAway(true)

	p := &t.placement
	p.Split = &Split{Cost: best.cost(), WholeCost: wholeCost, Transfer: duration(d.transfer)}
	p.PromptTokens, p.CachedTokens, p.Miss = leg.placement.PromptTokens, leg.placement.CachedTokens, leg.placement.Miss
	p.PredictedTTFT = leg.placement.PredictedTTFT + duration(d.transfer+d.replica.curve.seconds(firstToken(work{}, d.replica.batch())))
	t.late = now-t.request.Arrival+p.PredictedTTFT > t.ttft
}

// setAway takes a decoder's ticket out of its replica's running batch while its prompt is elsewhere, or puts it back.
func (t *Ticket) setAway(away bool) {
	if away && !t.away {
		t.replica.running.add(-t.sequences, -t.prompt)
	} else if t.away && !away {
		t.replica.running.add(t.sequences, t.prompt)
	}
	t.away = away
}

// endLeg comes before a ticket leaves the ledger. If it only prefilled, its decoder's transfer begins now.
func (t *Ticket) endLeg(now time.Duration) {
	t.setAway(false)
	if d := t.decoder; d != nil && d.away {
		d.replica.settle(now)
		d.setAway(false)
		d.firstAt, d.atFirst, d.madeAt, d.workedAt = now, d.replica.meter, now, d.replica.worked(now)
	}
	t.decoder = nil
}
