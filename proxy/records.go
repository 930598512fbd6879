package proxy

import (
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const keptRecords = 4096

// record is what is kept of a request that has ended. It holds no text of the client's but the request's id.
type record struct {
	timing.Record
	id, tenant, reason string
	labels             metrics.Labels
	arrival, queued    time.Duration
	placement          routing.Placement // of the last attempt
	history            []attemptRecord
}

type attemptRecord struct {
	Replica string `json:"replica"`
	Pool    string `json:"pool"`
	Failure reason `json:"failure,omitempty"`
	Resumed bool   `json:"resumed"` // it continued an answer
	Salted  bool   `json:"salted"`  // containment gave it a fresh cache_salt
}

// recordLog holds the latest records.
type recordLog struct {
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

// find returns the latest record with this id.
func (l *recordLog) find(id string) (record, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := l.added - 1; i >= max(0, l.added-keptRecords); i-- {
		if r := &l.ring[i%keptRecords]; r.id == id {
			return *r, true
		}
	}
	return record{}, false
}

// labels holds only names that a replica has vouched for, so that clients cannot create series.
func (r *request) labels() metrics.Labels {
	labels := metrics.Labels{Operation: r.route.operation}
	if a := r.last; a != nil {
		labels.Model, labels.Pool = a.model, a.placement.Pool
	}
	return labels
}

// record emits the request's one Record.
func (r *request) record() {
	g := r.gateway
	rec := record{id: r.id, reason: r.reason, labels: r.labels(), arrival: r.arrival, queued: r.queued, history: r.history}
	if r.last != nil {
		rec.placement = r.last.placement
	}
	if !r.usage.Exact {
		r.usage.PromptTokens = rec.placement.PromptTokens
	}
	if r.tenant != nil {
		rec.tenant = r.tenant.Name
	}
	rec.Record = r.timer.Finish(g.now(), r.outcome, r.usage)
	g.records.add(&rec)
	r.journal(&rec)

	slo := r.settings.Routing.SLO
	g.metrics.Request(rec.labels, metrics.Request{
		Record: rec.Record, Queued: r.queued, PredictedCached: rec.placement.CachedTokens, Met: rec.Meets(slo.TTFT, slo.TPOT), Spilled: rec.placement.Spilled,
	})
	if r.outcome != timing.Failed && rec.Events > 1 {
		g.metrics.Gaps(rec.labels, &r.gaps)
	}
	if r.reason != "" && r.outcome != timing.Failed {
		g.metrics.Refusal(r.reason)
	}
}
