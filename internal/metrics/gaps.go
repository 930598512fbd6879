package metrics

import "time"

// Gaps gathers one stream's ITL samples, which come too often for a shared instrument. The zero value is empty.
type Gaps struct {
	counts [len(gapBounds) + 1]uint32
	last   int32 // the previous sample's bucket, where the next one most likely falls
	sum    time.Duration
}

// Add notes one gap.
func (g *Gaps) Add(gap time.Duration) {
	i := int(g.last)
	for i > 0 && gap <= gapBounds[i-1] {
		i--
	}
	for i < len(gapBounds) && gap > gapBounds[i] {
		i++
	}
	g.counts[i]++
	g.last = int32(i)
	g.sum += gap
}

// Gaps moves the samples of a stream that is still running into the ITL histogram, and empties g.
func (m *Metrics) Gaps(labels Labels, g *Gaps) {
	s := m.series.get(labels, newSeries)
	s.mu.Lock()
	defer s.mu.Unlock()
	g.moveTo(&s.itl)
}

func (g *Gaps) moveTo(h *histogram[time.Duration]) {
	for i, n := range &g.counts {
		if n > 0 { // most are zero, and their cache lines can stay cold
			h.counts[i] += uint64(n)
		}
	}
	h.sum += float64(g.sum)
	*g = Gaps{last: g.last}
}
