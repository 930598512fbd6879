package kvevents

import "math/rand/v2"

// place is a block's segment, and its position there.
type place struct{ segment, block int32 }

// table finds a block's place by its hash. A large fleet has millions of blocks, and Go's map takes three times the
// memory for them. So this one probes linearly, fills up further, and keeps 48 bits of a hash. The zero value is empty.
type table struct {
	slots []slot
	count int
	seed  uint64 // an odd factor, so that no one can choose prompts whose blocks crowd together
}

type key [3]uint16

type slot struct {
	key   key
	place [2]uint16 // 1 + segment × maxSegmentBlocks + block; 0 in an empty slot
}

func keyOf(hash uint64) key { return key{uint16(hash), uint16(hash >> 16), uint16(hash >> 32)} }

func (s *slot) empty() bool { return s.place == [2]uint16{} }

func (t *table) home(k key) int {
	mixed := (uint64(k[0]) | uint64(k[1])<<16 | uint64(k[2])<<32) * t.seed
	return int(mixed >> 32 * uint64(len(t.slots)) >> 32)
}

func (t *table) after(i int) int {
	if i+1 == len(t.slots) {
		return 0
	}
	return i + 1
}

// find returns the slot that has the key, or else the empty one that would take it.
func (t *table) find(k key) int {
	i := t.home(k)
	for !t.slots[i].empty() && t.slots[i].key != k {
		i = t.after(i)
	}
	return i
}

func (t *table) get(hash uint64) (place, bool) {
	if t.count == 0 {
		return place{}, false
	}
	s := &t.slots[t.find(keyOf(hash))]
	if s.empty() {
		return place{}, false
	}
	packed := (uint32(s.place[0])<<16 | uint32(s.place[1])) - 1
	return place{int32(packed / maxSegmentBlocks), int32(packed % maxSegmentBlocks)}, true
}

// add takes a hash that the table does not have.
func (t *table) add(hash uint64, at place) {
	t.count++
	if t.count*5 > len(t.slots)*4 {
		t.grow()
	}
	k, packed := keyOf(hash), 1+uint32(at.segment)*maxSegmentBlocks+uint32(at.block)
	t.slots[t.find(k)] = slot{k, [2]uint16{uint16(packed >> 16), uint16(packed)}}
}

func (t *table) grow() {
	const least = 256
	old := t.slots
	t.slots, t.seed = make([]slot, max(len(old)*6/5, least)), rand.Uint64()|1
	for _, s := range old {
		if !s.empty() {
			t.slots[t.find(s.key)] = s
		}
	}
}

// remove takes a hash that the table has. It moves later slots back, so that no search ends early at the gap.
func (t *table) remove(hash uint64) {
	gap := t.find(keyOf(hash))
	for i := t.after(gap); !t.slots[i].empty(); i = t.after(i) {
		// A distance that wraps around the end is a huge number here, which keeps the order.
		if uint(i-t.home(t.slots[i].key)) >= uint(i-gap) {
			t.slots[gap], gap = t.slots[i], i
		}
	}
	t.slots[gap] = slot{}
	t.count--
}
