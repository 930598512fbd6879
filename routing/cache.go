package routing

import (
	"math"
	"time"
)

// cacheIndex is what one replica's prefix caches are thought to hold: its shadow. It says nothing of what running
// requests occupy, which is the ledger's business.
type cacheIndex struct {
	gpu  *prefixTree
	host *hostCache // nil unless the replica has shown one
	hits hitRecord
}

// indexed is a live request's hold on its replica's cache index, and what the index expected of it.
type indexed struct {
	onGPU, onHost pin
	expected      expectation
}

func newCacheIndex() cacheIndex { return cacheIndex{gpu: newPrefixTree()} }

// findCached sets what the offer's replica need not compute of t's prompt, and how much of that it must restore.
func (o *offer) findCached(t *Ticket) {
	p := o.replica
	if p.NoPrefixCache {
		return
	}
	o.match = p.cache.gpu.match(t)
	if p.events.epoch > 0 {
		o.match, o.counted = p.events.confirm(o.match, t, false)
	}
	if p.cache.host == nil {
		return
	}
	if whole, counted := p.events.confirm(p.cache.host.match(t), t, true); whole.blocks > o.match.blocks && whole.tokens > o.match.tokens {
		o.match, o.restore, o.counted = whole, whole.tokens-o.match.tokens, counted
	}
}

// largestCache returns the tier that keeps prompts longest, and its size in tokens.
// A host cache holds a copy of the GPU's, so the two do not add up.
func (p *replica) largestCache() (*prefixTree, float64) {
	gpu := p.gpuCacheSize()
	if host := p.cache.host; host != nil && host.size > gpu {
		return host.prefixTree, host.size
	}
	return p.cache.gpu, gpu
}

func (p *replica) gpuCacheSize() float64 { return p.capacity() * math.Exp(p.cache.hits.size) }

// noteHostCache starts to index a host cache, if the replica was not known to have one.
func (p *replica) noteHostCache() {
	if p.cache.host == nil && !p.NoPrefixCache {
		p.cache.host = newHostCache(p.capacity(), float64(p.HostKVTokens))
	}
}

// describeCache follows what the replica reports of its host cache.
func (p *replica) describeCache() {
	p.cache.host = nil
	if p.HostCache || p.HostKVTokens > 0 {
		p.noteHostCache()
	}
}

// notePrompt adds the prompt of a ticket that has just been placed.
func (p *replica) notePrompt(t *Ticket, o *offer) {
	c := &p.cache
	t.expected = expectation{prompt: t.prompt, promised: o.match.tokens, restore: o.restore}
	if o.restore > 0 {
		t.expected.depth = c.host.depth(o.match.last)
	}
	if t.before.replica == p {
		t.expected.forgotten = max(t.before.tokens-o.match.tokens, 0)
	}
	c.hits.sent.add(t.expected)
	p.pinPrompt(t)
	p.trimIndex()
}

func (p *replica) pinPrompt(t *Ticket) {
	if !p.NoPrefixCache {
		t.onGPU = p.cache.gpu.pin(t)
	}
	if p.cache.host != nil {
		t.onHost = p.cache.host.pin(t)
	}
}

// noteAnswer lets a finished ticket's prompt age. What it added is forgotten unless the replica computed it.
func (p *replica) noteAnswer(now time.Duration, t *Ticket, answer float64, computed bool) {
	t.onGPU.release(now, answer)
	t.onHost.release(now, 0) // by default vLLM copies only prompts to the host
	if !computed && t.placement.CachedBlocks < len(t.request.Blocks) {
		t.onGPU.dropTail()
		t.onHost.dropTail()
	}
	t.onGPU, t.onHost = pin{}, pin{}
	p.trimIndex()
}

// trimIndex makes room in the index for what the replica holds besides.
func (p *replica) trimIndex() {
	p.cache.gpu.trim(p.events.margin(p.cache.gpu)*p.gpuCacheSize() - p.private - p.foreign.context)
	if host := p.cache.host; host != nil {
		host.trim(host.size)
	}
}
