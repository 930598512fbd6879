package proxy

import (
	"time"

	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
)

// The views turn the gateway's state into the admin API's replies.

func reading(r fleet.Reading) *float64 { return status.Known(r.Value, r.Known) }

func millisIf(d time.Duration, known bool) *float64 { return status.Known(status.Millis(d), known) }

// replicaViews describes the replicas. One that has been removed shows as draining while it has requests.
func (d *dispatcher) replicaViews() []status.Replica {
	d.mu.Lock()
	defer d.mu.Unlock()
	beliefs := map[string]routing.ReplicaStatus{}
	for _, belief := range d.router.Status(d.now()) {
		beliefs[belief.ID] = belief
	}
	views := []status.Replica{}
	for _, p := range d.replicas {
		v := status.Replica{
			ID: p.id, URL: p.url, Pool: p.poolName(), Precision: p.precision(), State: p.state, Reason: p.reason,
			InFlight: len(p.attempts), Models: []string{}, MaxModelLen: p.baseModel().MaxModelLen,
			KVTokens: status.Known(p.report.Cache.Tokens, p.report.Cache.Tokens > 0), KVUsage: reading(p.report.Load.KVUsage), Waiting: reading(p.report.Load.Waiting),
		}
		all := 0
		for _, id := range p.engines {
			all += beliefs[id].InFlight
		}
		v.Elsewhere = max(all-v.InFlight, 0)
		for _, m := range p.report.Models {
			v.Models = append(v.Models, m.ID)
		}
		if !p.listed {
			v.State, v.Reason = routing.Draining, "it is no longer listed"
		}
		for _, id := range p.engines {
			v.ShadowTokens += beliefs[id].ShadowTokens
		}
		if v.State == routing.Healthy {
			var worst routing.ReplicaStatus
			for _, id := range p.engines {
				worst.Backlog, worst.Slowdown = max(worst.Backlog, beliefs[id].Backlog), max(worst.Slowdown, beliefs[id].Slowdown)
			}
			v.Backlog, v.Slowdown = new(status.Millis(worst.Backlog)), new(worst.Slowdown)
		}
		if p.listed || v.InFlight > 0 && d.byID[p.id] == nil {
			views = append(views, v)
		}
	}
	return views
}

func (g *Gateway) routingView() status.Routing {
	d := &g.dispatcher
	d.mu.Lock()
	f, queued := d.router.Forecast(), len(d.waiting)
	d.mu.Unlock()
	v := status.Routing{
		Policy: g.settings.Load().Routing.Policy, Queued: queued, FP8MinTokens: status.Known(f.FP8MinTokens, !f.FP8Overflow),
		FP8Overflow: f.FP8Overflow, Trusted: f.Trusted, TTFTError: status.Known(f.TTFTError, f.TTFTError > 0), Pools: []status.Fit{},
	}
	for _, p := range f.Pools {
		v.Pools = append(v.Pools, status.Fit{
			Pool: p.Pool, Model: p.Model, Precision: p.Precision, Trusted: p.Trusted, Error: status.Known(p.Error, p.Error > 0),
			PrefillTokensPerSecond: p.PrefillTokensPerSecond, Step: status.Millis(p.Step),
		})
	}
	return v
}

func (g *Gateway) statusView() status.Status {
	now, slo := g.now(), g.settings.Load().Routing.SLO
	all, byPool := g.records.timeline.LastMinute(now)
	v := status.Status{
		Time: g.origin.Add(now), Started: g.origin, Routing: g.routingView(), Quarantined: len(g.ward.Entries(now)), LastMinute: all,
		Objectives: status.Objectives{TTFT: millisIf(slo.TTFT, slo.TTFT > 0), TPOT: millisIf(slo.TPOT, slo.TPOT > 0)},
		Replicas:   g.dispatcher.replicaViews(), Cluster: g.clusterView(), ReloadFailed: g.metrics.ReloadFailed(), ShuttingDown: g.closing.Load(),
	}
	v.Pools = g.poolViews(v.Replicas)
	for i, p := range v.Pools {
		v.Pools[i].LastMinute = byPool[p.Name]
	}
	return v
}

func (g *Gateway) recordView(r *record) status.Request {
	p := &r.placement
	v := status.Request{
		ID: r.id, Time: g.origin.Add(r.arrival), Outcome: r.Outcome, Reason: r.reason, Met: r.met, Tenant: r.tenant,
		Model: r.labels.Model, Pool: p.Pool, Precision: p.Precision, Replica: p.Replica, Policy: r.policy, Spilled: p.Spilled,
		Duration: status.Millis(r.Duration), Queued: status.Millis(r.queued),
		TTFT: millisIf(r.TTFT, r.Events > 0), PredictedTTFT: millisIf(p.PredictedTTFT, len(r.history) > 0), Answer: millisIf(r.Answer, r.Answer > 0),
		MeanITL: millisIf(r.MeanITL, r.Events > 1), LongestITL: millisIf(r.LongestITL, r.Events > 1), TPOT: millisIf(r.TPOT, r.Events > 1),
		PromptTokens: r.PromptTokens, PredictedPrompt: p.PromptTokens, OutputTokens: r.OutputTokens, Exact: r.Exact,
		CachedTokens: status.Known(r.CachedTokens, r.CachedKnown), PredictedCached: p.CachedTokens,
		Attempts: len(r.history), History: []status.Attempt{}, Candidates: append([]routing.Candidate{}, p.Candidates...),
	}
	if r.trace.IsValid() {
		v.TraceID = r.trace.String()
	}
	for _, a := range r.history {
		v.History = append(v.History, status.Attempt{Replica: a.Replica, Pool: a.Pool, Failure: string(a.Failure), Resumed: a.Resumed, Salted: a.Salted})
		if a.Resumed {
			v.Resumes++
		}
	}
	v.Explain()
	return v
}

func (g *Gateway) entryViews() []status.Entry {
	views := []status.Entry{}
	for _, e := range g.ward.Entries(g.now()) {
		views = append(views, status.Entry{ID: e.ID, Action: string(e.Action), Request: e.Request, Replicas: e.Replicas, Until: g.origin.Add(e.Until)})
	}
	return views
}

// snapshot feeds the gauges.
func (g *Gateway) snapshot() metrics.Snapshot {
	if g.settings.Load() == nil { // an export may come before the first configuration is in
		return metrics.Snapshot{}
	}
	r, replicas := g.routingView(), g.dispatcher.replicaViews()
	s := metrics.Snapshot{Queued: r.Queued, PredictionError: r.TTFTError, Contained: len(g.ward.Entries(g.now()))}
	if r.FP8MinTokens != nil {
		s.FP8MinTokens = *r.FP8MinTokens
	}
	if c := g.clusterView(); c != nil {
		s.Cluster = &metrics.Cluster{Sharing: c.Sharing, Peers: c.Peers}
	}
	for _, v := range replicas {
		s.Replicas = append(s.Replicas, metrics.Replica{ID: v.ID, Pool: v.Pool, State: string(v.State), InFlight: v.InFlight, KVUsage: v.KVUsage, Waiting: v.Waiting})
	}
	s.Sources = g.settings.Load().sources()
	for _, p := range g.poolViews(replicas) {
		s.Pools = append(s.Pools, metrics.Pool{Name: p.Name, Healthy: p.Healthy, Demand: p.Demand})
	}
	return s
}
