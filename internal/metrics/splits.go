package metrics

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// SplitResult is how the two legs of a split request went.
type SplitResult string

// The results.
const (
	Transferred    SplitResult = "transferred"
	PrefillFailed  SplitResult = "prefill_failed"
	TransferFailed SplitResult = "transfer_failed"
)

// Split counts a request whose prompt was given to one replica to compute for another.
func (m *Metrics) Split(result SplitResult) { m.addSplits(result, 1) }

func (m *Metrics) addSplits(result SplitResult, n int64) {
	m.splits.Add(context.Background(), n, metric.WithAttributes(attribute.String("result", string(result))))
}
