// Package canary compares a canary with the rest of its traffic, and says whether it is safe to give it more.
// A canary is a pool with a share, a mirror, or a model of a split other than the first.
package canary

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// A conversation that a new share has moved finds no cache, which says nothing of its new side. So latencies count only from
// warmUp after a change. For movingTime, the first follow-up of each conversation is left out too, on both sides alike.
const (
	warmUp     = 15 * time.Second
	movingTime = 10 * time.Minute
	seenBits   = 1 << 20 // remember the conversations meanwhile; one that shares a bit with another counts as seen
)

// ID names a canary.
type ID struct {
	Alias string // of the split, if the canary is a model
	Name  string // of the pool or the model
}

// Sample is a request that has ended. It is charged to the side that it was meant for, wherever it was served.
type Sample struct {
	timing.Record
	Arrival      time.Duration
	Conversation uint64
	FollowUp     bool // It is not its conversation's first turn.
	Missed       bool // It missed an objective.
	Troubled     bool // An attempt failed, or another side had to serve it.
}

// trial is one canary at one share.
type trial struct {
	ID
	kind         status.CanaryKind
	share        float64
	since        time.Duration
	canary, rest side
	seen         *[seenBits / 64]uint64
	lastTroubled bool // of the canary's requests
}

// Board keeps the figures of all canaries. Its methods are safe for concurrent use, and the zero value has no canary.
type Board struct {
	mu     sync.Mutex
	trials []*trial
	byID   map[ID]*trial
}

// Configure follows a new configuration. The figures of a canary whose share has changed begin anew.
// At 100% no other requests come, so the rest keeps its earlier figures.
func (b *Board) Configure(now time.Duration, cfg *config.Config) {
	b.mu.Lock()
	defer b.mu.Unlock()
	before := b.byID
	b.trials, b.byID = trialsOf(cfg), map[ID]*trial{}
	for i, t := range b.trials {
		t.since = now
		switch old := before[t.ID]; {
		case old == nil:
		case old.kind == t.kind && old.share == t.share:
			b.trials[i] = old
		case t.kind == status.Share && t.share == 1:
			t.rest = old.rest
		}
		b.byID[t.ID] = b.trials[i]
	}
}

func trialsOf(cfg *config.Config) (trials []*trial) {
	for _, pool := range cfg.Pools {
		if pool.Share != nil && *pool.Share > 0 {
			trials = append(trials, &trial{ID: ID{Name: pool.Name}, kind: status.Share, share: *pool.Share})
		}
		if pool.Mirror != nil && *pool.Mirror > 0 {
			trials = append(trials, &trial{ID: ID{Name: pool.Name}, kind: status.Mirror, share: *pool.Mirror})
		}
	}
	for _, alias := range slices.Sorted(maps.Keys(cfg.Splits)) {
		shares := slices.DeleteFunc(slices.Clone(cfg.Splits[alias]), func(s config.Share) bool { return s.Weight == 0 })
		total := 0
		for _, s := range shares {
			total += s.Weight
		}
		for _, s := range shares[1:] {
			id := ID{alias, cfg.Aliases.Resolve(s.Model)}
			trials = append(trials, &trial{ID: id, kind: status.Split, share: float64(s.Weight) / float64(total)})
		}
	}
	return trials
}

// AddToCanary notes a request that was meant for a canary.
func (b *Board) AddToCanary(id ID, s *Sample) {
	b.add(id, s, func(t *trial) *side {
		t.lastTroubled = s.failed()
		return &t.canary
	})
}

// AddToRest notes a request that a canary is compared with.
func (b *Board) AddToRest(id ID, s *Sample) { b.add(id, s, func(t *trial) *side { return &t.rest }) }

func (b *Board) add(id ID, s *Sample, sideOf func(*trial) *side) {
	if s.Outcome == timing.Cancelled && !s.Troubled && !s.Missed {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if t := b.byID[id]; t != nil && s.Arrival >= t.since {
		to := sideOf(t)
		to.add(s, t.isWarm(s, to == &t.canary))
	}
}

// isWarm reports whether the request had the chance of a warm cache. A mirror sees the same conversations as the rest.
func (t *trial) isWarm(s *Sample, onCanary bool) bool {
	age := s.Arrival - t.since
	if age > movingTime {
		return true
	}
	bit := s.Conversation % seenBits
	if onCanary {
		bit = ^s.Conversation % seenBits
	}
	if t.seen == nil {
		t.seen = new([seenBits / 64]uint64)
	}
	word, mask := &t.seen[bit/64], uint64(1)<<(bit%64)
	moved := s.FollowUp && *word&mask == 0
	*word |= mask
	return age >= warmUp && !moved
}

// Compare judges each canary. The function says whether one has a healthy replica.
func (b *Board) Compare(now time.Duration, served func(ID) bool) []status.Canary {
	b.mu.Lock()
	all := make([]evidence, len(b.trials))
	for i, t := range b.trials {
		all[i] = evidence{
			id: t.ID, kind: t.kind, share: t.share, age: now - t.since, lastTroubled: t.lastTroubled,
			canary: t.canary.total(now), rest: t.rest.total(now),
		}
	}
	b.mu.Unlock()
	canaries := make([]status.Canary, len(all))
	for i := range all {
		canaries[i] = all[i].judge(served(all[i].id))
	}
	return canaries
}
