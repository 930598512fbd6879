// Package record takes each request that has ended to all that want to know of it:
// the metrics, the recent history that the admin port shows, the canaries' figures, the usage records, the log and the capture.
package record

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/canary"
	"github.com/kvrouter/kvrouter/internal/capture"
	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/internal/usage"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Request is what is kept of a request that has ended. The only text of the client's in it is the id.
type Request struct {
	timing.Record
	ID, Tenant, Policy string
	Number             int          // It is the gateway's nth to end.
	Key                string       // the id of the tenant's key
	Model              string       // that served it, or else the one that it asked for, if that exists
	MeantFor           string       // the pool or model of its own side, if another served it
	Reason, Error      string       // the code of the gateway's own error, if it gave one, and its message if it was rejected
	Charged            timing.Usage // what it costs its tenant
	SLO                config.SLO
	Overran            timing.Objective // the objective that its client waited longer than, if any
	Labels             metrics.Labels
	Arrival, Queued    time.Duration
	Met                bool              // It succeeded within the objectives.
	Span               trace.SpanContext // valid only if its trace was sampled
	Placement          routing.Placement // of the last attempt
	Attempts           []Attempt
}

// Missed reports whether the request counts against the objectives. A client's error does not, nor a client that left in time.
func (r *Request) Missed() bool {
	return r.Outcome == timing.Failed || r.Outcome == timing.Rejected || r.Overran != "" && r.Outcome != timing.ClientError
}

// CacheMiss says why the prompt was not found in a cache. It is empty for a hit, and for a request that no replica answered.
func (r *Request) CacheMiss() routing.Miss {
	switch {
	case r.Outcome != timing.OK && r.Events == 0:
		return ""
	case r.CachedKnown:
		return r.Placement.MissGiven(r.CachedTokens, r.PromptTokens)
	}
	return r.Placement.Miss
}

// Attempt is one try at a request.
type Attempt struct {
	Replica, URL, Pool string
	Failure            string        // empty if it settled the request
	Error              string        // the same in words
	Fault              bool          // The replica was to blame.
	Resumed            bool          // It continued an answer.
	Salted             bool          // Containment gave it a fresh cache_salt.
	Containment        string        // what containment did to it, if anything
	Held               time.Duration // by containment, before it began
	Leg                string        // prefill or decode, if the request was split
}

// Retried reports whether an attempt followed one that failed.
func (r *Request) Retried() bool {
	return len(r.Attempts) > 1 && slices.ContainsFunc(r.Attempts[:len(r.Attempts)-1], func(a Attempt) bool { return a.Failure != "" })
}

// Details is what the Recorder needs of a request, and does not keep.
type Details struct {
	Sides        []Side
	Conversation Conversation
	Unserved     []string // the pools that it wanted, and that had no healthy replica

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
	Usage   *usage.Writer   // nil without usage.dir
	Capture *capture.Writer // nil unless traffic is captured

	Timeline status.Timeline
	Recent   Recent
	Unmet    Unmet
	Canaries canary.Board
}

// Add records a request. It must be called once for each.
func (rec *Recorder) Add(r *Request, d Details) {
	now, miss := r.Arrival+r.Duration, r.CacheMiss()
	if d.Light {
		miss = ""
	}
	rec.Metrics.Request(r.Labels, &metrics.Request{
		Record: r.Record, Tenant: r.Tenant, Queued: r.Queued, PredictedCached: r.Placement.CachedTokens,
		Met: r.Met, Missed: r.Missed(), Spilled: r.Placement.Spilled, CacheMiss: miss, Gaps: d.Gaps, Span: r.Span,
	})
	if r.Reason != "" && r.Outcome != timing.Failed {
		rec.Metrics.Refusal(r.Reason)
	}
	if byCost := r.Placement.ByCost; byCost.Replica != "" {
		rec.Metrics.CostChoice(byCost.Replica == r.Placement.Replica, byCost.CachedTokens-r.Placement.CachedTokens)
	}
	for _, pool := range d.Unserved {
		rec.Unmet.note(now, pool)
	}
	rec.charge(r, &d)
	if !d.Light { // A client that counts its tokens before each request would otherwise halve the share of misses.
		rec.Timeline.Add(now, status.Sample{
			Record: r.Record, Pool: r.Labels.Pool, Queued: r.Queued, Met: r.Met, Missed: r.Missed(), Spilled: r.Placement.Spilled, CacheMiss: miss,
		})
	}
	rec.Recent.add(r)
	if rec.Usage != nil {
		rec.Usage.Add(&usage.Record{
			Time: time.Now(), ID: r.ID, Tenant: r.Tenant, Key: r.Key, Model: r.Model, Pool: r.Labels.Pool, Precision: r.Labels.Precision,
			Outcome: string(r.Outcome), Prompt: r.Charged.PromptTokens, Cached: r.Charged.CachedTokens, Output: r.Charged.OutputTokens, Estimated: !r.Charged.Exact,
		})
	}
	if rec.Log != nil {
		rec.log(r)
	}
	if rec.Capture != nil {
		rec.capture(r, d)
	}
}

func (rec *Recorder) log(r *Request) {
	line := []slog.Attr{
		slog.String("id", r.ID), slog.String("outcome", string(r.Outcome)), slog.String("model", r.Model),
		slog.String("pool", r.Labels.Pool), slog.String("replica", r.Placement.Replica), slog.Int("attempts", len(r.Attempts)),
		slog.Int("prompt_tokens", r.PromptTokens), slog.Int("output_tokens", r.OutputTokens), slog.Float64("duration_ms", status.Millis(r.Duration)),
		slog.Float64("queue_ms", status.Millis(r.Queued)),
	}
	if r.CachedKnown {
		line = append(line, slog.Int("cached_tokens", r.CachedTokens))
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
