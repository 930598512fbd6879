package metrics

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Request is a request that has ended.
type Request struct {
	timing.Record
	Tenant          string // a configured name, or empty
	Queued          time.Duration
	PredictedCached int  // prompt tokens that routing expected in the replica's cache
	Met             bool // it succeeded within the objectives
	Spilled         bool
	Gaps            *Gaps             // those not yet handed over; may be nil
	Span            trace.SpanContext // if sampled, it becomes the exemplar
}

var outcomes = [...]timing.Outcome{timing.OK, timing.ClientError, timing.Cancelled, timing.Rejected, timing.Failed}

// series is all that is counted under one Labels.
type series struct {
	mu sync.Mutex
	counters
	duration, queue, ttft, tpot, itl histogram[time.Duration]
	input, output                    histogram[int]

	attributes, ofInput, ofOutput attribute.Set
}

type counters struct {
	ended                          [len(outcomes)]int64
	met, spills, predicted, cached int64
}

func newSeries(labels Labels) *series {
	return &series{attributes: labels.with(), ofInput: labels.with(tokenType("input")), ofOutput: labels.with(tokenType("output"))}
}

// account is one tenant's use.
type account struct {
	name          attribute.KeyValue
	ended         [len(outcomes)]atomic.Int64
	input, output atomic.Int64
}

func newAccount(tenant string) *account { return &account{name: attribute.String("tenant", tenant)} }

// Request records r without allocating. Only a success enters the latency histograms.
func (m *Metrics) Request(labels Labels, r *Request) {
	outcome := slices.Index(outcomes[:], r.Outcome)
	if r.Tenant != "" {
		a := m.accounts.get(r.Tenant, newAccount)
		a.ended[outcome].Add(1)
		a.output.Add(int64(max(0, r.OutputTokens)))
		if r.Exact {
			a.input.Add(int64(max(0, r.PromptTokens)))
		}
	}
	var seen *sighting
	if r.Span.IsSampled() {
		seen = &sighting{r.Span.TraceID(), r.Span.SpanID(), time.Now()}
	}
	s := m.series.get(labels, newSeries)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended[outcome]++
	s.count(r, seen)
	if r.Gaps != nil && r.Events > 1 && r.Outcome != timing.Failed {
		r.Gaps.moveTo(&s.itl)
	}
	if r.Outcome == timing.OK {
		s.time(r, seen)
	}
}

func (s *series) count(r *Request, seen *sighting) {
	if r.Met {
		s.met++
	}
	if r.Spilled {
		s.spills++
	}
	if r.CachedKnown {
		s.predicted += int64(r.PredictedCached)
		s.cached += int64(max(0, r.CachedTokens))
	}
	if r.Exact {
		s.input.add(tokenBounds[:], max(0, r.PromptTokens), seen)
	}
	if r.OutputTokens > 0 {
		s.output.add(tokenBounds[:], r.OutputTokens, seen)
	}
}

func (s *series) time(r *Request, seen *sighting) {
	s.duration.add(durationBounds[:], r.Duration, seen)
	s.queue.add(waitBounds[:], r.Queued, seen)
	if r.Events > 0 {
		s.ttft.add(waitBounds[:], r.TTFT, seen)
	}
	if r.Events > 1 && r.OutputTokens > 1 {
		s.tpot.add(gapBounds[:], r.TPOT, seen)
	}
	if r.Events > 1 && seen != nil {
		s.itl.mark(gapBounds[:], r.LongestITL, seen)
	}
}
