package routing

import "math"

const (
	// hitMemory is how much of the record of hits survives each reply or scrape. More is steadier, and slower to
	// notice a cache that has stopped working.
	hitMemory = 0.98
	// hitPrior is the tokens of assumed evidence that the index is right, so that one small miss changes little.
	hitPrior = 2000
	// A hit is off when it differs from its promise by more than hitTolerance and an engine's largest block.
	// Tighter bounds would take errors in estimated tokens for errors in the index.
	hitTolerance = 0.7
	largestBlock = 512
	// trustSlack is the part of a promise that rounding to blocks and tokens may take without costing any trust.
	trustSlack = 1.1

	// The counters are taken to cover the requests that were sent if their tokens agree to sameRequests. Less learns
	// from more scrapes, and from some that cover other requests.
	sameRequests = 0.8

	// Each hit that is off moves the index's size by sizeStep, and each true one restores sizeRecovery of a size that
	// has shrunk. Larger steps correct a wrong capacity sooner, and let noise move a right one.
	sizeStep     = 0.02
	sizeRecovery = 0.0005
	sizeRange    = 4 // the most by which the size may differ from the KV capacity, either way
)

// expectation is what a cache index said of some requests, in tokens.
type expectation struct {
	prompt    float64
	promised  float64 // in either cache
	restore   float64 // of those, in the host cache alone
	depth     float64 // how large the host cache must be for that
	forgotten float64 // what the replica once had, and is thought to have evicted
}

func (e *expectation) add(more expectation) {
	e.prompt, e.promised, e.restore = e.prompt+more.prompt, e.promised+more.promised, e.restore+more.restore
	e.depth, e.forgotten = max(e.depth, more.depth), e.forgotten+more.forgotten
}

// hitRecord compares the hits that an index promised with those that its replica reported.
type hitRecord struct {
	promised, found float64 // tokens, fading
	size            float64 // the logarithm of the index's size over the replica's KV capacity
	inReplies       bool    // replies carry cached_tokens, so the counters are not needed

	sent          expectation // since the counters were last compared
	hits, queries Signal      // the counters then
}

// trust is the share of a promised hit that comes true.
func (h *hitRecord) trust() float64 {
	return min(1, trustSlack*(h.found+hitPrior)/(h.promised+hitPrior))
}

func (h *hitRecord) note(promised, found float64) {
	h.promised = h.promised*hitMemory + promised
	h.found = h.found*hitMemory + found
}

// learnFromReply takes one reply's cached_tokens. A hit that failed shrinks the index, and an unexpected one grows it.
func (p *replica) learnFromReply(e expectation, found float64) {
	h := &p.cache.hits
	h.inReplies = true
	if e.promised > 0 {
		h.note(e.promised, min(found, e.promised))
	}
	p.learnHostSize(e, found)
	switch {
	case found < (e.promised-e.restore)*hitTolerance-largestBlock:
		h.size = max(h.size-sizeStep, -math.Log(sizeRange))
	case e.promised < found*hitTolerance-largestBlock && p.cache.host == nil:
		h.size = min(h.size+sizeStep, math.Log(sizeRange))
	case h.size < 0:
		h.size += sizeRecovery
	}
}

// learnFromCounters takes a scrape's counters of tokens looked up and found.
func (p *replica) learnFromCounters(s Signals) {
	h := &p.cache.hits
	hits, queries := Signal{s.CacheHits.Value + s.HostHits.Value, s.CacheHits.Known}, s.CacheQueries
	if s.HostHits.Value > 0 {
		p.noteHostCache()
	}
	usable := hits.Known && queries.Known && h.hits.Known && h.queries.Known && hits.Value >= h.hits.Value && queries.Value >= h.queries.Value
	asked := queries.Value - h.queries.Value
	if usable && asked == 0 {
		return // what was sent has not been looked up yet
	}
	if usable && !h.inReplies && h.sent.prompt > 0 {
		// This compares rates, because the counters include other clients' traffic, and old engines count blocks.
		found := h.sent.prompt * (hits.Value - h.hits.Value) / asked
		h.note(h.sent.promised, found)
		if min(asked, h.sent.prompt) > sameRequests*max(asked, h.sent.prompt) {
			p.learnHostSize(h.sent, found)
		}
	}
	h.sent, h.hits, h.queries = expectation{}, hits, queries
}
