package proxy_test

import (
	"net/http"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

func TestAClientThatWaitsTooLongIsAMiss(t *testing.T) {
	type wait struct {
		request       request
		script        script
		leaves        time.Duration
		overran       timing.Objective
		met, isMissed bool
	}
	late := func(c *vllm.Call) { c.Sleep(4 * time.Second); c.Answer() }
	hang := (*vllm.Call).Hang
	each(t, map[string]wait{
		"a quick whole reply":      {request: chat("a", 3).whole(), met: true},
		"a long whole reply":       {request: chat("a", 101).whole(), script: late, met: true},
		"a slow whole reply":       {request: chat("a", 3).whole(), script: late, overran: timing.WholeReply, isMissed: true},
		"left in time":             {request: chat("a", 3), script: hang, leaves: time.Second},
		"left with no token":       {request: chat("a", 3), script: hang, leaves: 3 * time.Second, overran: timing.FirstToken, isMissed: true},
		"left a stalled stream":    {request: chat("a", 9), script: after(2, hang), leaves: 3 * time.Second, overran: timing.PerToken, isMissed: true},
		"left a flowing stream":    {request: chat("a", 900), leaves: 3 * time.Second},
		"left a long whole reply":  {request: chat("a", 100).whole(), script: hang, leaves: 3 * time.Second},
		"left a short whole reply": {request: chat("a", 3).whole(), script: hang, leaves: 3 * time.Second, overran: timing.WholeReply, isMissed: true},
	}, func(t *testing.T, w wait) {
		run(t, "routing: {slo: {ttft: 2s, tpot: 100ms}}", replicas{{Script: w.script}}, func(g *rig) {
			x := g.send(w.request)
			if w.leaves > 0 {
				time.AfterFunc(w.leaves, x.leave)
			}
			x.wait()
			g.pass(time.Second)
			r, share := adminJSON[[]status.Request](g, "/api/requests")[0], g.overview().LastMinute.Met
			same(g, "the objective", r.Overran, w.overran)
			same(g, "met", g.metric("router_objectives_met_total") == 1, w.met)
			same(g, "abandoned", g.metric("router_objectives_abandoned_total") == 1, w.isMissed && w.leaves > 0)
			same(g, "listed as missed", len(adminJSON[[]status.Request](g, "/api/requests?only=missed")) == 1, w.isMissed)
			same(g, "the share shows a miss", share != nil && *share == 0, w.isMissed)
		})
	})
}

func TestObjectivesComeFromTheTenantThenTheModel(t *testing.T) {
	const settings = "routing: {slo: {ttft: 1s, models: {slow: {ttft: 5s}}}}\ntenants: [{name: a, keys: [a]}, {name: b, keys: [b], slo: {ttft: 2s}}]"
	late := func(c *vllm.Call) { c.Sleep(3 * time.Second); c.Answer() }
	run(t, settings, replicas{{Script: late}, {Model: "slow", Script: late}}, func(g *rig) {
		q := chat("hello", 2)
		for objective, q := range map[float64]request{1000: q.key("a"), 5000: q.with("model", "slow").key("a"), 2000: q.with("model", "slow").key("b")} {
			r := adminJSON[status.Request](g, "/api/requests/"+g.expect(q, http.StatusOK).header.Get("X-Request-Id"))
			same(g, "the objectives", [2]float64{*r.SLO.TTFT, *r.SLO.TPOT}, [2]float64{objective, 50})
			same(g, "met", r.Met, objective > 3000)
		}
	})
}
