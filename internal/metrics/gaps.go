package metrics

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/trace"
)

const gapBuckets = len(gapBounds) + 1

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

// gapHistogram is the ITL histogram of one series, whose lock guards it. The SDK has no instrument that takes a batch.
type gapHistogram struct {
	gapTotals
	exemplars *[gapBuckets]gapExemplar // the latest of each bucket; nil until there is one
}

type gapTotals struct {
	counts  [gapBuckets]uint64
	seconds float64
}

type gapExemplar struct {
	gap   time.Duration
	at    time.Time
	trace trace.TraceID
	span  trace.SpanID
}

// take moves g's samples into h.
func (h *gapHistogram) take(g *Gaps) {
	for i, n := range &g.counts {
		if n > 0 { // most are zero, and their cache lines can stay cold
			h.counts[i] += uint64(n)
		}
	}
	h.seconds += seconds(g.sum)
	*g = Gaps{last: g.last}
}

// setExemplar makes a gap that has been counted the exemplar of its bucket.
func (h *gapHistogram) setExemplar(gap time.Duration, span trace.SpanContext) {
	if h.exemplars == nil {
		h.exemplars = new([gapBuckets]gapExemplar)
	}
	bucket, _ := slices.BinarySearch(gapBounds[:], gap)
	h.exemplars[bucket] = gapExemplar{gap, time.Now(), span.TraceID(), span.SpanID()}
}

func (h *gapHistogram) exemplarsSince(start time.Time) (found []metricdata.Exemplar[float64]) {
	if h.exemplars == nil {
		return nil
	}
	for _, x := range h.exemplars {
		if x.at.Before(start) {
			continue
		}
		exemplar := metricdata.Exemplar[float64]{Time: x.at, Value: seconds(x.gap)}
		if x.trace.IsValid() {
			exemplar.TraceID, exemplar.SpanID = x.trace[:], x.span[:]
		}
		found = append(found, exemplar)
	}
	return found
}

// gapProducer exports the ITL histograms to one reader.
type gapProducer struct {
	series      *seriesTable
	temporality metricdata.Temporality

	// A delta export moves these on. A cumulative one leaves them at the start and at zero.
	mu       sync.Mutex
	since    time.Time
	exported map[*series]gapTotals
}

func newGapProducer(table *seriesTable, temporality metricdata.Temporality) *gapProducer {
	return &gapProducer{series: table, temporality: temporality, since: time.Now(), exported: map[*series]gapTotals{}}
}

func (p *gapProducer) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, bounds, delta := time.Now(), inSeconds(gapBounds[:]), p.temporality == metricdata.DeltaTemporality
	var points []metricdata.HistogramDataPoint[float64]
	for _, s := range p.series.all() {
		s.mu.Lock()
		totals, exemplars := s.itl.gapTotals, s.itl.exemplarsSince(p.since)
		s.mu.Unlock()
		before := p.exported[s]
		point := metricdata.HistogramDataPoint[float64]{
			Attributes: s.attributes, StartTime: p.since, Time: now, Exemplars: exemplars,
			Bounds: bounds, BucketCounts: make([]uint64, gapBuckets), Sum: totals.seconds - before.seconds,
		}
		for i, n := range totals.counts {
			point.BucketCounts[i] = n - before.counts[i]
			point.Count += point.BucketCounts[i]
		}
		if point.Count > 0 {
			points = append(points, point)
		}
		if delta {
			p.exported[s] = totals
		}
	}
	if delta {
		p.since = now
	}
	if points == nil {
		return nil, nil
	}
	return []metricdata.ScopeMetrics{{Scope: instrumentation.Scope{Name: scope}, Metrics: []metricdata.Metrics{{
		Name: "router.inter_token_latency", Unit: "s", Description: "Gap between two output events of a stream.",
		Data: metricdata.Histogram[float64]{Temporality: p.temporality, DataPoints: points},
	}}}}, nil
}
