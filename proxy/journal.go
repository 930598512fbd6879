package proxy

import (
	"log/slog"

	"github.com/kvrouter/kvrouter/internal/capture"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// journal hands a request's Record to the outputs that are optional: its trace, the log and the capture.
func (r *request) journal(rec *record) {
	g := r.gateway
	if g.options.LogRequests {
		r.log(rec)
	}
	r.endTrace(rec)
	if g.capture != nil && rec.Outcome == timing.OK && rec.OutputTokens > 0 {
		g.capture.Record(capture.Request{Arrival: g.origin.Add(r.arrival), PromptTokens: rec.PromptTokens, OutputTokens: rec.OutputTokens, Blocks: r.body.Blocks})
	}
}

func (r *request) log(rec *record) {
	line := []slog.Attr{
		slog.String("id", rec.id), slog.String("outcome", string(rec.Outcome)), slog.String("model", rec.labels.Model),
		slog.String("pool", rec.labels.Pool), slog.String("replica", rec.placement.Replica), slog.Int("attempts", len(rec.history)),
		slog.Int("prompt_tokens", rec.PromptTokens), slog.Int("output_tokens", rec.OutputTokens), slog.Float64("duration_ms", status.Millis(rec.Duration)),
	}
	if rec.Events > 0 {
		line = append(line, slog.Float64("ttft_ms", status.Millis(rec.TTFT)), slog.Float64("tpot_ms", status.Millis(rec.TPOT)))
	}
	if rec.tenant != "" {
		line = append(line, slog.String("tenant", rec.tenant))
	}
	if rec.reason != "" {
		line = append(line, slog.String("reason", rec.reason))
	}
	if r.trace.sampled() {
		line = append(line, slog.String("trace_id", r.trace.server.SpanContext().TraceID().String()))
	}
	r.gateway.options.Logger.LogAttrs(r.trace.context, slog.LevelInfo, "request", line...)
}
