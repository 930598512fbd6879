// Package containment applies the quarantine's rules to live attempts. It holds suspects back until they can be tried alone,
// finds out whether a replica that failed has died, and shares what is contained with the cluster.
package containment

import (
	"log/slog"
	"time"

	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/quarantine"
)

// Guard contains requests that kill replicas. Its methods are safe for concurrent use.
type Guard struct {
	Clock   clock.Clock
	Logger  *slog.Logger
	Store   *quarantine.Store
	Cluster *cluster.Member // nil outside a cluster
}

// Entries lists what is contained.
func (g *Guard) Entries() []quarantine.Entry { return g.Store.Entries(g.Clock.Now()) }

// Suspects lists the prompts and prefixes that wait for a verdict.
func (g *Guard) Suspects() []quarantine.Entry { return g.Store.Suspects(g.Clock.Now()) }

// Clear removes the entry or the suspect with this id, or all if id is empty, in the whole cluster. It returns how many it removed.
func (g *Guard) Clear(id string) int {
	cleared := g.Store.Clear(id)
	for _, e := range cleared {
		if e.Action == quarantine.Refuse || e.Action == quarantine.Salt { // Each gateway has its own suspects.
			g.share(e, false)
		}
	}
	return len(cleared)
}

func (g *Guard) share(e quarantine.Entry, on bool) {
	g.Cluster.Set(cluster.Mark{
		Kind: cluster.Contain, Name: e.ID, On: on, Until: time.Now().Add(e.Until - g.Clock.Now()),
		Entry: &cluster.Contained{Action: string(e.Action), Request: e.Request, Replicas: e.Replicas, Hash: e.Hash, Depth: e.Depth},
	})
}

// Follow applies an entry that another gateway has made or cleared.
func (g *Guard) Follow(m cluster.Mark) {
	switch e := m.Entry; {
	case m.Name == "": // To Clear, an empty id would mean every entry.
	case m.On && e != nil:
		g.Store.Adopt(quarantine.Entry{
			ID: m.Name, Action: quarantine.Action(e.Action), Request: e.Request, Replicas: e.Replicas,
			Until: g.Clock.Now() + time.Until(m.Until), Hash: e.Hash, Depth: e.Depth,
		})
	default:
		g.Store.Clear(m.Name)
	}
}
