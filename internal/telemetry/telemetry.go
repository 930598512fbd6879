// Package telemetry exports one set of OpenTelemetry instruments for Prometheus and, as the standard OTEL_* variables ask,
// sends them and traces over OTLP.
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/otlptranslator"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
)

// lastExportTimeout bounds what a dead collector can add to a shutdown.
const lastExportTimeout = 3 * time.Second

// Options configure a Provider.
type Options struct {
	// Service is the service.name unless OTEL_SERVICE_NAME gives one. The default is "kvrouter".
	Service string
	// Histograms, if set, makes a producer of histograms that are aggregated outside the SDK.
	// It is called once for each reader, with the temporality that this reader wants.
	Histograms func(metricdata.Temporality) sdk.Producer
}

// Provider owns a set of instruments and their export. It touches no global state, and never makes its users wait for a collector.
type Provider struct {
	meters   *sdk.MeterProvider
	tracers  *sdktrace.TracerProvider
	registry *prometheus.Registry
	filter   exemplar.Filter
}

// New returns a Provider that already reports on the Go runtime and the process.
func New(options Options) (*Provider, error) {
	ctx, p := context.Background(), &Provider{registry: prometheus.NewRegistry(), filter: exemplarFilter()}
	process, processErr := describeProcess(ctx, cmp.Or(options.Service, "kvrouter"))
	scraped, scrapeErr := p.scrapeReader(options)
	metrics, metricsErr := metricExporter(ctx)
	spans, spansErr := spanExporter(ctx)
	if err := cmp.Or(processErr, scrapeErr, metricsErr, spansErr); err != nil {
		return nil, fmt.Errorf("cannot set up telemetry: %w", err)
	}
	// Callers bound their series. The SDK's own limit would lump all but 2,000 of a metric's together.
	settings := []sdk.Option{sdk.WithResource(process), sdk.WithReader(scraped), sdk.WithCardinalityLimit(0)}
	if metrics != nil {
		settings = append(settings, sdk.WithReader(pushReader(metrics, options)))
	}
	p.meters = sdk.NewMeterProvider(settings...)
	if spans != nil {
		p.tracers = sdktrace.NewTracerProvider(sdktrace.WithResource(process), sdktrace.WithBatcher(spans))
	}
	return p, nil
}

func pushReader(to sdk.Exporter, options Options) sdk.Reader {
	if options.Histograms == nil {
		return sdk.NewPeriodicReader(to)
	}
	return sdk.NewPeriodicReader(to, sdk.WithProducer(options.Histograms(to.Temporality(sdk.InstrumentKindHistogram))))
}

func (p *Provider) scrapeReader(options Options) (sdk.Reader, error) {
	settings := []exporter.Option{
		exporter.WithRegisterer(p.registry),
		exporter.WithTranslationStrategy(otlptranslator.UnderscoreEscapingWithSuffixes),
		exporter.WithoutScopeInfo(),
		exporter.WithoutTargetInfo(),
	}
	if options.Histograms != nil {
		settings = append(settings, exporter.WithProducer(options.Histograms(metricdata.CumulativeTemporality)))
	}
	reader, err := exporter.New(settings...)
	return reader, errors.Join(err,
		p.registry.Register(collectors.NewGoCollector()),
		p.registry.Register(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})))
}

// MeterProvider makes instruments.
func (p *Provider) MeterProvider() metric.MeterProvider { return p.meters }

// WantsExemplar reports whether the SDK would keep a measurement made in ctx as an exemplar.
func (p *Provider) WantsExemplar(ctx context.Context) bool { return p.filter(ctx) }

// TracerProvider makes spans. It is nil unless traces are sent, so that callers can skip their work.
func (p *Provider) TracerProvider() trace.TracerProvider {
	if p.tracers == nil {
		return nil
	}
	return p.tracers
}

// Handler serves the metrics in Prometheus's formats. Exemplars need OpenMetrics or protobuf.
func (p *Provider) Handler() http.Handler {
	return promhttp.HandlerFor(p.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, EnableOpenMetrics: true})
}

// Shutdown sends what is left, for at most three seconds, and ends the export.
func (p *Provider) Shutdown(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lastExportTimeout)
	defer cancel()
	if p.tracers == nil {
		return p.meters.Shutdown(ctx)
	}
	traces := make(chan error, 1)
	go func() { traces <- p.tracers.Shutdown(ctx) }()
	return errors.Join(p.meters.Shutdown(ctx), <-traces)
}
