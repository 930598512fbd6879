// Package record takes each request that has ended to all that want to know of it:
// the metrics, the recent history that the admin port shows, the log and the capture.
package record

import (
	"context"
	"log/slog"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/kvrouter/kvrouter/internal/capture"
	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Request is what is kept of a request that has ended. The only text of the client's in it is the id.
type Request struct {
	timing.Record
	ID, Tenant, Policy string
	Reason             string // the code of the gateway's own error, if it gave one
	Labels             metrics.Labels
	Arrival, Queued    time.Duration
	Met                bool              // It succeeded within the objectives.
	Span               trace.SpanContext // valid only if its trace was sampled
	Placement          routing.Placement // of the last attempt
	Attempts           []Attempt
}

// Attempt is one try at a request.
type Attempt struct {
	Replica, Pool string
	Failure       string        // empty if it settled the request
	Resumed       bool          // It continued an answer.
	Salted        bool          // Containment gave it a fresh cache_salt.
	Containment   string        // what containment did to it, if anything
	Held          time.Duration // by containment, before it began
}

// Details is what the Recorder needs of a request, and does not keep.
type Details struct {
	Asked  Need // what the client asked for
	Light  bool // It did not run the model.
	Batch  bool // its tenant's priority
	Blocks []routing.Block
	Gaps   *metrics.Gaps // the ITL samples that the metrics do not have yet
}

// Recorder records requests. Its methods are safe for concurrent use.
type Recorder struct {
	Clock   clock.Clock
	Metrics *metrics.Metrics
	Log     *slog.Logger    // nil unless each request is logged
	Capture *capture.Writer // nil unless traffic is captured

	Timeline status.Timeline
	Recent   Recent
	Unmet    Unmet
}

// Add records a request. It must be called once for each.
func (rec *Recorder) Add(r *Request, d Details) {
	now := r.Arrival + r.Duration
	rec.Metrics.Request(r.Labels, &metrics.Request{
		Record: r.Record, Tenant: r.Tenant, Queued: r.Queued, PredictedCached: r.Placement.CachedTokens,
		Met: r.Met, Spilled: r.Placement.Spilled, Gaps: d.Gaps, Span: r.Span,
	})
	if r.Reason != "" && r.Outcome != timing.Failed {
		rec.Metrics.Refusal(r.Reason)
	}
	rec.Unmet.note(now, r, d.Asked)
	if !d.Light { // A client that counts its tokens before each request would otherwise halve the share of misses.
		rec.Timeline.Add(now, status.Sample{Record: r.Record, Pool: r.Labels.Pool, Queued: r.Queued, Met: r.Met, Spilled: r.Placement.Spilled})
	}
	rec.Recent.add(r)
	if rec.Log != nil {
		rec.log(r)
	}
	if rec.Capture != nil {
		rec.capture(r, d)
	}
}

func (rec *Recorder) log(r *Request) {
	line := []slog.Attr{
		slog.String("id", r.ID), slog.String("outcome", string(r.Outcome)), slog.String("model", r.Labels.Model),
		slog.String("pool", r.Labels.Pool), slog.String("replica", r.Placement.Replica), slog.Int("attempts", len(r.Attempts)),
		slog.Int("prompt_tokens", r.PromptTokens), slog.Int("output_tokens", r.OutputTokens), slog.Float64("duration_ms", status.Millis(r.Duration)),
	}
	if r.Events > 0 {
		line = append(line, slog.Float64("ttft_ms", status.Millis(r.TTFT)), slog.Float64("tpot_ms", status.Millis(r.TPOT)))
	}
	if r.Tenant != "" {
		line = append(line, slog.String("tenant", r.Tenant))
	}
	if r.Reason != "" {
		line = append(line, slog.String("reason", r.Reason))
	}
	if r.Span.IsValid() {
		line = append(line, slog.String("trace_id", r.Span.TraceID().String()))
	}
	rec.Log.LogAttrs(trace.ContextWithSpanContext(context.Background(), r.Span), slog.LevelInfo, "request", line...)
}
