package routing

import (
	"sort"
	"time"
)

const (
	// maxRuns bounds a tree's memory when prompts are tiny. Fewer would forget prefixes that a replica still has.
	maxRuns = 4096

	// A prefix is popular, and worth copying to other replicas, once popularBranches prompts branch from it and
	// popularShare of the replica's prompts use it. Lower values spread load sooner, and fill the caches with copies.
	popularBranches = 3
	popularShare    = 0.12
	popularPrior    = 16 // prompts that are assumed not to have used it, so that a new prefix is not popular at once
)

// prefixTree is a set of prompts: a radix tree of runs of blocks.
// Runs that live requests use are pinned. The others leave in LRU order, a prompt's tail first, as in vLLM.
type prefixTree struct {
	runs           map[uint64]*run // by first hash: as hashes are chained, that also names the parent
	idle           run             // the head of a ring; next is the oldest, and always a leaf
	spare          *run            // the last one dropped, which saves the next prompt its allocations
	tokens, pinned float64
	prompts        uint32 // counts those pinned so far
}

// run is a stretch of blocks from which no prompt branches.
type run struct {
	witness    *witness // nil without KV events
	hashes     []uint64
	tokens     float64
	answer     float64 // tokens generated after a prompt that ended here, which the replica has cached too
	parent     *run
	prev, next *run
	children   int32
	users      int32
	usedAt     time.Duration // when it was last released
	followUp   bool          // the last prompt to use it continued a conversation
	born, uses uint32        // prefixTree.prompts when it was added, and how many prompts have used it since
}

// match is what a tree holds of one prompt.
type match struct {
	last    *run // in which it ends
	blocks  int
	tokens  float64 // with the earlier answer, if the prompt follows one up
	popular float64 // of those, the tokens of a popular prefix
	fork    bool    // other prompts have branched off where the match ends
}

// pin is a live request's hold on its prompt in a tree. The zero value holds nothing.
type pin struct {
	tree *prefixTree
	last *run // stands for the whole path
}

func newPrefixTree() *prefixTree {
	s := &prefixTree{runs: map[uint64]*run{}}
	s.idle.prev, s.idle.next = &s.idle, &s.idle
	return s
}

// common counts the leading blocks that equal the run's. One equal hash implies all before it.
func (n *run) common(blocks []Block) int {
	size := min(len(n.hashes), len(blocks))
	if n.hashes[size-1] == blocks[size-1].Hash {
		return size
	}
	return sort.Search(size-1, func(i int) bool { return n.hashes[i] != blocks[i].Hash })
}

// popular reports whether many different prompts begin with n, as with a system prompt and unlike one conversation.
func (s *prefixTree) popular(n *run) bool {
	return n.children >= popularBranches && float64(n.uses) >= popularShare*float64(s.prompts-n.born+popularPrior)
}

func (s *prefixTree) match(t *Ticket) match {
	var m match
	blocks, popular, answer := t.request.Blocks, 0, 0.0
	for m.blocks < len(blocks) {
		n := s.runs[blocks[m.blocks].Hash]
		if n == nil {
			break
		}
		common := n.common(blocks[m.blocks:])
		m.blocks, m.fork, answer = m.blocks+common, n.children > 1 || common < len(n.hashes), 0
		m.last = n
		if s.popular(n) {
			popular = m.blocks
		}
		if common < len(n.hashes) {
			break
		}
		answer = n.answer
	}
	if m.blocks > 0 {
		m.tokens, m.popular = min(t.tokensIn(m.blocks)+answer, t.prompt), t.tokensIn(popular)
	}
	return m
}

// pin adds t's prompt and holds it until release.
func (s *prefixTree) pin(t *Ticket) pin {
	var last *run
	s.prompts++
	for blocks, at := t.request.Blocks, 0; at < len(blocks); at += len(last.hashes) {
		n := s.runs[blocks[at].Hash]
		if n == nil {
			n = s.grow(last, blocks[at:], t.tokensIn(len(blocks))-t.tokensIn(at))
		} else if n.parent != last {
			break // a hash collision
		} else if common := n.common(blocks[at:]); common < len(n.hashes) {
			n = s.split(n, common, t.tokensIn(at+common)-t.tokensIn(at))
		}
		if n.users == 0 {
			n.unlink()
			s.pinned += n.tokens
		}
		n.users++
		n.uses++
		n.followUp, last = t.followUp, n
	}
	return pin{s, last}
}

