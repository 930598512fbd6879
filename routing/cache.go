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

	// Each hit that is off moves the index's size by sizeStep, and each true one restores sizeRecovery of a size that
	// has shrunk. Larger steps correct a wrong capacity sooner, and let noise move a right one.
	sizeStep     = 0.02
	sizeRecovery = 0.0005
	sizeRange    = 4 // the most by which the size may differ from the KV capacity, either way
)

// cacheIndex is what one replica's prefix cache is thought to hold: its shadow. It says nothing of what running
// requests occupy, which is the ledger's business.
type cacheIndex struct {
	gpu  *prefixTree
	hits hitRecord
}

func newCacheIndex() cacheIndex { return cacheIndex{gpu: newPrefixTree()} }

// notePrompt adds the prompt of a ticket that has just been placed.
func (p *replica) notePrompt(t *Ticket) {
	if !p.NoPrefixCache {
		t.indexed = p.cache.gpu.pin(t)
	}
	p.cache.hits.send(t.prompt, t.promised)
	p.trimIndex()
}

// noteAnswer lets a finished ticket's prompt age. What it added is forgotten unless the replica computed it.
func (p *replica) noteAnswer(t *Ticket, answer float64, computed bool) {
	t.indexed.release(answer)
	if !computed && t.placement.CachedBlocks < len(t.request.Blocks) {
		t.indexed.dropTail()
	}
	t.indexed = pin{}
	p.trimIndex()
}

// trimIndex makes room in the index for what the replica holds besides.
func (p *replica) trimIndex() {
	p.cache.gpu.trim(p.events.margin(p.cache.gpu)*p.capacity()*math.Exp(p.cache.hits.size) - p.private - p.foreign.context)
}

// hitRecord compares the hits that an index promised with those that its replica reported.
type hitRecord struct {
	promised, found float64 // tokens, fading
	size            float64 // the logarithm of the index's size over the replica's KV capacity
	inReplies       bool    // replies carry cached_tokens, so the counters are not needed

	// Since the last scrape.
	sent, sentPromised float64
	hits, queries      Signal
}

// trust is the share of a promised hit that comes true.
func (h *hitRecord) trust() float64 {
	return min(1, trustSlack*(h.found+hitPrior)/(h.promised+hitPrior))
}

func (h *hitRecord) note(promised, found float64) {
	h.promised = h.promised*hitMemory + promised
	h.found = h.found*hitMemory + found
}

func (h *hitRecord) send(prompt, promised float64) {
	h.sent, h.sentPromised = h.sent+prompt, h.sentPromised+promised
}

// reply learns from one reply's cached_tokens. A hit that failed shrinks the index, and an unexpected one grows it.
func (h *hitRecord) reply(promised, found float64) {
	h.inReplies = true
	if promised > 0 {
		h.note(promised, min(found, promised))
	}
	switch {
	case found < promised*hitTolerance-largestBlock:
		h.size = max(h.size-sizeStep, -math.Log(sizeRange))
	case promised < found*hitTolerance-largestBlock:
		h.size = min(h.size+sizeStep, math.Log(sizeRange))
	case h.size < 0:
		h.size += sizeRecovery
	}
}

// scrape learns from the replica's counters of tokens looked up and found.
func (h *hitRecord) scrape(hits, queries Signal) {
	usable := hits.Known && queries.Known && h.hits.Known && h.queries.Known && hits.Value >= h.hits.Value && queries.Value >= h.queries.Value
	if usable && queries.Value == h.queries.Value {
		return // what was sent has not been looked up yet
	}
	if usable && !h.inReplies && h.sent > 0 {
		// This compares rates, because the counters include other clients' traffic, and old engines count blocks.
		h.note(h.sentPromised, h.sent*(hits.Value-h.hits.Value)/(queries.Value-h.queries.Value))
	}
	h.sent, h.sentPromised, h.hits, h.queries = 0, 0, hits, queries
}
