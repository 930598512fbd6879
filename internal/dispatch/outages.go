package dispatch

import (
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

// A replica is new for newFor after it has become healthy. Replicas that came up within sameStart of each other are equally new.
const newFor, sameStart = time.Minute, 100 * time.Millisecond

// awaitsReturn reports whether a need that no replica can take should wait: one that suits it was healthy
// within timeouts.outage, and no operator has drained it.
func (d *Dispatcher) awaitsReturn(n *Need, waited time.Duration) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.clock.Now()
	return waited < n.Timeouts.FirstToken && slices.ContainsFunc(d.replicas.all, func(p *Replica) bool {
		lately := p.healthyTill > 0 && now-p.healthyTill < n.Timeouts.Outage
		return lately && !p.draining && n.suits(p, n.Model, n.LongerThan+1)
	})
}

// avoidedBy returns the replicas that a need takes only if no other is eligible.
func (s *replicaSet) avoidedBy(now time.Duration, n *Need) []*Replica {
	if !n.Suspect {
		return n.Failed
	}
	usable := func(p *Replica) bool {
		return p.state == routing.Healthy && !slices.Contains(n.Failed, p) && n.suits(p, n.Model, n.LongerThan+1)
	}
	var newest time.Duration
	for _, p := range s.all {
		if usable(p) {
			newest = max(newest, p.healthyFrom)
		}
	}
	if now-newest > newFor {
		return n.Failed
	}
	return slices.DeleteFunc(slices.Clone(s.all), func(p *Replica) bool { return usable(p) && newest-p.healthyFrom <= sameStart })
}
