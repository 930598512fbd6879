package routing

import (
	"testing"
	"time"
)

func TestFloodLeavesASteadyTenantAnOpenReplica(t *testing.T) {
	for name, flood := range map[string]Request{"another tenant": {Tenant: "flood"}, "batch": {Tenant: "flood", Batch: true}} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, Options{}, equal(2)...)
			ask := func(who Request) Request {
				q := g.prompt(2000)
				q.Tenant, q.Batch, q.Arrival = who.Tenant, who.Batch, g.now
				return q
			}
			steady := Request{Tenant: "steady"}
			for range 20 {
				for _, who := range []Request{steady, flood, flood, flood, flood} {
					g.serve(ask(who), 2)
				}
			}
			for range 100 {
				g.submit(ask(flood))
			}
			between(t, "flood requests that wait", g.Queued(), 98, 98)
			if wait := g.placed(g.submit(ask(steady))).PredictedTTFT; wait > 200*time.Millisecond {
				t.Errorf("the steady tenant's first token is %v away", wait)
			}
		})
	}
}
