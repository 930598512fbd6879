package proxy

import (
	"time"

	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// The views are the admin API's JSON. What is unknown or was not measured is null.

type replicaView struct {
	ID          string            `json:"id"`
	URL         string            `json:"url"`
	Pool        string            `json:"pool"`
	Precision   routing.Precision `json:"precision"`
	State       routing.State     `json:"state"`
	Reason      string            `json:"reason,omitempty"`
	InFlight    int               `json:"in_flight"`
	Models      []string          `json:"models"`
	MaxModelLen int               `json:"max_model_len"`
	KVTokens    *int              `json:"kv_tokens"`
	KVUsage     *float64          `json:"kv_usage"`
	Waiting     *float64          `json:"waiting"`
}

type routingView struct {
	Policy       string     `json:"policy"`
	Queued       int        `json:"queued"`
	FP8MinTokens *int       `json:"fp8_min_tokens"`
	FP8Overflow  bool       `json:"fp8_overflow"`
	Trusted      bool       `json:"trusted"`
	TTFTError    float64    `json:"ttft_error"`
	Pools        []poolView `json:"pools"`
}

type poolView struct {
	Pool                   string            `json:"pool"`
	Model                  string            `json:"model"`
	Precision              routing.Precision `json:"precision"`
	Trusted                bool              `json:"trusted"`
	Error                  float64           `json:"error"`
	PrefillTokensPerSecond float64           `json:"prefill_tokens_per_second"`
	Step                   float64           `json:"step_ms"`
}

type recordView struct {
	ID       string         `json:"id"`
	Time     time.Time      `json:"time"`
	Outcome  timing.Outcome `json:"outcome"`
	Reason   string         `json:"reason,omitempty"`
	Tenant   string         `json:"tenant,omitempty"`
	Model    string         `json:"model"`
	Pool     string         `json:"pool"`
	Replica  string         `json:"replica"`
	Spilled  bool           `json:"spilled"`
	Duration float64        `json:"duration_ms"`
	Queued   float64        `json:"queue_ms"`

	TTFT          *float64 `json:"ttft_ms"`
	PredictedTTFT *float64 `json:"predicted_ttft_ms"`
	Answer        *float64 `json:"answer_ms"`
	MeanITL       *float64 `json:"mean_itl_ms"`
	LongestITL    *float64 `json:"longest_itl_ms"`
	TPOT          *float64 `json:"tpot_ms"`

	PromptTokens    int  `json:"prompt_tokens"`
	OutputTokens    int  `json:"output_tokens"`
	Exact           bool `json:"exact_tokens"`
	CachedTokens    *int `json:"cached_tokens"`
	PredictedCached int  `json:"predicted_cached_tokens"`

	Attempts   int                 `json:"attempts"`
	Resumes    int                 `json:"resumes"`
	History    []attemptRecord     `json:"history"`
	Candidates []routing.Candidate `json:"candidates"`
}

type entryView struct {
	ID       string            `json:"id"`
	Action   quarantine.Action `json:"action"`
	Request  string            `json:"request"`
	Replicas []string          `json:"replicas"`
	Until    time.Time         `json:"until"`
}

func known[T int | float64](value T, ok bool) *T {
	if !ok {
		return nil
	}
	return &value
}

func reading(r fleet.Reading) *float64 { return known(r.Value, r.Known) }

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// replicaViews describes the replicas. One that a reload has removed shows as draining while it has requests.
func (d *dispatcher) replicaViews() []replicaView {
	d.mu.Lock()
	defer d.mu.Unlock()
	views := []replicaView{}
	for _, p := range d.replicas {
		v := replicaView{
			ID: p.id, URL: p.url, Pool: p.poolName(), Precision: p.precision(), State: p.state, Reason: p.reason,
			InFlight: len(p.attempts), Models: []string{}, MaxModelLen: p.baseModel().MaxModelLen,
			KVTokens: known(p.report.Cache.Tokens, p.report.Cache.Tokens > 0), KVUsage: reading(p.report.Load.KVUsage), Waiting: reading(p.report.Load.Waiting),
		}
		for _, m := range p.report.Models {
			v.Models = append(v.Models, m.ID)
		}
		if !p.listed {
			v.State, v.Reason = routing.Draining, "it is no longer in the configuration"
		}
		if p.listed || v.InFlight > 0 && d.byID[p.id] == nil {
			views = append(views, v)
		}
	}
	return views
}

func (g *Gateway) routingView() routingView {
	d := &g.dispatcher
	d.mu.Lock()
	f, queued := d.router.Forecast(), len(d.waiting)
	d.mu.Unlock()
	v := routingView{
		Policy: g.settings.Load().Routing.Policy, Queued: queued, FP8MinTokens: known(f.FP8MinTokens, !f.FP8Overflow),
		FP8Overflow: f.FP8Overflow, Trusted: f.Trusted, TTFTError: f.TTFTError, Pools: []poolView{},
	}
	for _, p := range f.Pools {
		v.Pools = append(v.Pools, poolView{p.Pool, p.Model, p.Precision, p.Trusted, p.Error, p.PrefillTokensPerSecond, millis(p.Step)})
	}
	return v
}

func (g *Gateway) recordView(r *record) recordView {
	v := recordView{
		ID: r.id, Time: g.origin.Add(r.arrival), Outcome: r.Outcome, Reason: r.reason, Tenant: r.tenant,
		Model: r.labels.Model, Pool: r.labels.Pool, Replica: r.placement.Replica, Spilled: r.placement.Spilled,
		Duration: millis(r.Duration), Queued: millis(r.queued),
		TTFT: known(millis(r.TTFT), r.Events > 0), PredictedTTFT: known(millis(r.placement.PredictedTTFT), len(r.history) > 0),
		Answer: known(millis(r.Answer), r.Answer > 0), MeanITL: known(millis(r.MeanITL), r.Events > 1),
		LongestITL: known(millis(r.LongestGap), r.Events > 1), TPOT: known(millis(r.TPOT), r.Events > 1),
		PromptTokens: r.PromptTokens, OutputTokens: r.OutputTokens, Exact: r.Exact,
		CachedTokens: known(r.CachedTokens, r.CachedKnown), PredictedCached: r.placement.CachedTokens,
		Attempts: len(r.history), History: append([]attemptRecord{}, r.history...), Candidates: append([]routing.Candidate{}, r.placement.Candidates...),
	}
	for _, a := range r.history {
		if a.Resumed {
			v.Resumes++
		}
	}
	return v
}

func (g *Gateway) entryViews() []entryView {
	views := []entryView{}
	for _, e := range g.ward.Entries(g.now()) {
		views = append(views, entryView{e.ID, e.Action, e.Request, e.Replicas, g.origin.Add(e.Until)})
	}
	return views
}

// snapshot feeds the gauges.
func (g *Gateway) snapshot() metrics.Snapshot {
	r := g.routingView()
	s := metrics.Snapshot{Queued: r.Queued, PredictionError: known(r.TTFTError, r.TTFTError > 0), Contained: len(g.ward.Entries(g.now()))}
	if r.FP8MinTokens != nil {
		s.BreakEven = *r.FP8MinTokens
	}
	for _, v := range g.dispatcher.replicaViews() {
		s.Replicas = append(s.Replicas, metrics.Replica{ID: v.ID, Pool: v.Pool, State: string(v.State), InFlight: v.InFlight, KVUsage: v.KVUsage, Waiting: v.Waiting})
	}
	return s
}
