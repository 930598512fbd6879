package status

import (
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	stepLength = 5 * time.Second
	keptSteps  = 180
)

// Timeline sums up the last quarter of an hour, in memory that does not grow with traffic.
// Its times count from the gateway's start. The zero value is empty; it is safe for concurrent use.
type Timeline struct {
	mu    sync.Mutex
	steps [keptSteps]step
}

type step struct {
	number int
	pools  []tally
}

func stepAt(now time.Duration) int { return int(now / stepLength) }

// Add notes a request that ended now.
func (t *Timeline) Add(now time.Duration, sample Sample) {
	number := stepAt(now)
	t.mu.Lock()
	defer t.mu.Unlock()
	s := &t.steps[number%keptSteps]
	if s.number != number {
		s.number, s.pools = number, s.pools[:0]
	}
	i := 0
	for i < len(s.pools) && (s.pools[i].pool != sample.Pool || s.pools[i].copies != sample.Copy) {
		i++
	}
	if i == len(s.pools) {
		s.pools = append(s.pools, tally{pool: sample.Pool, copies: sample.Copy})
	}
	s.pools[i].add(sample)
}

// read copies one step, so that requests never wait for a reader's sums.
func (t *Timeline) read(number int, into []tally) []tally {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s := &t.steps[number%keptSteps]; s.number == number {
		return append(into[:0], s.pools...)
	}
	return into[:0]
}

// sum adds up each pool's steps from first to last, and shows each to visit.
func (t *Timeline) sum(first, last int, visit func(number int, part *tally)) map[string]*tally {
	sums := map[string]*tally{}
	var parts []tally
	for number := first; number <= last; number++ {
		parts = t.read(number, parts)
		for i := range parts {
			part := &parts[i]
			if sums[part.pool] == nil {
				sums[part.pool] = new(tally)
			}
			sums[part.pool].merge(part)
			visit(number, part)
		}
	}
	return sums
}

// LastMinute returns the figures of all clients' requests, and of each pool that had any.
func (t *Timeline) LastMinute(now time.Duration) (all Figures, pools map[string]Figures) {
	first := stepAt(max(0, now-time.Minute))
	span := now - time.Duration(first)*stepLength
	var total tally
	pools = map[string]Figures{}
	addToTotal := func(_ int, part *tally) {
		if !part.copies {
			total.merge(part)
		}
	}
	for name, sum := range t.sum(first, stepAt(now), addToTotal) {
		pools[name] = sum.figures(span)
	}
	return total.figures(span), pools
}

// History returns every step that is kept. The last is not over yet.
func (t *Timeline) History(started time.Time, now time.Duration) History {
	last := stepAt(now)
	first := max(0, last-keptSteps+1)
	steps := map[string][]Figures{}
	sums := t.sum(first, last, func(number int, part *tally) {
		if steps[part.pool] == nil {
			steps[part.pool] = make([]Figures, last-first+1)
		}
		steps[part.pool][number-first] = part.figures(min(stepLength, now-time.Duration(number)*stepLength))
	})
	h := History{Start: started.Add(time.Duration(first) * stepLength), Step: Millis(stepLength), Pools: []PoolHistory{}}
	for _, name := range slices.Sorted(maps.Keys(sums)) {
		h.Pools = append(h.Pools, PoolHistory{name, steps[name], sums[name].lengthBins()})
	}
	return h
}
