// Package kvevents follows the events that vLLM publishes of its KV cache, and says how much of a prompt an engine holds.
//
// It needs no tokenizer. A request carries a tag, the engine repeats the tag when it stores that request's blocks,
// and each block names its parent. So a tag leads to the chain of all its prompt's blocks.
package kvevents

import (
	"fmt"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/kvrouter/kvrouter/routing"
)

const (
	// maxBlocks bounds an index's memory, to about 40 MB with long prompts.
	maxBlocks = 1 << 21
	// These two bound the time of an event and of a look-up.
	maxSegmentBlocks, maxLevels = 1024, 512
	// recentTags must cover the requests that an engine runs at once, and those whose end has not been reported yet.
	recentTags = 1024
)

var errFull = fmt.Errorf("the engine has announced more than %d blocks", maxBlocks)

// Index is one engine's blocks, from an unbroken series of its events. It is safe for concurrent use.
type Index struct {
	mu       sync.Mutex
	closed   bool
	blocks   table
	segments []*segment // those that have a block
	unused   []int32    // in segments
	chains   *simplelru.LRU[uint64, *chain]

	group     uint64 // the one group of layers that is followed
	blockSize int    // 0 until that group is known
	hasHost   bool   // The engine announces what its host cache holds.
	tagged    bool
	gpuTokens int

	clock       uint64 // counts stores
	evictedUpTo uint64 // What was last used before this has left the GPU, since the engine evicts in that order.
	clearedAt   uint64
}

// Contents sums up an index.
type Contents struct {
	GPUTokens int
	Untagged  bool // The engine has stored blocks, and never repeated a tag.
}

// NewIndex returns an index that knows of no block.
func NewIndex() *Index {
	chains, _ := simplelru.NewLRU[uint64, *chain](recentTags, nil) // It fails only for a size below 1.
	return &Index{chains: chains}
}

// Apply takes a batch's payload. After an error the index has missed events, and must be closed.
func (x *Index) Apply(payload []byte) error {
	return readBatch(payload, func(e event) error {
		x.mu.Lock() // Routing waits for this lock, so it is not held while a large batch is read.
		defer x.mu.Unlock()
		tier := tierOf(e.medium)
		followed := x.blockSize > 0 && e.group == x.group
		switch name := string(e.name); {
		case name == "AllBlocksCleared":
			x.clear()
		case name == "BlockStored" && tier == onGPU:
			if e.coversEveryToken() && (followed || x.blockSize == 0) {
				return x.store(&e)
			}
		case name == "BlockStored" && followed:
			x.hasHost = true
			x.change(&e, func(c copies) copies { return c | tier })
		case name == "BlockRemoved" && followed && tier == onGPU:
			x.change(&e, func(c copies) copies { return c - min(c&onGPU, 1) })
		case name == "BlockRemoved" && followed:
			x.change(&e, func(c copies) copies { return c &^ tier })
		}
		return nil
	})
}

func tierOf(medium []byte) copies {
	switch string(medium) {
	case "", "GPU":
		return onGPU
	case "CPU":
		return inMemory
	}
	return inStorage
}

// store adds blocks on the GPU. An engine may hold one block twice, and then removes it twice.
func (x *Index) store(e *event) error {
	if x.blocks.count+e.count >= maxBlocks {
		return errFull
	}
	x.clock++
	x.group, x.blockSize = e.group, max(x.blockSize, e.blockSize)
	last, hasParent := x.blocks.get(e.parent)
	if hasParent = hasParent && e.hasParent; e.hasParent && !hasParent {
		// The parent is older than the index. It is there, since the request has just used it.
		last, hasParent = x.add(e.parent, x.newSegment(&segment{blockSize: e.blockSize})), true
		x.set(last, 1)
	}
	for range e.count {
		hash := e.hashes.hash()
		at, known := x.blocks.get(hash)
		if !known && hasParent {
			at = x.add(hash, x.segmentAfter(last, e.blockSize))
		} else if !known {
			at = x.add(hash, x.newSegment(&segment{blockSize: e.blockSize, rooted: true}))
		}
		if c := x.segments[at.segment].copies[at.block]; c&onGPU != onGPU {
			x.set(at, c+1)
		}
		last, hasParent = at, true
	}
	x.tagged = x.tagged || e.tag != 0
	if e.tag != 0 {
		c, s := x.chainOf(e.tag), x.segments[last.segment]
		c.last, c.end = s, s.position(last.block+1)
	}
	return nil
}

