package routing

import "sort"

const (
	maxRuns  = 4096 // bounds a shadow's memory when prompts are tiny
	hotShare = 0.12 // of a replica's prompts
)

// shadow mirrors one replica's prefix cache, from what the router sent there. It is a radix tree of runs of blocks.
// Runs that live requests use are pinned; the others leave in LRU order, a prompt's tail first, as in vLLM.
type shadow struct {
	runs           map[uint64]*run // by first hash: as hashes are chained, that also names the parent
	idle           run             // the head of a ring; next is the oldest, and always a leaf
	tokens, pinned float64
	prompts        uint32 // counts those pinned so far
}

type run struct {
	hashes     []uint64
	tokens     float64
	answer     float64 // tokens generated after a prompt that ended here, which the replica has cached too
	parent     *run
	prev, next *run
	children   int32
	users      int32
	born, uses uint32 // shadow.prompts when it was added, and how many since have used it
}

// match is what a shadow holds of one prompt.
type match struct {
	blocks int
	tokens float64 // with the earlier answer, if the prompt follows one up
	pinned float64 // of those, the tokens that live requests hold already
	hot    float64 // and those of a prefix that many of the replica's prompts branch from
	fork   bool    // other prompts have branched off where the match ends
}

func newShadow() *shadow {
	s := &shadow{runs: map[uint64]*run{}}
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

// hot reports whether many different prompts begin with n: a popular system prompt, rather than one conversation.
func (s *shadow) hot(n *run) bool {
	return n.children >= 3 && float64(n.uses) >= hotShare*float64(s.prompts-n.born+16)
}

func (s *shadow) match(t *Ticket) match {
	var m match
	blocks, pinned, hot, answer := t.request.Blocks, 0, 0, 0.0
	for m.blocks < len(blocks) {
		n := s.runs[blocks[m.blocks].Hash]
		if n == nil {
			break
		}
		common := n.common(blocks[m.blocks:])
		m.blocks, m.fork, answer = m.blocks+common, n.children > 1 || common < len(n.hashes), 0
		if s.hot(n) {
			hot = m.blocks
		}
		if n.users > 0 {
			pinned = m.blocks
		}
		if common < len(n.hashes) {
			break
		}
		answer = n.answer
	}
	if m.blocks > 0 {
		m.tokens, m.pinned, m.hot = min(t.tokensIn(m.blocks)+answer, t.prompt), t.tokensIn(pinned), t.tokensIn(hot)
	}
	return m
}

// pin adds t's prompt and holds it until release. It returns the last run, which stands for the whole path.
func (s *shadow) pin(t *Ticket) *run {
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
		if n.users++; n.users == 1 {
			n.unlink()
			s.pinned += n.tokens
		}
		n.uses++
		last = n
	}
	return last
}

func (s *shadow) grow(parent *run, blocks []Block, tokens float64) *run {
	n := &run{hashes: make([]uint64, len(blocks)), tokens: max(tokens, 0), parent: parent, born: s.prompts}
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

// split cuts a new parent off the front of n, so that pointers to n still mean the same path.
func (s *shadow) split(n *run, blocks int, tokens float64) *run {
	head := &run{tokens: min(max(tokens, 0), n.tokens), parent: n.parent, children: 1, users: n.users, born: n.born, uses: n.uses}
	head.hashes = append(head.hashes, n.hashes[:blocks]...) // a copy, since the head outlives the tail
	n.hashes, n.tokens, n.parent = n.hashes[blocks:], n.tokens-head.tokens, head
	s.runs[head.hashes[0]], s.runs[n.hashes[0]] = head, n
	return head
}

// release unpins the path that ends at last, and notes the answer that followed it.
func (s *shadow) release(last *run, answer float64) {
	if last != nil && answer > 0 {
		s.tokens += answer - last.answer
		last.answer = answer
	}
	for n := last; n != nil; n = n.parent {
		if n.users--; n.users == 0 {
			s.pinned -= n.tokens
			n.prev, n.next = s.idle.prev, &s.idle
			n.prev.next, s.idle.prev = n, n
		}
	}
}

// trim evicts idle blocks until the shadow holds no more than the given tokens.
func (s *shadow) trim(capacity float64) {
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

func (s *shadow) shorten(n *run, blocks int) {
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
func (s *shadow) drop(n *run) {
	n.unlink()
	delete(s.runs, n.hashes[0])
	s.tokens -= n.tokens + n.answer
	if n.parent != nil {
		n.parent.children--
	}
}

func (n *run) unlink() {
	if n.next != nil {
		n.prev.next, n.next.prev = n.next, n.prev
		n.prev, n.next = nil, nil
	}
}
