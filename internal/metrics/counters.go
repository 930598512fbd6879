package metrics

import (
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

var outcomes = [...]timing.Outcome{timing.OK, timing.ClientError, timing.Cancelled, timing.Rejected, timing.Failed}

var missCauses = routing.Misses()

func outcomeIndex(outcome timing.Outcome) int { return slices.Index(outcomes[:], outcome) }

func outcomeAt(i int) attribute.KeyValue { return attribute.String("outcome", string(outcomes[i])) }

// counters are one series' totals. They are observed together, so each starts at zero and rate() sees its first event.
type counters struct {
	ended                                     [len(outcomes)]int64
	misses                                    [len(missCauses)]int64
	met, abandoned, spills, predicted, cached int64
}

func (c *counters) count(r *Request) {
	c.ended[outcomeIndex(r.Outcome)]++
	if r.Met {
		c.met++
	}
	if r.Missed && r.Outcome == timing.Cancelled {
		c.abandoned++
	}
	if r.Spilled {
		c.spills++
	}
	if i := slices.Index(missCauses[:], r.CacheMiss); i >= 0 {
		c.misses[i]++
	}
	if r.CachedKnown {
		c.predicted += int64(r.PredictedCached)
		c.cached += int64(max(0, r.CachedTokens))
	}
}

func (m *Metrics) observeSeries(b *builder) {
	var (
		ended     = b.total("router.requests", "Requests that have ended.")
		met       = b.total("router.objectives.met", "Requests that succeeded within their objectives.")
		abandoned = b.total("router.objectives.abandoned", "Requests whose client left after waiting longer than their objectives allow.")
		spills    = b.total("router.spills", "Requests placed outside the precision that their length prefers.")
		misses    = b.total("router.cache.misses", "Requests that found less than half of their prompt in a cache.")
		predicted = b.total("router.cache.predicted_tokens", "Prompt tokens expected to be cached, where the replica reported the actual number.")
		cached    = b.total("router.cache.actual_tokens", "Prompt tokens that replicas reported as cached.")
	)
	b.collect(func(o metric.Observer) {
		for _, s := range m.series.all() {
			s.mu.Lock()
			m.histograms.flush(s) // the SDK runs its callbacks before it reads the histograms
			c := s.counters
			s.mu.Unlock()
			labels := metric.WithAttributeSet(s.attributes)
			for i, n := range c.ended {
				o.ObserveInt64(ended, n, labels, metric.WithAttributes(outcomeAt(i)))
			}
			o.ObserveInt64(met, c.met, labels)
			o.ObserveInt64(cached, c.cached, labels)
			if m.gateway {
				o.ObserveInt64(predicted, c.predicted, labels)
				o.ObserveInt64(abandoned, c.abandoned, labels)
				o.ObserveInt64(spills, c.spills, labels)
				for i, n := range c.misses {
					o.ObserveInt64(misses, n, labels, metric.WithAttributes(attribute.String("cause", string(missCauses[i]))))
				}
			}
		}
	})
}
