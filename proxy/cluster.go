package proxy

import (
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/routing"
)

// peerNews implements cluster.Gateway. It takes what the other gateways do to the part that it concerns.
type peerNews struct{ g *Gateway }

func (n peerNews) Route(use func(time.Duration, *routing.Router)) { n.g.dispatcher.Route(use) }

func (n peerNews) Charge(name string, u cluster.Usage) {
	if t := n.g.settings.Load().Directory.Named(name); t != nil {
		t.Charge(u)
	}
}

func (n peerNews) Inherit(name string, owed float64, ago time.Duration) {
	if t := n.g.settings.Load().Directory.Named(name); t != nil {
		t.Inherit(owed, ago)
	}
}

func (n peerNews) Spend(counts []cluster.Spend) { n.g.ledger.Merge(counts) }

func (n peerNews) Spending() []cluster.Spend { return n.g.ledger.All(time.Now()) }

func (n peerNews) Own(o cluster.Owner) { n.g.relay.Owners.Add(o) }

func (n peerNews) Mark(m cluster.Mark) {
	switch m.Kind {
	case cluster.Drain:
		n.g.dispatcher.FollowDrain(m)
	case cluster.Contain:
		n.g.guard.Follow(m)
	}
}
