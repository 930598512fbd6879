package relay

import (
	"context"
	"time"

	"github.com/valyala/fasthttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// requestTrace holds a request's spans. The zero value records nothing; the client's trace headers then pass like any other.
type requestTrace struct {
	relay   *Relay
	server  trace.Span
	attempt trace.Span // nil unless an attempt of a sampled trace is under way
}

// startTrace continues the client's trace, or begins one.
func startTrace(rl *Relay, h *fasthttp.RequestHeader, operation string, arrival time.Duration) requestTrace {
	if rl.Tracer == nil {
		return requestTrace{}
	}
	ctx := context.Background()
	if parent := h.Peek("Traceparent"); parent != nil {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": string(parent), "tracestate": string(h.Peek("Tracestate"))})
	}
	_, server := rl.Tracer.Start(ctx, operation, trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(rl.Clock.Time(arrival)))
	return requestTrace{relay: rl, server: server}
}

func (t *requestTrace) started() bool { return t.server != nil }

func (t *requestTrace) sampled() bool { return t.server != nil && t.server.IsRecording() }

// sampledSpan is invalid unless the trace is sampled.
func (t *requestTrace) sampledSpan() trace.SpanContext {
	if !t.sampled() {
		return trace.SpanContext{}
	}
	return t.server.SpanContext()
}

func (t *requestTrace) startChild(name string, options ...trace.SpanStartOption) trace.Span {
	_, span := t.relay.Tracer.Start(trace.ContextWithSpan(context.Background(), t.server), name, options...)
	return span
}

// headerLines hands the trace to a replica.
func (t *requestTrace) headerLines() []byte {
	if !t.started() {
		return nil
	}
	parent := t.server.SpanContext()
	if t.attempt != nil {
		parent = t.attempt.SpanContext()
	}
	lines := http1.AppendHeader(nil, "Traceparent", "00-"+parent.TraceID().String()+"-"+parent.SpanID().String()+"-"+parent.TraceFlags().String())
	if state := parent.TraceState(); state.Len() > 0 {
		lines = http1.AppendHeader(lines, "Tracestate", state.String())
	}
	return lines
}

// noteQueue notes a wait that has just ended.
func (t *requestTrace) noteQueue(waited time.Duration) {
	if waited > 0 && t.sampled() {
		t.startChild("queue", trace.WithTimestamp(time.Now().Add(-waited))).End()
	}
}

func (t *requestTrace) startAttempt(number int, lease *dispatch.Lease, policy string, salted bool) {
	if !t.sampled() {
		return
	}
	p := &lease.Placement
	t.attempt = t.startChild("attempt", trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(
		attribute.Int("router.attempt", number),
		attribute.String("router.replica", p.Replica),
		attribute.String("router.pool", p.Pool),
		attribute.String("router.precision", string(p.Precision)),
		attribute.String("router.policy", policy),
		attribute.Float64("router.cost", p.Candidates[0].Cost),
		attribute.Bool("router.spilled", p.Spilled),
		attribute.Bool("router.salted", salted),
		attribute.Int("router.predicted.cached_tokens", p.CachedTokens),
		attribute.Float64("router.predicted.time_to_first_token", p.PredictedTTFT.Seconds()),
	))
}

func (t *requestTrace) noteFirstToken(at time.Duration) {
	if t.attempt != nil {
		t.attempt.AddEvent("first_token", trace.WithTimestamp(t.relay.Clock.Time(at)))
	}
}

func (t *requestTrace) endAttempt(r *result) {
	span := t.attempt
	if span == nil {
		return
	}
	if why := r.reason(); why != "" && why != abandoned {
		span.SetAttributes(attribute.String("error.type", string(why)))
		span.SetStatus(codes.Error, string(why))
	}
	if r.leg != "" {
		span.SetAttributes(attribute.String("router.leg", string(r.leg)))
	}
	span.SetAttributes(attribute.Bool("router.resumed", r.resumed))
	span.End()
	t.attempt = nil
}

func (t *requestTrace) end(route *route, rec *record.Request) {
	if !t.sampled() {
		return
	}
	span := t.server
	if model := rec.Labels.Model; model != "" {
		span.SetName(route.operation + " " + model)
		span.SetAttributes(attribute.String("gen_ai.request.model", model))
	}
	span.SetAttributes(
		attribute.String("gen_ai.operation.name", route.operation),
		attribute.String("http.request.method", route.method),
		attribute.String("http.route", route.path),
		attribute.Int("gen_ai.usage.input_tokens", rec.PromptTokens),
		attribute.Int("gen_ai.usage.output_tokens", rec.OutputTokens),
		attribute.String("router.request_id", rec.ID),
		attribute.String("router.outcome", string(rec.Outcome)),
		attribute.String("router.tenant", rec.Tenant),
	)
	if rec.Outcome == timing.Failed || rec.Outcome == timing.Rejected {
		span.SetAttributes(attribute.String("error.type", string(rec.Outcome)))
		span.SetStatus(codes.Error, rec.Reason)
	}
	span.End()
}