// segmentAfter returns the segment whose next block follows parent.
func (x *Index) segmentAfter(parent place, blockSize int) int32 {
	s := x.segments[parent.segment]
	if int(parent.block) == len(s.copies)-1 && len(s.copies) < maxSegmentBlocks && s.blockSize == blockSize {
		return parent.segment
	}
	child := &segment{start: s.position(parent.block + 1), blockSize: blockSize, rooted: s.rooted}
	if s.level < maxLevels {
		child.parent, child.level = s, s.level+1
	}
	return x.newSegment(child)
}

func (x *Index) newSegment(s *segment) (id int32) {
	if last := len(x.unused) - 1; last >= 0 {
		id, x.unused = x.unused[last], x.unused[:last]
		x.segments[id] = s
		return id
	}
	x.segments = append(x.segments, s)
	return int32(len(x.segments) - 1)
}

// add appends a block without copies to a segment.
func (x *Index) add(hash uint64, id int32) place {
	s := x.segments[id]
	at := place{id, int32(len(s.copies))}
	x.blocks.add(hash, at)
	s.copies, s.storedAt = append(s.copies, 0), x.clock
	return at
}

func (x *Index) set(at place, now copies) {
	s := x.segments[at.segment]
	switch was := s.copies[at.block]; {
	case was&onGPU == 0 && now&onGPU != 0:
		x.gpuTokens += s.blockSize
	case was&onGPU != 0 && now&onGPU == 0:
		x.gpuTokens -= s.blockSize
		x.evictedUpTo = max(x.evictedUpTo, s.storedAt)
	}
	s.set(at.block, now)
	if s.live == 0 {
		s.copies, x.segments[at.segment], x.unused = nil, nil, append(x.unused, at.segment)
	}
}

// change applies an event to those of its blocks that the index knows.
func (x *Index) change(e *event, to func(copies) copies) {
	for range e.count {
		hash := e.hashes.hash()
		if at, known := x.blocks.get(hash); known {
			now := to(x.segments[at.segment].copies[at.block])
			if x.set(at, now); now == 0 {
				x.blocks.remove(hash)
			}
		}
	}
}

func (x *Index) clear() {
	for _, s := range x.segments {
		if s != nil {
			s.copies, s.gpuEnd, s.hostEnd = nil, 0, 0
		}
	}
	x.clock++
	x.blocks, x.segments, x.unused = table{}, nil, nil
	x.gpuTokens, x.evictedUpTo, x.clearedAt = 0, x.clock, x.clock
}

// Close frees the index, which takes no more events. Its chains keep their last answers, as upper bounds.
func (x *Index) Close() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.closed, x.blocks, x.segments, x.unused = true, table{}, nil, nil
	x.chains.Purge()
}

// Contents sums up the index.
func (x *Index) Contents() Contents {
	x.mu.Lock()
	defer x.mu.Unlock()
	return Contents{x.gpuTokens, x.blockSize > 0 && !x.tagged}
}

// chain is the blocks of one prompt and its latest answer.
type chain struct {
	index  *Index
	last   *segment // nil until a store has carried the tag
	end    int      // the position at which the chain ends
	usedAt uint64
}

// Used implements routing.CacheEvents.
func (x *Index) Used(prompt uint64) routing.Chain {
	x.mu.Lock()
	defer x.mu.Unlock()
	c := x.chainOf(prompt)
	c.usedAt = x.clock
	return c
}

// chainOf serves both the events and the request's end, since either may come first.
func (x *Index) chainOf(tag uint64) *chain {
	c, found := x.chains.Get(tag)
	if !found {
		c = &chain{index: x}
		x.chains.Add(tag, c)
	}
	return c
}

// Held implements routing.Chain.
func (c *chain) Held(tokens int) routing.Held {
	x := c.index
	x.mu.Lock()
	defer x.mu.Unlock()
	h := routing.Held{GPU: math.MaxInt, Host: math.MaxInt, BlockSize: x.blockSize}
	if c.usedAt < x.clearedAt {
		h.Host = 0
	}
	if c.last == nil {
		if c.usedAt < x.evictedUpTo {
			h.GPU = 0
		}
		return h
	}
	gpu, host := c.last.held(c.end)
	// Blocks may be unannounced because they are older than the index, or because their events are on the way.
	// The last token of an answer is never stored.
	if unannounced := max((tokens-1)/x.blockSize*x.blockSize-c.end, 0); !c.last.rooted || gpu == c.end {
		gpu, host = gpu+unannounced*min(gpu, 1), host+unannounced*min(host, 1)
	}
	h.GPU, h.Exact = gpu, !x.closed
	if x.hasHost {
		h.Host = max(gpu, host)
	}
	return h
}
