package proxy

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// requestTrace holds a request's spans. They are nil while no traces are sent,
// and the client's trace headers then pass like any other.
type requestTrace struct {
	context       context.Context // holds server
	server, child trace.Span      // child is the attempt under way, if the trace is sampled
}

func (t *requestTrace) sampled() bool { return t.server != nil && t.server.IsRecording() }

// startTrace continues the client's trace, or begins one.
func (r *request) startTrace() {
	g, ctx := r.gateway, context.Background()
	if r.trace.context = ctx; g.tracer == nil {
		return
	}
	if parent := r.client.Header.Peek("Traceparent"); parent != nil {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": string(parent), "tracestate": string(r.client.Header.Peek("Tracestate"))})
	}
	r.trace.context, r.trace.server = g.tracer.Start(ctx, r.route.operation, trace.WithSpanKind(trace.SpanKindServer), g.at(r.arrival))
}

func (g *Gateway) at(instant time.Duration) trace.SpanEventOption {
	return trace.WithTimestamp(g.origin.Add(instant))
}

// appendHeaders hands the trace to a replica.
func (t *requestTrace) appendHeaders(lines []byte) []byte {
	if t.server == nil {
		return lines
	}
	parent := t.server.SpanContext()
	if t.child != nil {
		parent = t.child.SpanContext()
	}
	lines = http1.AppendHeader(lines, "Traceparent", "00-"+parent.TraceID().String()+"-"+parent.SpanID().String()+"-"+parent.TraceFlags().String())
	if state := parent.TraceState(); state.Len() > 0 {
		lines = http1.AppendHeader(lines, "Tracestate", state.String())
	}
	return lines
}

// traceQueue notes a wait that has just ended.
func (r *request) traceQueue(since time.Duration) {
	if r.trace.sampled() {
		_, span := r.gateway.tracer.Start(r.trace.context, "queue", r.gateway.at(since))
		span.End()
	}
}

func (r *request) traceAttempt(a *attempt) {
	if !r.trace.sampled() {
		return
	}
	p := &a.placement
	_, r.trace.child = r.gateway.tracer.Start(r.trace.context, "attempt", trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(
		attribute.Int("router.attempt", len(r.history)),
		attribute.String("router.replica", p.Replica),
		attribute.String("router.pool", p.Pool),
		attribute.String("router.precision", string(p.Precision)),
		attribute.String("router.policy", r.settings.Routing.Policy),
		attribute.Float64("router.cost", p.Candidates[0].Cost),
		attribute.Bool("router.spilled", p.Spilled),
		attribute.Bool("router.salted", a.salted),
		attribute.Int("router.predicted.cached_tokens", p.CachedTokens),
		attribute.Float64("router.predicted.time_to_first_token", p.PredictedTTFT.Seconds()),
	))
}

func (r *request) traceFirstToken(at time.Duration) {
	if r.trace.child != nil {
		r.trace.child.AddEvent("first_token", r.gateway.at(at))
	}
}

// endAttemptTrace takes nil for an attempt that settled the request.
func (r *request) endAttemptTrace(f *failure) {
	span := r.trace.child
	if span == nil {
		return
	}
	if f != nil && f.reason != abandoned {
		span.SetAttributes(attribute.String("error.type", string(f.reason)))
		span.SetStatus(codes.Error, string(f.reason))
	}
	span.SetAttributes(attribute.Bool("router.resumed", r.history[len(r.history)-1].Resumed))
	span.End()
	r.trace.child = nil
}

func (r *request) endTrace(rec *record) {
	if !r.trace.sampled() {
		return
	}
	span := r.trace.server
	if model := rec.labels.Model; model != "" {
		span.SetName(r.route.operation + " " + model)
		span.SetAttributes(attribute.String("gen_ai.request.model", model))
	}
	span.SetAttributes(
		attribute.String("gen_ai.operation.name", r.route.operation),
		attribute.String("http.request.method", r.route.method),
		attribute.String("http.route", r.route.path),
		attribute.Int("gen_ai.usage.input_tokens", rec.PromptTokens),
		attribute.Int("gen_ai.usage.output_tokens", rec.OutputTokens),
		attribute.String("router.request_id", r.id),
		attribute.String("router.outcome", string(rec.Outcome)),
		attribute.String("router.tenant", rec.tenant),
	)
	if rec.Outcome == timing.Failed || rec.Outcome == timing.Rejected {
		span.SetAttributes(attribute.String("error.type", string(rec.Outcome)))
		span.SetStatus(codes.Error, rec.reason)
	}
	span.End()
}
