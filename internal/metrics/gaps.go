package metrics

import (
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

const ms = time.Millisecond

// gapBounds are the upper ends of the buckets for ITL and TPOT.
var gapBounds = [...]time.Duration{
	1 * ms, 2500 * time.Microsecond, 5 * ms, 7500 * time.Microsecond, 10 * ms, 15 * ms, 20 * ms, 25 * ms, 30 * ms, 40 * ms, 50 * ms, 75 * ms,
	100 * ms, 150 * ms, 200 * ms, 300 * ms, 500 * ms, 1000 * ms, 2500 * ms, 10 * time.Second, time.Minute, 320 * time.Second,
}

const gapBuckets = len(gapBounds) + 1

func gapSeconds() []float64 {
	bounds := make([]float64, len(gapBounds))
	for i, bound := range gapBounds {
		bounds[i] = bound.Seconds()
	}
	return bounds
}

// Gaps gathers one stream's ITL samples, which come too often for a shared instrument. The zero value is empty.
type Gaps struct {
	counts [gapBuckets]uint32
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

// Gaps moves g's samples into the ITL histogram and empties g. The samples of a stream that failed are not to be handed over.
func (m *Metrics) Gaps(labels Labels, g *Gaps) {
	s := m.seriesOf(labels)
	s.mu.Lock()
	for i, n := range &g.counts {
		s.gapCounts[i] += uint64(n)
	}
	s.gapSeconds += g.sum.Seconds()
	s.mu.Unlock()
	*g = Gaps{last: g.last}
}

// gapProducer exports the ITL histogram beside the SDK's instruments.
type gapProducer struct{ *Metrics }

func (p gapProducer) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	histogram := metricdata.Histogram[float64]{Temporality: metricdata.CumulativeTemporality}
	now, bounds := time.Now(), gapSeconds()
	p.mu.RLock()
	defer p.mu.RUnlock()
	for _, s := range p.series {
		point := metricdata.HistogramDataPoint[float64]{Attributes: s.attributes, StartTime: p.started, Time: now, Bounds: bounds}
		s.mu.Lock()
		point.BucketCounts, point.Sum = slices.Clone(s.gapCounts[:]), s.gapSeconds
		s.mu.Unlock()
		for _, n := range point.BucketCounts {
			point.Count += n
		}
		if point.Count > 0 {
			histogram.DataPoints = append(histogram.DataPoints, point)
		}
	}
	if len(histogram.DataPoints) == 0 {
		return nil, nil
	}
	return []metricdata.ScopeMetrics{{Scope: instrumentation.Scope{Name: scope}, Metrics: []metricdata.Metrics{{
		Name: "router.inter_token_latency", Unit: "s", Description: "Gap between two output events of a stream.", Data: histogram,
	}}}}, nil
}
