// Package containment applies the quarantine's rules to live attempts. It holds suspects back until they can be tried alone,
// finds out whether a replica that failed has died, and shares what is contained with the cluster.
package containment

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/quarantine"
)

// Guard contains requests that kill replicas. Its methods are safe for concurrent use.
type Guard struct {
	Clock   clock.Clock
	Logger  *slog.Logger
	Store   *quarantine.Store
	Cluster *cluster.Member // nil outside a cluster

	turns turns
}

// Screen applies what is known of a prompt to its next attempt. Unless the prompt is refused, the Check's End must follow.
func (g *Guard) Screen(ctx context.Context, prompt quarantine.Prompt) (Check, *dialect.Refusal) {
	c := Check{guard: g, prompt: prompt}
	action, entry := g.Store.Check(g.Clock.Now(), prompt)
	if action == quarantine.Trial {
		c.endPromptTurn = g.turns.take(ctx, "prompt "+strconv.FormatUint(prompt.Fingerprint, 16))
		action, entry = g.Store.Check(g.Clock.Now(), prompt) // The trial of another copy may have settled it.
	}
	if action != quarantine.Trial {
		c.End()
	}
	if action == quarantine.Refuse {
		return c, &dialect.Refusal{Status: http.StatusUnprocessableEntity, Code: "quarantined", Message: fmt.Sprintf(
			"This prompt is refused for another %v, because %d replicas died or hung while they served it. An operator can clear the entry %s.",
			(entry.Until - g.Clock.Now()).Round(time.Second), len(entry.Replicas), entry.ID)}
	}
	c.Salted = action != quarantine.Allow
	return c, nil
}

// Entries lists what is contained.
func (g *Guard) Entries() []quarantine.Entry { return g.Store.Entries(g.Clock.Now()) }

// Clear removes the entry with this id, or all entries if id is empty, in the whole cluster. It returns how many it removed.
func (g *Guard) Clear(id string) int {
	cleared := g.Store.Clear(id)
	for _, e := range cleared {
		g.share(e, false)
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
