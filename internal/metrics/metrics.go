// Package metrics defines the gateway's instruments. docs/observability.md lists them.
package metrics

import (
	"context"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/kvrouter/kvrouter/internal/telemetry"
)

const scope = "github.com/kvrouter/kvrouter"

// Metrics records what the gateway does, or what a benchmark sees. It is safe for concurrent use.
type Metrics struct {
	*telemetry.Provider
	gateway bool // false in a replay

	histograms histograms
	series     seriesTable
	accounts   accounts
	rollout

	retries, resumes, splits, refusals, reloads metric.Int64Counter
	reloadFailed                                atomic.Bool
}

// New makes a gateway's instruments. snapshot is called at each scrape.
func New(snapshot func() Snapshot) (*Metrics, error) {
	m := &Metrics{gateway: true}
	b, err := m.start(telemetry.Options{})
	if err != nil {
		return nil, err
	}
	m.retries = b.counter("router.retries", "Attempts after a request's first.")
	m.splits = b.counter("router.splits", "Requests whose prompt one replica was to compute for another.")
	m.resumes = b.counter("router.resumes", "Attempts to finish a broken answer on another replica.")
	m.refusals = b.counter("router.refusals", "Requests that the router itself refused.")
	m.reloads = b.counter("router.reloads", "Reloads of the configuration.")
	m.rollout = newRollout(b)
	m.accounts.observe(b)
	m.observeSnapshot(b, snapshot)

	// A series that begins at zero lets rate() see its first event.
	m.resumes.Add(context.Background(), 0)
	for _, result := range []SplitResult{Transferred, PrefillFailed, TransferFailed} {
		m.addSplits(result, 0)
	}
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

func (m *Metrics) start(options telemetry.Options) (*builder, error) {
	m.series.byLabels, m.accounts.byTenant = map[Labels]*series{}, map[string]account{}
	options.Histograms = func(temporality metricdata.Temporality) sdk.Producer { return newGapProducer(&m.series, temporality) }
	provider, err := telemetry.New(options)
	if err != nil {
		return nil, err
	}
	m.Provider = provider
	b := &builder{meter: provider.MeterProvider().Meter(scope)}
	m.histograms = newHistograms(b, m.gateway)
	m.observeSeries(b)
	return b, nil
}

// Expect starts the series of these reasons at zero.
func (m *Metrics) Expect(retries, refusals []string) {
	for _, reason := range retries {
		m.retries.Add(context.Background(), 0, withReason(reason))
	}
	for _, reason := range refusals {
		m.refusals.Add(context.Background(), 0, withReason(reason))
	}
}

func withReason(reason string) metric.AddOption {
	return metric.WithAttributes(attribute.String("reason", reason))
}

// Retry counts an attempt after a request's first. The reason must come from a fixed set.
func (m *Metrics) Retry(reason string) {
	m.retries.Add(context.Background(), 1, withReason(reason))
}

// Resume counts an attempt to finish a broken answer.
func (m *Metrics) Resume() { m.resumes.Add(context.Background(), 1) }

// Refusal counts a request that the router turned away. The reason must come from a fixed set.
func (m *Metrics) Refusal(reason string) {
	m.refusals.Add(context.Background(), 1, withReason(reason))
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
