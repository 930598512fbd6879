package metrics

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

// histograms exports the series' histograms beside the SDK's instruments, which have no observable kind for them.
type histograms struct{ *Metrics }

func (h histograms) Produce(context.Context) ([]metricdata.ScopeMetrics, error) {
	seconds := func(name, description string, bounds []time.Duration) *export[time.Duration] {
		return newExport(metricdata.Metrics{Name: name, Unit: "s", Description: description}, time.Second, bounds)
	}
	var (
		duration = seconds("gen_ai.server.request.duration", "Time from arrival to the end of a successful request.", durationBounds[:])
		ttft     = seconds("gen_ai.server.time_to_first_token", "Time from arrival to the first output of a successful stream.", waitBounds[:])
		tpot     = seconds("gen_ai.server.time_per_output_token", "Time per output token after the first, for a successful stream.", gapBounds[:])
		itl      = seconds("router.inter_token_latency", "Gap between two output events of a stream.", gapBounds[:])
		queue    = seconds("router.queue.duration", "Time that a successful request waited in the router.", waitBounds[:])
		tokens   = newExport(metricdata.Metrics{Name: "gen_ai.client.token.usage", Unit: "{token}", Description: "Input and output tokens of a request."}, 1, tokenBounds[:])
	)
	now := time.Now()
	for _, s := range h.series.all() {
		s.mu.Lock()
		duration.add(&s.duration, s.attributes, h.started, now)
		ttft.add(&s.ttft, s.attributes, h.started, now)
		tpot.add(&s.tpot, s.attributes, h.started, now)
		itl.add(&s.itl, s.attributes, h.started, now)
		if h.routes {
			queue.add(&s.queue, s.attributes, h.started, now)
		}
		tokens.add(&s.input, s.ofInput, h.started, now)
		tokens.add(&s.output, s.ofOutput, h.started, now)
		s.mu.Unlock()
	}
	all := tokens.appendTo(nil)
	for _, e := range []*export[time.Duration]{duration, ttft, tpot, itl, queue} {
		all = e.appendTo(all)
	}
	if all == nil {
		return nil, nil
	}
	return []metricdata.ScopeMetrics{{Scope: instrumentation.Scope{Name: scope}, Metrics: all}}, nil
}

func outcomeAt(i int) attribute.KeyValue { return attribute.String("outcome", string(outcomes[i])) }

func (m *Metrics) observeSeries(b *builder) {
	var (
		ended     = b.total("router.requests", "Requests that have ended.")
		met       = b.total("router.objectives.met", "Requests that succeeded within routing.slo.")
		spills    = b.total("router.spills", "Requests placed outside the precision that their length prefers.")
		predicted = b.total("router.cache.predicted_tokens", "Prompt tokens expected to be cached, where the replica reported the actual number.")
		cached    = b.total("router.cache.actual_tokens", "Prompt tokens that replicas reported as cached.")
	)
	b.collect(func(o metric.Observer) {
		for _, s := range m.series.all() {
			s.mu.Lock()
			c := s.counters
			s.mu.Unlock()
			labels := metric.WithAttributeSet(s.attributes)
			for i, n := range c.ended {
				o.ObserveInt64(ended, n, labels, metric.WithAttributes(outcomeAt(i)))
			}
			o.ObserveInt64(met, c.met, labels)
			o.ObserveInt64(cached, c.cached, labels)
			if m.routes {
				o.ObserveInt64(predicted, c.predicted, labels)
				o.ObserveInt64(spills, c.spills, labels)
			}
		}
	})
}

func (m *Metrics) observeAccounts(b *builder) {
	var (
		ended  = b.total("router.tenant.requests", "A tenant's requests that have ended.")
		tokens = b.total("router.tenant.tokens", "A tenant's input and output tokens.")
	)
	b.collect(func(o metric.Observer) {
		for _, a := range m.accounts.all() {
			for i := range a.ended {
				o.ObserveInt64(ended, a.ended[i].Load(), metric.WithAttributes(a.name, outcomeAt(i)))
			}
			o.ObserveInt64(tokens, a.input.Load(), metric.WithAttributes(a.name, tokenType("input")))
			o.ObserveInt64(tokens, a.output.Load(), metric.WithAttributes(a.name, tokenType("output")))
		}
	})
}
