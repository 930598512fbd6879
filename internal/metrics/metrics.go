// Package metrics defines the gateway's instruments. docs/observability.md lists them.
package metrics

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/kvrouter/kvrouter/internal/telemetry"
)

const scope = "github.com/kvrouter/kvrouter"

// Metrics records what the gateway does, or what a benchmark sees. It is safe for concurrent use.
type Metrics struct {
	*telemetry.Provider
	started time.Time
	routes  bool // it is a gateway's

	series   table[Labels, series]
	accounts table[string, account]

	retries, resumes, refusals, reloads metric.Int64Counter
	reloadFailed                        atomic.Bool
}

// New makes a gateway's instruments. snapshot is called at each scrape.
func New(snapshot func() Snapshot) (*Metrics, error) {
	m := &Metrics{routes: true}
	b, err := m.start(telemetry.Options{})
	if err != nil {
		return nil, err
	}
	m.retries = b.counter("router.retries", "Attempts after a request's first.")
	m.resumes = b.counter("router.resumes", "Answers continued on another replica.")
	m.refusals = b.counter("router.refusals", "Requests that the router itself refused.")
	m.reloads = b.counter("router.reloads", "Reloads of the configuration.")
	m.observeAccounts(b)
	m.observe(b, snapshot)

	// A series that begins at zero lets rate() see its first event.
	m.resumes.Add(context.Background(), 0)
	m.reloads.Add(context.Background(), 0, reloadResult(true))
	m.reloads.Add(context.Background(), 0, reloadResult(false))
	return m, b.err
}

// NewReplay makes the instruments that a client can measure. Only Request and Gaps feed them.
func NewReplay() (*Metrics, error) {
	m := new(Metrics)
	b, err := m.start(telemetry.Options{Service: "kvrouter-replay"})
	if err != nil {
		return nil, err
	}
	return m, b.err
}

func (m *Metrics) start(options telemetry.Options) (b *builder, err error) {
	m.started, options.Producers = time.Now(), []sdk.Producer{histograms{m}}
	if m.Provider, err = telemetry.New(options); err != nil {
		return nil, err
	}
	b = &builder{meter: m.MeterProvider().Meter(scope)}
	m.observeSeries(b)
	return b, nil
}

// Expect starts the series of these reasons at zero.
func (m *Metrics) Expect(retries, refusals []string) {
	for _, reason := range retries {
		m.retries.Add(context.Background(), 0, because(reason))
	}
	for _, reason := range refusals {
		m.refusals.Add(context.Background(), 0, because(reason))
	}
}

func because(reason string) metric.AddOption {
	return metric.WithAttributes(attribute.String("reason", reason))
}

// Retry counts an attempt after a request's first. The reason must come from a fixed set.
func (m *Metrics) Retry(reason string) {
	m.retries.Add(context.Background(), 1, because(reason))
}

// Resume counts an answer that goes on from another replica.
func (m *Metrics) Resume() { m.resumes.Add(context.Background(), 1) }

// Refusal counts a request that the router turned away. The reason must come from a fixed set.
func (m *Metrics) Refusal(reason string) {
	m.refusals.Add(context.Background(), 1, because(reason))
}

// Reload counts an attempt to load new settings.
func (m *Metrics) Reload(ok bool) {
	m.reloadFailed.Store(!ok)
	m.reloads.Add(context.Background(), 1, reloadResult(ok))
}

// ReloadFailed reports whether the last reload was refused.
func (m *Metrics) ReloadFailed() bool { return m.reloadFailed.Load() }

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
