package containment

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/quarantine"
)

const (
	// After so long a hold, an attempt goes ahead though replicas are still dying, and then even without its turn.
	holdForCalm, holdForTurn = 5 * time.Second, 10 * time.Second

	holdPoll = 20 * time.Millisecond
)

// Check follows one attempt. Screen comes first, then Start once there is a lease, and End in any case.
type Check struct {
	Action quarantine.Action // what containment does to the attempt
	Held   time.Duration     // how long it has kept the attempt waiting

	guard     *Guard
	attempt   quarantine.Attempt
	lastCrash time.Duration // before the attempt began
	tried     bool          // It has been given a turn.
}

// Salted reports whether the attempt must be given a fresh cache_salt.
func (c *Check) Salted() bool { return c.Action == quarantine.Trial || c.Action == quarantine.Salt }

// Screen begins the check of an attempt. It holds a suspect back until replicas have stopped dying.
// The error is a *dialect.Refusal, or the cause of ctx.
func (c *Check) Screen(ctx context.Context, g *Guard, request string, prompt quarantine.Prompt) error {
	*c = Check{guard: g, attempt: quarantine.Attempt{Prompt: prompt, Request: request}}
	return c.hold(ctx, func(time.Duration, quarantine.Ruling) bool { return true })
}

// Start holds a trial or a test back until it has its turn. It fails as Screen does.
func (c *Check) Start(ctx context.Context, lease *dispatch.Lease, stream bool) error {
	c.attempt.Replica, c.attempt.Cached = lease.Replica.ID, lease.Placement.CachedBlocks
	return c.hold(ctx, func(now time.Duration, ruling quarantine.Ruling) bool {
		until := quarantine.Never
		if ruling.Late {
			until = now
		} else if !stream {
			until = now + prefillTime(lease) // A reply that is not streamed shows no first token.
		}
		c.tried = c.guard.Store.TakeTurn(&c.attempt, until)
		return c.tried
	})
}

// hold applies the latest ruling. For a trial or a test, it waits until that may start and ready agrees.
func (c *Check) hold(ctx context.Context, ready func(time.Duration, quarantine.Ruling) bool) error {
	for {
		now := c.guard.Clock.Now()
		ruling := c.guard.Store.Check(now, &c.attempt)
		c.Action, c.lastCrash = ruling.Action, ruling.LastCrash
		if c.Salted() {
			c.attempt.Cached = 0
		}
		waits := c.Action == quarantine.Trial || c.Action == quarantine.Test
		switch {
		case c.Action == quarantine.Refuse:
			return refusal(ruling.Entry, now)
		case !waits, (now >= ruling.LastCrash+ruling.Calm || c.Held >= holdForCalm) && ready(now, ruling), c.Held >= holdForTurn:
			return nil
		}
		if err := clock.Sleep(ctx, holdPoll); err != nil {
			return err
		}
		c.Held += c.guard.Clock.Now() - now
	}
}

func refusal(e quarantine.Entry, now time.Duration) *dialect.Refusal {
	return &dialect.Refusal{Status: http.StatusUnprocessableEntity, Code: "quarantined", Message: fmt.Sprintf(
		"This prompt is refused for another %v, because %d replicas died or hung while they served it. An operator can clear the entry %s.",
		(e.Until - now).Round(time.Second), len(e.Replicas), e.ID)}
}

// ReplicaIsDead reports whether the replica of a trial or a test is dead already, which must not count against the suspect.
func (c *Check) ReplicaIsDead(lease *dispatch.Lease) bool {
	if !c.tried {
		return false
	}
	lease.Replica.Probe()
	return lease.Condition().Dead
}

// prefillTime is a generous guess at the time from sending a request to its first token.
func prefillTime(lease *dispatch.Lease) time.Duration {
	return 2*lease.Placement.PredictedTTFT + quarantine.Settle
}

// NoteOutput notes that the replica has lived through the attempt's prefill. The turn ends after the first tokens.
func (c *Check) NoteOutput() {
	c.guard.Store.NoteOutput(&c.attempt)
	c.endTurnAt(c.guard.Clock.Now() + firstTokensTime)
}

func (c *Check) endTurnAt(until time.Duration) {
	if c.tried {
		c.guard.Store.MoveTurnEnd(&c.attempt, until)
	}
}

// NoteAnswer notes that the replica has lived through the whole attempt.
func (c *Check) NoteAnswer() { c.guard.Store.NoteAnswer(&c.attempt) }

// End lets the next suspect have its turn.
func (c *Check) End() {
	if c.tried {
		c.guard.Store.EndTurn(&c.attempt)
	}
}
