package metrics

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Request is a request that has ended.
type Request struct {
	timing.Record
	Tenant          string // a configured name, or empty
	Queued          time.Duration
	PredictedCached int  // prompt tokens that routing expected in the replica's cache
	Met             bool // it succeeded within the objectives
	Missed          bool // it failed, was rejected, or kept its client waiting too long
	Spilled         bool
	CacheMiss       routing.Miss
	Gaps            *Gaps             // those not yet handed over; may be nil
	Span            trace.SpanContext // if sampled, it becomes the exemplar
}

// Request records r. Once a series is in use, it allocates only for a request that has a span.
func (m *Metrics) Request(labels Labels, r *Request) {
	ctx := context.Background()
	if r.Span.IsValid() {
		ctx = trace.ContextWithSpanContext(ctx, r.Span)
	}
	if r.Tenant != "" {
		m.accounts.count(r)
	}
	s := m.series.get(labels)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(r)
	if r.Gaps != nil && r.Events > 1 && r.Outcome != timing.Failed {
		s.itl.take(r.Gaps)
	}
	measured := measurement{r.Record, r.Queued}
	if !m.WantsExemplar(ctx) {
		m.histograms.recordLater(s, measured)
		return
	}
	// An exemplar bears the time at which it is recorded, so it cannot wait.
	m.histograms.record(ctx, s, measured)
	if r.Events > 1 && r.Outcome == timing.OK {
		s.itl.setExemplar(r.LongestITL, r.Span)
	}
}

// Gaps moves the samples of a stream that is still running into the ITL histogram, and empties g.
func (m *Metrics) Gaps(labels Labels, g *Gaps) {
	s := m.series.get(labels)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.itl.take(g)
}
