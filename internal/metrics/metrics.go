// Package metrics defines the gateway's instruments. docs/metrics.md lists them.
package metrics

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/kvrouter/kvrouter/telemetry"
)

const scope = "github.com/kvrouter/kvrouter"

// Metrics records what the gateway does. It is safe for concurrent use.
type Metrics struct {
	*telemetry.Provider
	started time.Time

	duration, ttft, tpot, queueTime     metric.Float64Histogram
	tokens                              metric.Int64Histogram
	retries, resumes, refusals, reloads metric.Int64Counter
	reloadFailed                        atomic.Bool

	mu     sync.RWMutex
	series map[Labels]*series
}

// New makes the instruments. snapshot is called at each scrape.
func New(snapshot func() Snapshot) (*Metrics, error) {
	m := &Metrics{started: time.Now(), series: map[Labels]*series{}}
	var err error
	if m.Provider, err = telemetry.New(telemetry.Options{Producers: []sdk.Producer{gapProducer{m}}}); err != nil {
		return nil, err
	}
	b := &builder{meter: m.MeterProvider().Meter(scope)}

	// The buckets of the GenAI conventions, carried on to the length of a long reasoning answer.
	long := []float64{0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 0.64, 1.28, 2.56, 5.12, 10.24, 20.48, 40.96, 81.92, 163.84, 327.68, 655.36, 1310.72, 2621.44}
	waits := []float64{0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 320, 640}
	m.duration = b.seconds("gen_ai.server.request.duration", "Time from arrival to the end of a successful request.", long)
	m.ttft = b.seconds("gen_ai.server.time_to_first_token", "Time from arrival to the first output of a successful stream.", waits)
	m.tpot = b.seconds("gen_ai.server.time_per_output_token", "Time per output token after the first, for a successful stream.", gapSeconds())
	m.queueTime = b.seconds("router.queue.duration", "Time that a successful request waited in the router.", waits)
	m.tokens, err = b.meter.Int64Histogram("gen_ai.client.token.usage", metric.WithUnit("{token}"), metric.WithDescription("Input and output tokens of a request."),
		metric.WithExplicitBucketBoundaries(1, 4, 16, 64, 256, 1024, 4096, 16384, 65536, 262144, 1048576, 4194304))
	b.note(err)

	m.retries = b.counter("router.retries", "Attempts after a request's first.")
	m.resumes = b.counter("router.resumes", "Answers continued on another replica.")
	m.refusals = b.counter("router.refusals", "Requests that the router itself refused.")
	m.reloads = b.counter("router.reloads", "Reloads of the configuration.")
	m.observeSeries(b)
	m.observe(b, snapshot)

	// A series that begins at zero lets rate() see its first event.
	m.resumes.Add(context.Background(), 0)
	m.reloads.Add(context.Background(), 0, reloadResult(true))
	m.reloads.Add(context.Background(), 0, reloadResult(false))
	return m, b.err
}

// Retry counts an attempt after a request's first. The reason must come from a fixed set.
func (m *Metrics) Retry(reason string) {
	m.retries.Add(context.Background(), 1, metric.WithAttributes(attribute.String("reason", reason)))
}

// Resume counts an answer that goes on from another replica.
func (m *Metrics) Resume() { m.resumes.Add(context.Background(), 1) }

// Refusal counts a request that the router turned away. The reason must come from a fixed set.
func (m *Metrics) Refusal(reason string) {
	m.refusals.Add(context.Background(), 1, metric.WithAttributes(attribute.String("reason", reason)))
}

// Reload counts an attempt to load new settings.
func (m *Metrics) Reload(ok bool) {
	m.reloadFailed.Store(!ok)
	m.reloads.Add(context.Background(), 1, reloadResult(ok))
}

func reloadResult(ok bool) metric.AddOption {
	if ok {
		return metric.WithAttributes(attribute.String("result", "ok"))
	}
	return metric.WithAttributes(attribute.String("result", "failed"))
}

// builder makes instruments and gathers their errors.
type builder struct {
	meter    metric.Meter
	observed []metric.Observable
	err      error
}

func (b *builder) note(err error) { b.err = errors.Join(b.err, err) }

func (b *builder) seconds(name, description string, buckets []float64) metric.Float64Histogram {
	h, err := b.meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(buckets...))
	b.note(err)
	return h
}

func (b *builder) counter(name, description string) metric.Int64Counter {
	c, err := b.meter.Int64Counter(name, metric.WithDescription(description))
	b.note(err)
	return c
}

func (b *builder) total(name, description string) metric.Int64ObservableCounter {
	c, err := b.meter.Int64ObservableCounter(name, metric.WithDescription(description))
	b.note(err)
	b.observed = append(b.observed, c)
	return c
}

// collect has callback feed the observable instruments made since its last call.
func (b *builder) collect(callback func(metric.Observer)) {
	_, err := b.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		callback(o)
		return nil
	}, b.observed...)
	b.note(err)
	b.observed = nil
}

func (b *builder) gauge(name, description string) metric.Float64ObservableGauge {
	g, err := b.meter.Float64ObservableGauge(name, metric.WithDescription(description))
	b.note(err)
	b.observed = append(b.observed, g)
	return g
}
