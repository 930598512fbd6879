package kvevents

import (
	"math/rand/v2"
	"testing"
)

func TestTheTableAgreesWithAMap(t *testing.T) {
	var got table
	random, want := rand.New(rand.NewPCG(1, 2)), map[uint64]place{}
	for range 100_000 {
		hash := random.Uint64N(2000)
		at, found := got.get(hash)
		if wantAt, wantFound := want[hash]; at != wantAt || found != wantFound || got.count != len(want) {
			t.Fatalf("hash %d is at %v (%v), want %v (%v)", hash, at, found, wantAt, wantFound)
		}
		if found {
			got.remove(hash)
			delete(want, hash)
		} else {
			want[hash] = place{random.Int32N(maxBlocks), random.Int32N(maxSegmentBlocks)}
			got.add(hash, want[hash])
		}
	}
}
