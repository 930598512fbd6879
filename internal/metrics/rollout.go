package metrics

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	// Mirror is the operation of a copy.
	Mirror = "mirror"
	// Dropped is the outcome of a copy that was not sent.
	Dropped = "dropped"
)

// rollout holds the instruments that show how canaries, mirrors and policies fare.
type rollout struct {
	fallbacks, copies      metric.Int64Counter
	compared, forgoneCache metric.Int64Counter
}

func newRollout(b *builder) rollout {
	return rollout{
		fallbacks:    b.counter("router.fallbacks", "Requests that another side served, by the pool or model that they were meant for."),
		copies:       b.counter("router.mirror.copies", "Copies for a mirror that have ended or were dropped."),
		compared:     b.counter("router.cost.choices", "Requests placed by another policy, by whether cost would have chosen the same replica."),
		forgoneCache: b.counter("router.cost.forgone_cached_tokens", "Prompt tokens that cost's choice would have had cached, beyond those of the replica chosen."),
	}
}

// Fallback counts a request that was meant for this pool or model, and was served by another.
func (r *rollout) Fallback(side string) {
	r.fallbacks.Add(context.Background(), 1, metric.WithAttributes(attribute.String("side", side)))
}

// Copy counts a copy for a mirror.
func (r *rollout) Copy(pool, outcome string) {
	r.copies.Add(context.Background(), 1, metric.WithAttributes(attribute.String("pool", pool), attribute.String("outcome", outcome)))
}

// CostChoice counts a request that another policy has placed.
func (r *rollout) CostChoice(same bool, forgoneTokens int) {
	r.compared.Add(context.Background(), 1, metric.WithAttributes(attribute.Bool("same", same)))
	r.forgoneCache.Add(context.Background(), int64(max(forgoneTokens, 0)))
}

// TimeCopy enters a copy in the histograms, but not in the counts of requests.
func (m *Metrics) TimeCopy(labels Labels, r timing.Record, gaps *Gaps) {
	s := m.series.get(labels)
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.Outcome != timing.Failed {
		s.itl.take(gaps)
	}
	m.histograms.recordLater(s, measurement{Record: r})
}
