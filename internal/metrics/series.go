package metrics

import (
	"maps"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// maxAdapterSeries bounds the combinations of labels that name an adapter. Each adds about 35 KB to a scrape.
const maxAdapterSeries = 24

// series is all that is counted under one Labels.
type series struct {
	attributes attribute.Set
	// These are built once, because building them for each request would allocate.
	labels, inputLabels, outputLabels []metric.RecordOption

	mu sync.Mutex
	counters
	itl     gapHistogram
	pending []measurement // not yet in the SDK's histograms
}

func newSeries(l Labels) *series {
	options := func(more ...attribute.KeyValue) []metric.RecordOption {
		return []metric.RecordOption{metric.WithAttributeSet(l.with(more...))}
	}
	return &series{attributes: l.with(), labels: options(), inputLabels: options(tokenType("input")), outputLabels: options(tokenType("output"))}
}

// seriesTable holds every series that has had a request.
type seriesTable struct {
	mu       sync.Mutex
	byLabels map[Labels]*series
	adapters int // how many of them name an adapter
}

// get returns the series of these labels. Once adapters have all the series that they may, it returns the base model's instead.
func (t *seriesTable) get(labels Labels) *series {
	base := labels.BaseModel
	labels.BaseModel = "" // it is no label, so it must not tell two series apart
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.byLabels[labels]
	if s == nil && base != "" {
		if t.adapters < maxAdapterSeries {
			t.adapters++
		} else {
			labels.Model = base
			s = t.byLabels[labels]
		}
	}
	if s == nil {
		s = newSeries(labels)
		t.byLabels[labels] = s
	}
	return s
}

func (t *seriesTable) all() []*series {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.byLabels))
}
