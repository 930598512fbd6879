package routing

import (
	"cmp"
	"math"
	"sort"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// An engine that publishes KV events says exactly what it has evicted. The prefix tree still says which prompts share
// what, and each of its runs points to the engine's own blocks for the last prompt that used it.

// treeMargin is how much larger than the cache a tree may grow while events decide what is left of it.
// Less forgets prompts whose tokens were overestimated. More takes memory.
const treeMargin = 1.25

// CacheEvents is what one engine has announced of its caches. Calls must be quick.
type CacheEvents interface {
	// Used notes that a request has ended, and returns its blocks. The prompt is named by the Hash of its last Block.
	Used(prompt uint64) Chain
}

// Chain is an engine's blocks for one prompt and its answer.
type Chain interface {
	// Held says what is left of the chain, which had so many tokens.
	Held(tokens int) Held
}

// Held is the most leading tokens of a Chain that an engine has, on the GPU alone and with its host cache.
type Held struct {
	GPU, Host int
	BlockSize int  // 0 if unknown
	Exact     bool // GPU is more than an upper bound.
}

// FollowCache has a replica's cache judged by its events from now on. With nil it is estimated again.
func (r *Router) FollowCache(_ time.Duration, id string, events CacheEvents) {
	p := r.byID[id]
	if p == nil || p.events.source == events {
		return
	}
	p.events = followed{source: events, epoch: p.events.epoch + 1}
	if events != nil {
		p.events.older = &witness{Chain: events.Used(0), epoch: p.events.epoch}
	}
	p.trimIndex()
}

// followed is a replica's source of KV events.
type followed struct {
	source CacheEvents // nil while there is none
	epoch  int32       // counts the changes of source
	older  *witness    // stands for the prompts that ended before the source began
	err    average     // of the cached tokens that placements expected, with events or without
}

// witness is the last prompt that used a run, with the engine's own count of its tokens.
type witness struct {
	Chain
	epoch         int32 // of its source
	bytes         int32
	prompt, total float32 // total includes the answer
}

// noteEnd ties a computed prompt to the engine's blocks, or without events unties it. The prompt must still be pinned.
func (f *followed) noteEnd(t *Ticket, record *timing.Record) {
	counted := record.Exact && record.PromptTokens > 0 && t.sequences == 1
	if counted && record.CachedKnown && t.prefill == nil {
		f.err.add(min(math.Abs(float64(t.placement.CachedTokens-record.CachedTokens))/float64(record.PromptTokens), 1), 1, shareMemory)
	}
	if computed := record.Outcome == timing.OK || t.made > 0; f.epoch == 0 || !computed {
		return
	}
	var w *witness
	if blocks := t.request.Blocks; f.source != nil && len(blocks) > 0 {
		last := blocks[len(blocks)-1]
		w = &witness{Chain: f.source.Used(last.Hash), epoch: f.epoch, bytes: last.End, prompt: float32(t.prompt)}
		if counted {
			w.prompt = float32(record.PromptTokens)
		}
		w.total = w.prompt + float32(max(t.made, float64(record.OutputTokens))/t.sequences)
	}
	for _, held := range [...]pin{t.onGPU, t.onHost} {
		for n := held.last; n != nil; n = n.parent {
			n.witness = w
		}
	}
}

// confirm returns what is left of a match, and the engine's own count of that.
func (f *followed) confirm(m match, t *Ticket, withHost bool) (match, Signal) {
	if m.last == nil || m.last.users > 0 {
		return m, Signal{}
	}
	w := cmp.Or(m.last.witness, f.older)
	if w == nil {
		return m, Signal{}
	}
	held := w.Held(int(w.total))
	if w.epoch != f.epoch && f.older != nil { // Its own events have ended, and say only what it had at most.
		since := f.older.Held(0)
		held.GPU, held.Host = min(held.GPU, since.GPU), min(held.Host, since.Host)
	}
	left := held.GPU
	if withHost {
		left = held.Host
	}
	shared := max(w.shared(m, t), 1)
	whole := int(shared) - int(shared)%max(held.BlockSize, 1)
	counted := Signal{float64(min(whole, left)), w.bytes > 0}
	tokens := m.tokens * counted.Value / shared
	if left >= whole {
		m.tokens, m.popular = tokens, min(m.popular, tokens)
		return m, counted
	}
	if live := t.tokensIn(m.last.pinnedBlocks()); live > tokens { // Live requests hold these, or are computing them.
		tokens, counted = live, Signal{}
	}
	m.blocks = sort.Search(m.blocks, func(i int) bool { return t.tokensIn(i+1) > tokens })
	m.tokens, m.popular, m.fork = tokens, min(m.popular, tokens), false
	return m, counted
}

// shared is the tokens that t has in common with the witness, as the engine counts them.
func (w *witness) shared(m match, t *Ticket) float64 {
	if w.bytes == 0 {
		return m.tokens
	}
	end := t.request.Blocks[m.blocks-1]
	tokens := float64(w.prompt) * float64(end.End) / float64(w.bytes)
	if n := m.last; m.blocks < len(t.request.Blocks) && n.hashes[len(n.hashes)-1] == end.Hash {
		tokens += n.answer
	}
	return tokens
}

// pinnedBlocks counts the blocks on the path to n that live requests use.
func (n *run) pinnedBlocks() (blocks int) {
	for ; n != nil; n = n.parent {
		if n.users > 0 {
			blocks += len(n.hashes)
		}
	}
	return blocks
}

// useEngineCount replaces the estimate of the cached part of the prompt, if events have given a count.
func (p *Placement) useEngineCount(o *offer) {
	if o.counted.Known {
		p.CachedTokens = int(o.counted.Value)
		p.PromptTokens = p.CachedTokens + max(p.PromptTokens-int(o.match.tokens), 0)
	}
}

// margin is how much larger than its cache a tree may be. It is 1 unless events decide what is left of the oldest prompt.
func (f *followed) margin(s *prefixTree) float64 {
	if w := s.idle.next.witness; f.source != nil && w != nil && w.Held(0).Exact {
		return treeMargin
	}
	return 1
}

// dropLost forgets the oldest runs, as far as the engine has said that none of its caches has them, as after a reset.
func (f *followed) dropLost(s *prefixTree) {
	for f.source != nil && s.idle.next != &s.idle {
		w := s.idle.next.witness
		if w == nil {
			return
		}
		if held := w.Held(int(w.total)); held.GPU > 0 || held.Host > 0 {
			return
		}
		s.drop(s.idle.next)
	}
}
