package sim

// cache is a replica's KV memory, counted in tokens. Full blocks with an id are shared between requests, and outlive
// them until their room is needed, least recently used first. Other tokens belong to one request.
type cache struct {
	capacity int
	held     int // by live requests
	idle     int // in blocks that no request holds

	index  map[uint64]slot
	blocks []block // blocks[0] closes the ring of idle blocks: its next is the oldest
	unused []slot

	evicted func(id uint64) // nil unless the engine is watched
}

type slot int32

type block struct {
	id           uint64
	tokens, refs int32
	prev, next   slot
}

func newCache(capacity int) cache {
	return cache{capacity: capacity, index: map[uint64]slot{}, blocks: make([]block, 1)}
}

func (c *cache) free() int { return c.capacity - c.held }

// match appends the slots of the longest cached prefix of ids, and counts those of its tokens that are already held.
func (c *cache) match(slots []slot, ids []uint64) (_ []slot, held int) {
	for _, id := range ids {
		s, ok := c.index[id]
		if !ok {
			break
		}
		if slots = append(slots, s); c.blocks[s].refs > 0 {
			held += int(c.blocks[s].tokens)
		}
	}
	return slots, held
}

// take holds tokens for one request, evicting idle blocks to make room. The caller has checked free.
func (c *cache) take(tokens int) {
	c.held += tokens
	for c.held+c.idle > c.capacity {
		oldest := c.blocks[0].next
		c.unlink(oldest)
		delete(c.index, c.blocks[oldest].id)
		c.unused = append(c.unused, oldest)
		if c.evicted != nil {
			c.evicted(c.blocks[oldest].id)
		}
	}
}

func (c *cache) give(tokens int) { c.held -= tokens }

// share turns tokens that a request has taken into a pinned block. If the block exists, the copy is given back.
func (c *cache) share(id uint64, tokens int) slot {
	s, ok := c.index[id]
	if ok {
		c.give(tokens)
		c.pin(s)
		return s
	}
	if last := len(c.unused) - 1; last >= 0 {
		s, c.unused = c.unused[last], c.unused[:last]
	} else {
		s, c.blocks = slot(len(c.blocks)), append(c.blocks, block{})
	}
	c.index[id], c.blocks[s] = s, block{id: id, tokens: int32(tokens), refs: 1}
	return s
}

func (c *cache) pin(s slot) {
	b := &c.blocks[s]
	b.refs++
	if b.refs == 1 {
		c.unlink(s)
		c.held += int(b.tokens)
	}
}

func (c *cache) unpin(s slot) {
	b := &c.blocks[s]
	b.refs--
	if b.refs > 0 {
		return
	}
	b.prev, b.next = c.blocks[0].prev, 0
	c.blocks[b.prev].next, c.blocks[0].prev = s, s
	c.held -= int(b.tokens)
	c.idle += int(b.tokens)
}

func (c *cache) unlink(s slot) {
	b := c.blocks[s]
	c.blocks[b.prev].next, c.blocks[b.next].prev = b.next, b.prev
	c.idle -= int(b.tokens)
}
