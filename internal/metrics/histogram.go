package metrics

import (
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/trace"
)

const (
	ms         = time.Millisecond
	maxBuckets = 25
)

// The upper ends of the buckets. They are those of the GenAI conventions, carried on to the length of
// a long reasoning answer and down to the pace of a fast engine.
var (
	durationBounds = [...]time.Duration{
		10 * ms, 20 * ms, 40 * ms, 80 * ms, 160 * ms, 320 * ms, 640 * ms, 1280 * ms, 2560 * ms, 5120 * ms, 10240 * ms, 20480 * ms,
		40960 * ms, 81920 * ms, 163840 * ms, 327680 * ms, 655360 * ms, 1310720 * ms, 2621440 * ms,
	}
	waitBounds = [...]time.Duration{
		1 * ms, 5 * ms, 10 * ms, 20 * ms, 40 * ms, 60 * ms, 80 * ms, 100 * ms, 250 * ms, 500 * ms, 750 * ms, 1000 * ms, 2500 * ms,
		5000 * ms, 7500 * ms, 10 * time.Second, 20 * time.Second, 40 * time.Second, 80 * time.Second, 160 * time.Second, 320 * time.Second, 640 * time.Second,
	}
	gapBounds = [...]time.Duration{
		1 * ms, 2500 * time.Microsecond, 5 * ms, 7500 * time.Microsecond, 10 * ms, 15 * ms, 20 * ms, 25 * ms, 30 * ms, 40 * ms, 50 * ms, 75 * ms,
		100 * ms, 150 * ms, 200 * ms, 300 * ms, 400 * ms, 500 * ms, 750 * ms, 1000 * ms, 2500 * ms, 10 * time.Second, time.Minute, 320 * time.Second,
	}
	tokenBounds = [...]int{1, 4, 16, 64, 256, 1024, 4096, 16384, 65536, 262144, 1048576, 4194304, 16777216, 67108864}
)

// quantity is what a histogram counts: a duration or tokens.
type quantity interface{ time.Duration | int }

// histogram is plain counters, which cost a request far less than a call into the SDK. Its series' lock guards it.
type histogram[Q quantity] struct {
	sum       float64 // of Q
	counts    [maxBuckets]uint64
	exemplars *[maxBuckets]exemplar[Q] // each bucket's latest; nil until a request is sampled
}

type exemplar[Q quantity] struct {
	value Q
	sighting
}

// sighting is the span of a sampled request, and the time at which it ended.
type sighting struct {
	trace trace.TraceID
	span  trace.SpanID
	at    time.Time
}

// add counts value. seen is nil unless the request was sampled.
func (h *histogram[Q]) add(bounds []Q, value Q, seen *sighting) {
	h.counts[bucket(bounds, value)]++
	h.sum += float64(value)
	if seen != nil {
		h.mark(bounds, value, seen)
	}
}

// mark makes value, which has been counted, its bucket's exemplar.
func (h *histogram[Q]) mark(bounds []Q, value Q, seen *sighting) {
	if h.exemplars == nil {
		h.exemplars = new([maxBuckets]exemplar[Q])
	}
	h.exemplars[bucket(bounds, value)] = exemplar[Q]{value, *seen}
}

func bucket[Q quantity](bounds []Q, value Q) (i int) {
	for i < len(bounds) && value > bounds[i] {
		i++
	}
	return i
}

// export gathers the points of one histogram metric.
type export[Q quantity] struct {
	metricdata.Metrics
	unit   Q // what is exported as 1
	bounds []float64
	points []metricdata.HistogramDataPoint[float64]
}

func newExport[Q quantity](about metricdata.Metrics, unit Q, bounds []Q) *export[Q] {
	e := &export[Q]{Metrics: about, unit: unit}
	for _, bound := range bounds {
		e.bounds = append(e.bounds, e.scaled(float64(bound)))
	}
	return e
}

func (e *export[Q]) scaled(value float64) float64 { return value / float64(e.unit) }

// add copies h, unless it is empty.
func (e *export[Q]) add(h *histogram[Q], attributes attribute.Set, start, now time.Time) {
	point := metricdata.HistogramDataPoint[float64]{Attributes: attributes, StartTime: start, Time: now, Bounds: e.bounds, Sum: e.scaled(h.sum)}
	for _, n := range &h.counts {
		point.Count += n
	}
	if point.Count == 0 {
		return
	}
	point.BucketCounts = slices.Clone(h.counts[:len(e.bounds)+1])
	if h.exemplars != nil {
		for _, x := range h.exemplars {
			if x.trace.IsValid() {
				point.Exemplars = append(point.Exemplars, metricdata.Exemplar[float64]{Time: x.at, Value: e.scaled(float64(x.value)), TraceID: x.trace[:], SpanID: x.span[:]})
			}
		}
	}
	e.points = append(e.points, point)
}

func (e *export[Q]) appendTo(all []metricdata.Metrics) []metricdata.Metrics {
	if len(e.points) == 0 {
		return all
	}
	e.Data = metricdata.Histogram[float64]{Temporality: metricdata.CumulativeTemporality, DataPoints: e.points}
	return append(all, e.Metrics)
}
