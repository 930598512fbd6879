package proxy

import (
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const keptRecords = 4096

// record is what is kept of a request that has ended. It holds no text of the client's but the request's id.
type record struct {
	timing.Record
	id, tenant, reason, policy string
	labels                     metrics.Labels
	arrival, queued            time.Duration
	met                        bool
	trace                      trace.TraceID     // if it was sampled
	placement                  routing.Placement // of the last attempt
	history                    []attemptRecord
}

type attemptRecord struct {
	Replica string
	Pool    string
	Failure reason
	Resumed bool // it continued an answer
	Salted  bool // containment gave it a fresh cache_salt
}

// recordLog is what the gateway remembers of requests that have ended.
type recordLog struct {
	timeline status.Timeline
	unmet    unmetNeeds

	mu    sync.Mutex
	ring  [keptRecords]record
	added int
}

func (l *recordLog) add(r *record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ring[l.added%keptRecords] = *r
	l.added++
}

// latest returns up to limit of the wanted records, the latest first.
func (l *recordLog) latest(limit int, wanted func(*record) bool) (found []record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := l.added - 1; i >= max(0, l.added-keptRecords) && len(found) < limit; i-- {
		if r := &l.ring[i%keptRecords]; wanted(r) {
			found = append(found, *r)
		}
	}
	return found
}

// labels holds only names that a replica has vouched for, so that clients cannot create series.
func (r *request) labels() metrics.Labels {
	labels := metrics.Labels{Operation: r.route.operation}
	if a := r.last; a != nil {
		labels.Model, labels.Pool, labels.Precision = a.model, a.placement.Pool, string(a.placement.Precision)
		labels.Length = metrics.LengthOf(r.promptTokens())
	}
	return labels
}

// promptTokens is the replica's count once it has come, and routing's estimate until then.
func (r *request) promptTokens() int {
	if r.usage.Exact || r.last == nil {
		return r.usage.PromptTokens
	}
	return r.last.placement.PromptTokens
}

// record emits the request's one Record.
func (r *request) record() {
	g, now, slo := r.gateway, r.gateway.now(), r.settings.Routing.SLO
	rec := record{id: r.id, reason: r.reason, policy: r.settings.Routing.Policy, labels: r.labels(), arrival: r.arrival, queued: r.queued, history: r.history}
	if r.last != nil {
		rec.placement = r.last.placement
	}
	if r.tenant != nil {
		rec.tenant = r.tenant.Name
	}
	r.usage.PromptTokens = r.promptTokens()
	rec.Record = r.timer.Finish(now, r.outcome, r.usage)
	rec.met = rec.Meets(slo.TTFT, slo.TPOT)
	measured := metrics.Request{
		Record: rec.Record, Tenant: rec.tenant, Queued: r.queued, PredictedCached: rec.placement.CachedTokens,
		Met: rec.met, Spilled: rec.placement.Spilled, Gaps: &r.gaps,
	}
	if r.trace.sampled() {
		measured.Span = r.trace.server.SpanContext()
		rec.trace = measured.Span.TraceID()
	}

	g.metrics.Request(rec.labels, &measured)
	if r.reason != "" && r.outcome != timing.Failed {
		g.metrics.Refusal(r.reason)
	}
	if n, ok := r.unmetNeed(); ok {
		g.records.unmet.add(now, n)
	}
	if !r.route.is(light) { // or a client that counts its tokens first would halve the share of misses
		g.records.timeline.Add(now, status.Sample{Record: rec.Record, Pool: rec.labels.Pool, Queued: r.queued, Met: rec.met, Spilled: rec.placement.Spilled})
	}
	g.records.add(&rec)
	r.journal(&rec)
}