func (s *prefixTree) grow(parent *run, blocks []Block, tokens float64) *run {
	n := s.newRun(len(blocks))
	n.tokens, n.parent, n.born = max(tokens, 0), parent, s.prompts
	for i, b := range blocks {
		n.hashes[i] = b.Hash
	}
	if parent != nil {
		parent.children++
		s.tokens -= parent.answer // it is part of this prompt now
		parent.answer = 0
	}
	s.runs[n.hashes[0]] = n
	s.tokens += n.tokens
	return n
}

func (s *prefixTree) newRun(blocks int) *run {
	n := s.spare
	if n == nil || cap(n.hashes) < blocks || cap(n.hashes) > 2*blocks {
		return &run{hashes: make([]uint64, blocks)}
	}
	s.spare, *n = nil, run{hashes: n.hashes[:blocks]}
	return n
}

// split cuts a new parent off the front of n, so that pointers to n still mean the same path.
func (s *prefixTree) split(n *run, blocks int, tokens float64) *run {
	head := &run{witness: n.witness, tokens: min(max(tokens, 0), n.tokens), parent: n.parent, children: 1, users: n.users, born: n.born, uses: n.uses}
	head.hashes = append(head.hashes, n.hashes[:blocks]...) // a copy, since the head outlives the tail
	n.hashes, n.tokens, n.parent = n.hashes[blocks:], n.tokens-head.tokens, head
	s.runs[head.hashes[0]], s.runs[n.hashes[0]] = head, n
	return head
}

// release unpins the prompt, and notes the tokens of the answer that followed it.
func (h pin) release(now time.Duration, answer float64) {
	s := h.tree
	if h.last != nil && answer > 0 {
		s.tokens += answer - h.last.answer
		h.last.answer = answer
	}
	for n := h.last; n != nil; n = n.parent {
		n.users--
		if n.users == 0 {
			s.pinned -= n.tokens
			n.usedAt, n.prev, n.next = now, s.idle.prev, &s.idle
			n.prev.next, s.idle.prev = n, n
		}
	}
}

// dropTail removes the end of a released prompt, unless another prompt shares it.
func (h pin) dropTail() {
	if h.last != nil && h.last.users == 0 && h.last.children == 0 {
		h.tree.drop(h.last)
	}
}

// trim evicts idle blocks until the tree holds no more than the given tokens.
func (s *prefixTree) trim(capacity float64) {
	for n := s.idle.next; n != &s.idle; n = s.idle.next {
		excess := s.tokens - capacity
		if len(s.runs) > maxRuns || excess >= n.tokens+n.answer {
			s.drop(n)
			continue
		}
		if excess <= 0 {
			return
		}
		s.tokens, excess, n.answer = s.tokens-n.answer, excess-n.answer, 0
		if excess > 0 {
			s.shorten(n, int(float64(len(n.hashes))*(1-excess/n.tokens)))
		}
		return
	}
}

// dropIdle leaves only what is pinned.
func (s *prefixTree) dropIdle() {
	for s.idle.next != &s.idle {
		s.drop(s.idle.next)
	}
	if len(s.runs) == 0 { // clear what rounding has left
		s.tokens, s.pinned = 0, 0
	}
}

func (s *prefixTree) shorten(n *run, blocks int) {
	if blocks == 0 {
		s.drop(n)
		return
	}
	tokens := n.tokens * float64(blocks) / float64(len(n.hashes))
	s.tokens -= n.tokens - tokens
	n.hashes, n.tokens = n.hashes[:blocks], tokens
	if blocks < cap(n.hashes)/4 {
		n.hashes = append([]uint64(nil), n.hashes...)
	}
}

// drop removes an idle leaf.
func (s *prefixTree) drop(n *run) {
	n.unlink()
	delete(s.runs, n.hashes[0])
	s.tokens -= n.tokens + n.answer
	if n.parent != nil {
		n.parent.children--
	}
	n.parent, s.spare = nil, n
}

func (n *run) unlink() {
	if n.next != nil {
		n.prev.next, n.next.prev = n.next, n.prev
		n.prev, n.next = nil, nil
	}
}
