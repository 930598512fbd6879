package metrics

import (
	"context"
	"slices"
	"sync"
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
	m.requests.Add(ctx, 1, s.outcomes[r.Outcome]...)
	if r.Met {
		m.met.Add(ctx, 1, s.add...)
	}
	if r.Spilled {
		m.spills.Add(ctx, 1, s.add...)
	}
	if r.CachedKnown {
		m.predicted.Add(ctx, int64(r.PredictedCached), s.add...)
		m.cached.Add(ctx, int64(max(0, r.CachedTokens)), s.add...)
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

// series holds one Labels' attribute sets, ready to use, and its ITL histogram.
type series struct {
	attributes            attribute.Set
	add                   []metric.AddOption
	record, input, output []metric.RecordOption
	outcomes              map[timing.Outcome][]metric.AddOption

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
	s := &series{
		attributes: attribute.NewSet(base...),
		add:        []metric.AddOption{with()},
		record:     []metric.RecordOption{with()},
		input:      []metric.RecordOption{with(attribute.String("gen_ai.token.type", "input"))},
		output:     []metric.RecordOption{with(attribute.String("gen_ai.token.type", "output"))},
		outcomes:   map[timing.Outcome][]metric.AddOption{},
	}
	for _, outcome := range []timing.Outcome{timing.OK, timing.ClientError, timing.Cancelled, timing.Rejected, timing.Failed} {
		s.outcomes[outcome] = []metric.AddOption{with(attribute.String("outcome", string(outcome)))}
	}
	return s
}
