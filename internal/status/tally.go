package status

import (
	"math"
	"math/bits"
	"time"

	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// A logScale has 2^n bins to each doubling, and one to each value below 2^n.
type logScale int

const (
	latencyScale logScale = 3 // a bin's middle is within 6.25% of its values
	lengthScale  logScale = 1
)

const (
	latencyUnit = 10 * time.Microsecond
	latencyBins = 208 // to 44 minutes
	lengthBins  = 48  // to 16 million tokens
)

func (n logScale) bin(value int) int {
	value = max(value, 0)
	shift := max(bits.Len(uint(value))-1-int(n), 0)
	return shift<<n + value>>shift
}

// from is the least value in a bin.
func (n logScale) from(bin int) int {
	shift := max(bin>>n-1, 0)
	return (bin - shift<<n) << shift
}

type latencies [latencyBins]uint32

func (l *latencies) add(d time.Duration) {
	l[min(latencyScale.bin(int(d/latencyUnit)), latencyBins-1)]++
}

func (l *latencies) quantile(q float64) *float64 {
	total := 0
	for _, n := range l {
		total += int(n)
	}
	rank := max(1, int(math.Ceil(q*float64(total))))
	for bin, n := range l {
		rank -= int(n)
		if rank <= 0 {
			return new(Millis(time.Duration(latencyScale.from(bin)+latencyScale.from(bin+1)) * latencyUnit / 2))
		}
	}
	return nil
}

// Sample is a request that has ended.
type Sample struct {
	timing.Record
	Pool                 string
	Queued               time.Duration
	Met, Missed, Spilled bool // One that is neither met nor missed does not count for the objectives.
	CacheMiss            routing.Miss
	Copy                 bool // It was sent to a mirror.
}

// tally counts one pool's requests.
type tally struct {
	pool                                    string
	copies                                  bool // They were sent to a mirror.
	ended, ok, errors, met, missed, spilled int
	prompt, cached                          int // where the replica reported both
	misses                                  Misses
	queued                                  time.Duration
	lengths                                 [lengthBins]uint32
	ttft, tpot                              latencies
}

func (t *tally) add(s Sample) {
	t.ended++
	if s.Met {
		t.met++
	}
	if s.Missed {
		t.missed++
	}
	if s.Spilled {
		t.spilled++
	}
	switch s.CacheMiss {
	case routing.MissNew:
		t.misses.New++
	case routing.MissEvicted:
		t.misses.Evicted++
	case routing.MissElsewhere:
		t.misses.Elsewhere++
	}
	if s.CachedKnown {
		t.prompt += s.PromptTokens
		t.cached += s.CachedTokens
	}
	if s.PromptTokens > 0 {
		t.lengths[min(lengthScale.bin(s.PromptTokens), lengthBins-1)]++
	}
	if s.Outcome == timing.Failed || s.Outcome == timing.Rejected {
		t.errors++
	}
	if s.Outcome != timing.OK {
		return
	}
	t.ok++
	t.queued += s.Queued
	if s.Events > 0 {
		t.ttft.add(s.TTFT)
	}
	if s.Events > 1 && s.OutputTokens > 1 {
		t.tpot.add(s.TPOT)
	}
}

func (t *tally) merge(other *tally) {
	t.ended += other.ended
	t.ok += other.ok
	t.errors += other.errors
	t.met += other.met
	t.missed += other.missed
	t.spilled += other.spilled
	t.misses = Misses{t.misses.New + other.misses.New, t.misses.Evicted + other.misses.Evicted, t.misses.Elsewhere + other.misses.Elsewhere}
	t.prompt += other.prompt
	t.cached += other.cached
	t.queued += other.queued
	addBins(t.lengths[:], other.lengths[:])
	addBins(t.ttft[:], other.ttft[:])
	addBins(t.tpot[:], other.tpot[:])
}

func addBins(to, from []uint32) {
	for i, n := range from {
		to[i] += n
	}
}

func (t *tally) figures(span time.Duration) Figures {
	share := func(part, whole int) *float64 { return Known(float64(part)/float64(whole), whole > 0) }
	return Figures{
		Rate: float64(t.ended) / max(span, time.Second).Seconds(), Errors: t.errors, Misses: t.misses,
		Met: share(t.met, t.met+t.missed), Cached: share(t.cached, t.prompt), Spilled: share(t.spilled, t.ended),
		MeanQueue: Known(Millis(t.queued)/float64(t.ok), t.ok > 0),
		TTFT50:    t.ttft.quantile(0.5), TTFT95: t.ttft.quantile(0.95), TPOT50: t.tpot.quantile(0.5), TPOT95: t.tpot.quantile(0.95),
	}
}

func (t *tally) lengthBins() []LengthBin {
	bins := []LengthBin{}
	for bin, n := range t.lengths {
		if n > 0 {
			bins = append(bins, LengthBin{lengthScale.from(bin), lengthScale.from(bin + 1), int(n)})
		}
	}
	return bins
}
