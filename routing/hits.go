package routing

import "math"

const (
	hitMemory   = 0.98 // per reply or scrape
	hitPrior    = 2000 // tokens of imagined evidence that the shadow is right
	hitRounding = 512  // engines cache whole blocks, of up to this many tokens
)

// hitRecord compares the hits that a shadow promised with those that its replica reported.
type hitRecord struct {
	promised, found float64 // tokens, fading
	size            float64 // the logarithm of the shadow's size over the replica's KV capacity
	inReplies       bool    // replies carry cached_tokens, so the counters are not needed

	// Since the last scrape.
	sent, sentPromised float64
	hits, queries      Signal
}

// trust is the share of a promised hit that comes true.
func (h *hitRecord) trust() float64 {
	const slack = 1.1 // for rounding to blocks and tokens
	return min(1, slack*(h.found+hitPrior)/(h.promised+hitPrior))
}

func (h *hitRecord) note(promised, found float64) {
	h.promised = h.promised*hitMemory + promised
	h.found = h.found*hitMemory + found
}

// reply learns from one reply's cached_tokens. A hit that failed shrinks the shadow; one that surprised grows it.
func (h *hitRecord) reply(promised, found float64) {
	h.inReplies = true
	if promised > 0 {
		h.note(promised, min(found, promised))
	}
	switch {
	case found < promised*0.7-hitRounding:
		h.size = max(h.size-0.02, math.Log(0.25))
	case promised < found*0.7-hitRounding:
		h.size = min(h.size+0.02, math.Log(4))
	case h.size < 0:
		h.size += 0.0005
	}
}

// scrape learns from the replica's counters of tokens looked up and found.
func (h *hitRecord) scrape(hits, queries Signal) {
	usable := hits.Known && queries.Known && h.hits.Known && h.queries.Known && hits.Value >= h.hits.Value && queries.Value >= h.queries.Value
	if usable && queries.Value == h.queries.Value {
		return // what was sent has not been looked up yet
	}
	if usable && !h.inReplies && h.sent > 0 {
		// Rates, not counts: the counters include other clients' traffic, and old engines count blocks.
		h.note(h.sentPromised, h.sent*(hits.Value-h.hits.Value)/(queries.Value-h.queries.Value))
	}
	h.sent, h.sentPromised, h.hits, h.queries = 0, 0, hits, queries
}

// trimShadow makes room in the shadow for what the replica holds besides.
func (p *replica) trimShadow() {
	p.shadow.trim(p.capacity()*math.Exp(p.hits.size) - p.private - p.foreign.context)
}
