// Package telemetry exports OpenTelemetry instruments for Prometheus.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/otlptranslator"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"
)

// Options configure a Provider.
type Options struct {
	// Producers add metrics that are aggregated outside the SDK.
	Producers []sdk.Producer
}

// Provider owns a set of instruments and their export. It touches no global state.
type Provider struct {
	meters   *sdk.MeterProvider
	registry *prometheus.Registry
}

// New returns a Provider that already reports on the Go runtime and the process.
func New(options Options) (*Provider, error) {
	registry := prometheus.NewRegistry()
	settings := []exporter.Option{
		exporter.WithRegisterer(registry),
		exporter.WithTranslationStrategy(otlptranslator.UnderscoreEscapingWithSuffixes),
		exporter.WithoutScopeInfo(),
		exporter.WithoutTargetInfo(),
	}
	for _, producer := range options.Producers {
		settings = append(settings, exporter.WithProducer(producer))
	}
	reader, err := exporter.New(settings...)
	err = errors.Join(err,
		registry.Register(collectors.NewGoCollector()),
		registry.Register(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})))
	if err != nil {
		return nil, fmt.Errorf("cannot set up metrics: %w", err)
	}
	return &Provider{meters: sdk.NewMeterProvider(sdk.WithReader(reader)), registry: registry}, nil
}

// MeterProvider makes instruments that Handler serves.
func (p *Provider) MeterProvider() metric.MeterProvider { return p.meters }

// Handler serves the metrics in Prometheus's formats.
func (p *Provider) Handler() http.Handler {
	return promhttp.HandlerFor(p.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
}

// Shutdown ends the export.
func (p *Provider) Shutdown(ctx context.Context) error { return p.meters.Shutdown(ctx) }
