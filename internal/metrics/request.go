package metrics

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Labels name a request's series. Each combination is kept for good, so a value must be configured
// or reported by a replica, never taken from a client. An unknown value is empty.
type Labels struct {
	Operation string // Chat or TextCompletion
	Model     string
	Pool      string
}

// The operations, as the GenAI conventions name them.
const (
	Chat           = "chat"
	TextCompletion = "text_completion"
)

// Request is a request that has ended.
type Request struct {
	timing.Record
	Queued          time.Duration
	PredictedCached int  // prompt tokens that routing expected in the replica's cache
	Met             bool // it succeeded within the objectives
	Spilled         bool
}

// Request records r without allocating. Only a success enters the latency histograms.
func (m *Metrics) Request(labels Labels, r Request) {
	ctx, s := context.Background(), m.seriesOf(labels)
	if i := slices.Index(outcomes[:], r.Outcome); i >= 0 {
		s.ended[i].Add(1)
	}
	if r.Met {
		s.met.Add(1)
	}
	if r.Spilled {
		s.spills.Add(1)
	}
	if r.CachedKnown {
		s.predicted.Add(int64(r.PredictedCached))
		s.cached.Add(int64(max(0, r.CachedTokens)))
	}
	if r.Exact {
		m.tokens.Record(ctx, int64(max(0, r.PromptTokens)), s.input...)
	}
	if r.OutputTokens > 0 {
		m.tokens.Record(ctx, int64(r.OutputTokens), s.output...)
	}
	if r.Outcome != timing.OK {
		return
	}
	m.duration.Record(ctx, r.Duration.Seconds(), s.record...)
	m.queueTime.Record(ctx, r.Queued.Seconds(), s.record...)
	if r.Events > 0 {
		m.ttft.Record(ctx, r.TTFT.Seconds(), s.record...)
	}
	if r.Events > 1 && r.OutputTokens > 1 {
		m.tpot.Record(ctx, r.TPOT.Seconds(), s.record...)
	}
}

var outcomes = [...]timing.Outcome{timing.OK, timing.ClientError, timing.Cancelled, timing.Rejected, timing.Failed}

// series holds one Labels' attribute sets, ready to use, and its counts.
// Counting here and observing at a scrape costs far less than a call into the SDK.
type series struct {
	attributes            attribute.Set
	record, input, output []metric.RecordOption

	ended                          [len(outcomes)]atomic.Int64
	met, spills, predicted, cached atomic.Int64

	mu         sync.Mutex
	gapCounts  [gapBuckets]uint64
	gapSeconds float64
}

func (m *Metrics) seriesOf(labels Labels) *series {
	m.mu.RLock()
	s := m.series[labels]
	m.mu.RUnlock()
	if s != nil {
		return s
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.series[labels] == nil {
		m.series[labels] = newSeries(labels)
	}
	return m.series[labels]
}

func newSeries(labels Labels) *series {
	base := []attribute.KeyValue{
		attribute.String("gen_ai.operation.name", labels.Operation),
		attribute.String("gen_ai.request.model", labels.Model),
		attribute.String("pool", labels.Pool),
	}
	with := func(more ...attribute.KeyValue) metric.MeasurementOption {
		return metric.WithAttributeSet(attribute.NewSet(slices.Concat(base, more)...))
	}
	return &series{
		attributes: attribute.NewSet(base...),
		record:     []metric.RecordOption{with()},
		input:      []metric.RecordOption{with(attribute.String("gen_ai.token.type", "input"))},
		output:     []metric.RecordOption{with(attribute.String("gen_ai.token.type", "output"))},
	}
}

func (m *Metrics) observeSeries(b *builder) {
	var (
		ended     = b.total("router.requests", "Requests that have ended.")
		met       = b.total("router.objectives.met", "Requests that succeeded within routing.slo.")
		spills    = b.total("router.spills", "Requests placed outside the precision that their length prefers.")
		predicted = b.total("router.cache.predicted_tokens", "Prompt tokens expected to be cached, where the replica reported the actual number.")
		cached    = b.total("router.cache.actual_tokens", "Prompt tokens that replicas reported as cached.")
	)
	b.collect(func(o metric.Observer) {
		m.mu.RLock()
		defer m.mu.RUnlock()
		for _, s := range m.series {
			labels := metric.WithAttributeSet(s.attributes)
			for i, outcome := range outcomes {
				o.ObserveInt64(ended, s.ended[i].Load(), labels, metric.WithAttributes(attribute.String("outcome", string(outcome))))
			}
			o.ObserveInt64(met, s.met.Load(), labels)
			o.ObserveInt64(spills, s.spills.Load(), labels)
			o.ObserveInt64(predicted, s.predicted.Load(), labels)
			o.ObserveInt64(cached, s.cached.Load(), labels)
		}
	})
}
