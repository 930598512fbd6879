package dispatch

import (
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

// A replica is new for newFor after it has become healthy. Replicas that came up within sameStart of each other are equally new.
const newFor, sameStart = time.Minute, 100 * time.Millisecond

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
