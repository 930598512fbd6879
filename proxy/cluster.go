package proxy

import (
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
)

func (g *Gateway) newMember(c config.Cluster) *cluster.Member {
	if c.Valkey == "" {
		return nil
	}
	return cluster.New(ear{g}, cluster.Options{URL: string(c.Valkey), Name: c.Name, Dial: g.options.Dial, Logger: g.options.Logger})
}

func (g *Gateway) clusterView() *status.Cluster {
	if g.cluster == nil {
		return nil
	}
	s := g.cluster.Status()
	v := &status.Cluster{Sharing: s.Err == nil, Peers: s.Peers}
	if s.Err != nil {
		v.Reason = s.Err.Error()
	}
	return v
}

func (g *Gateway) shareEntries(on bool, entries ...quarantine.Entry) {
	for _, e := range entries {
		g.cluster.Set(cluster.Mark{
			Kind: cluster.Contain, Name: e.ID, On: on, Until: time.Now().Add(e.Until - g.now()),
			Entry: &cluster.Contained{Action: string(e.Action), Request: e.Request, Replicas: e.Replicas, Hash: e.Hash, Depth: e.Depth},
		})
	}
}

// ear applies what the other gateways do.
type ear struct{ *Gateway }

func (g ear) Route(use func(time.Duration, *routing.Router)) {
	d := &g.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	use(now, d.router)
	d.dispatch(now)
}

func (g ear) Charge(name string, requests int, tokens float64) {
	if t := g.settings.Load().named[name]; t != nil {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.abroad = requests; t.TokensPerMinute > 0 {
			t.charge(g.now(), tokens)
		}
	}
}

func (g ear) Inherit(name string, owed float64, ago time.Duration) {
	if t := g.settings.Load().named[name]; t != nil && t.TokensPerMinute > 0 {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.charge(g.now(), 0)
		t.owed = max(t.owed, owed-ago.Minutes()*float64(t.TokensPerMinute)) // its own debt may be from an outage
	}
}

func (g ear) Own(o cluster.Owner) { g.owners.Add(o.Response, o) }

func (g ear) Mark(m cluster.Mark) {
	switch e := m.Entry; {
	case m.Kind == cluster.Drain:
		g.dispatcher.drainWhenFound(m.Name, m.On, m.Until.IsZero())
	case m.Kind != cluster.Contain || m.Name == "":
	case m.On && e != nil:
		g.ward.Adopt(quarantine.Entry{
			ID: m.Name, Action: quarantine.Action(e.Action), Request: e.Request, Replicas: e.Replicas,
			Until: g.now() + time.Until(m.Until), Hash: e.Hash, Depth: e.Depth,
		})
	default:
		g.ward.Clear(m.Name)
	}
}
