package admin

import (
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
)

func (a *Admin) statusView() status.Status {
	now, slo := a.Clock.Now(), a.Config().Routing.SLO
	all, byPool := a.Recorder.Timeline.LastMinute(now)
	v := status.Status{
		Time: a.Clock.Time(now), Started: a.Clock.Time(0), Routing: a.routingView(), Quarantined: len(a.Guard.Entries()), LastMinute: all,
		Objectives: objectivesView(slo), Canaries: a.canaryViews(), Usage: a.usageView(), ReloadError: a.Reloads.lastError(),
		Replicas: a.replicaViews(), Cluster: a.clusterView(), ReloadFailed: a.Metrics.ReloadFailed(), ShuttingDown: a.ShuttingDown(),
	}
	v.Conversations.Waiting = v.Routing.Held
	for _, r := range v.Replicas {
		if r.State == routing.Healthy {
			v.Conversations.Add(r.Conversations)
		}
	}
	v.Pools = a.poolViews(v.Replicas)
	for i, p := range v.Pools {
		v.Pools[i].LastMinute = byPool[p.Name]
	}
	return v
}

func (a *Admin) historyView() status.History {
	return a.Recorder.Timeline.History(a.Clock.Time(0), a.Clock.Now())
}

func (a *Admin) replicaViews() []status.Replica {
	views := []status.Replica{}
	for _, p := range a.Dispatcher.Replicas() {
		views = append(views, replicaView(&p))
	}
	return views
}

func replicaView(p *dispatch.ReplicaState) status.Replica {
	known := func(r fleet.Reading) *float64 { return status.Known(r.Value, r.Known) }
	report := &p.Report
	v := status.Replica{
		ID: p.ID, URL: p.URL, Pool: p.Pool, Precision: p.Precision, State: p.State, Reason: p.Reason, InFlight: p.Leases, Models: []string{},
		KVTokens: status.Known(report.Cache.Tokens, report.Cache.Tokens > 0), KVUsage: known(report.Load.KVUsage), Waiting: known(report.Load.Waiting),
	}
	for _, m := range report.Models {
		v.Models = append(v.Models, m.ID)
	}
	if len(report.Models) > 0 {
		v.MaxModelLen = report.Models[0].MaxModelLen
	}
	var inFlight, hostTokens int
	var backlog, slowdown float64
	for _, engine := range p.Engines {
		inFlight, v.ShadowTokens = inFlight+engine.InFlight, v.ShadowTokens+engine.ShadowTokens
		backlog, slowdown = max(backlog, status.Millis(engine.Backlog)), max(slowdown, engine.Slowdown)
		hostTokens += engine.HostTokens
		v.Conversations.Add(status.Seats{Seated: engine.Seated, WorkingSet: engine.WorkingSet, Capacity: status.Known(engine.SeatCapacity, engine.SeatCapacity > 0)})
	}
	v.HostTokens = status.Known(hostTokens, hostTokens > 0)
	v.Transfers = transfersView(p.Transfers)
	v.CacheIndex = cacheIndexView(p)
	if p.Cache.Followed {
		v.ShadowTokens = p.Cache.GPUTokens
	}
	v.Elsewhere = max(inFlight-v.InFlight, 0)
	if p.State == routing.Healthy {
		v.Backlog, v.Slowdown = &backlog, &slowdown
	}
	return v
}

func (a *Admin) routingView() status.Routing {
	f, queued := a.Dispatcher.Forecast()
	v := status.Routing{
		Policy: a.Config().Routing.Policy, Queued: queued, Held: f.Held, FP8MinTokens: status.Known(f.FP8MinTokens, !f.FP8Overflow),
		FP8Overflow: f.FP8Overflow, Trusted: f.Trusted, TTFTError: status.Known(f.TTFTError, f.TTFTError > 0), Pools: []status.Fit{},
	}
	for _, p := range f.Pools {
		v.Pools = append(v.Pools, status.Fit{
			Pool: p.Pool, Model: p.Model, Precision: p.Precision, Trusted: p.Trusted, Error: status.Known(p.Error, p.Error > 0),
			PrefillTokensPerSecond: p.PrefillTokensPerSecond, Step: status.Millis(p.Step), FP8MinTokens: status.Known(p.FP8MinTokens, !p.FP8Overflow),
		})
	}
	return v
}

func (a *Admin) clusterView() *status.Cluster {
	if a.Cluster == nil {
		return nil
	}
	s := a.Cluster.Status()
	v := &status.Cluster{Sharing: s.Err == nil, Peers: s.Peers}
	if s.Err != nil {
		v.Reason = s.Err.Error()
	}
	return v
}

func (a *Admin) usageView() *status.Usage {
	if a.Recorder.Usage == nil {
		return nil
	}
	health := a.Recorder.Usage.Health()
	v := &status.Usage{Lost: health.Lost}
	if health.Err != nil {
		v.Error = health.Err.Error()
	}
	return v
}

func (a *Admin) entryViews() []status.Entry { return a.quarantineViews(a.Guard.Entries()) }

func (a *Admin) suspectViews() []status.Entry { return a.quarantineViews(a.Guard.Suspects()) }

func (a *Admin) quarantineViews(entries []quarantine.Entry) []status.Entry {
	views := []status.Entry{}
	for _, e := range entries {
		views = append(views, status.Entry{ID: e.ID, Action: string(e.Action), Request: e.Request, Replicas: e.Replicas, Until: a.Clock.Time(e.Until)})
	}
	return views
}

// Snapshot returns the values of the metrics' gauges.
func (a *Admin) Snapshot() metrics.Snapshot {
	r, replicas := a.routingView(), a.replicaViews()
	s := metrics.Snapshot{Queued: r.Queued, Held: r.Held, PredictionError: r.TTFTError, Contained: len(a.Guard.Entries())}
	if r.FP8MinTokens != nil {
		s.FP8MinTokens = *r.FP8MinTokens
	}
	if c := a.clusterView(); c != nil {
		s.Cluster = &metrics.Cluster{Sharing: c.Sharing, Peers: c.Peers}
	}
	if u := a.usageView(); u != nil {
		s.Usage = &metrics.Usage{OK: u.Error == "", Lost: u.Lost}
	}
	for _, v := range replicas {
		s.Replicas = append(s.Replicas, metrics.Replica{
			ID: v.ID, Pool: v.Pool, State: string(v.State), InFlight: v.InFlight, KVUsage: v.KVUsage, Waiting: v.Waiting,
			CacheSource: v.CacheIndex.Source, CacheError: v.CacheIndex.Error,
			Seated: v.Conversations.Seated, WorkingSet: v.Conversations.WorkingSet, SeatCapacity: v.Conversations.Capacity,
		})
	}
	for _, source := range a.Roster.Sources() {
		s.Sources = append(s.Sources, metrics.Source{Pool: source.Name, OK: source.Err == nil})
	}
	for _, p := range a.poolViews(replicas) {
		s.Pools = append(s.Pools, metrics.Pool{Name: p.Name, Healthy: p.Healthy, Demand: p.Demand})
	}
	return s
}
