package proxy

import (
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/routing"
)

// peerNews implements cluster.Gateway. It takes what the other gateways do to the part that it concerns.
type peerNews struct{ g *Gateway }

func (n peerNews) Route(use func(time.Duration, *routing.Router)) { n.g.dispatcher.Route(use) }

func (n peerNews) Charge(name string, requests int, tokens float64) {
	if t := n.g.settings.Load().Directory.Named(name); t != nil {
		t.Charge(requests, tokens)
	}
}

func (n peerNews) Inherit(name string, owed float64, ago time.Duration) {
	if t := n.g.settings.Load().Directory.Named(name); t != nil {
		t.Inherit(owed, ago)
	}
}

func (n peerNews) Own(o cluster.Owner) { n.g.relay.Owners.Add(o) }

func (n peerNews) Mark(m cluster.Mark) {
	switch m.Kind {
	case cluster.Drain:
		n.g.dispatcher.FollowDrain(m)
	case cluster.Contain:
		n.g.guard.Follow(m)
	}
}
