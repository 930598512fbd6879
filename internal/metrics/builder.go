package metrics

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/metric"
)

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

func (b *builder) histogram(name, unit, description string, bounds []float64) metric.Float64Histogram {
	h, err := b.meter.Float64Histogram(name, metric.WithUnit(unit), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...))
	b.note(err)
	return h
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
