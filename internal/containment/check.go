package containment

import (
	"context"
	"fmt"
	"time"

	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/quarantine"
)

// Check follows one attempt. If its prompt is a suspect, the attempt is a trial: no other copy of the prompt runs,
// and no other suspect starts on its replica. A replica that dies then has one suspect, not several.
type Check struct {
	Salted bool // The attempt must be given a fresh cache_salt.

	guard                         *Guard
	prompt                        quarantine.Prompt
	endPromptTurn, endReplicaTurn func() // nil unless it has that turn
}

// Start holds a suspect back until it is the only one that is starting on its replica, and that replica is known to be alive.
func (c *Check) Start(ctx context.Context, lease *dispatch.Lease) error {
	if c.endPromptTurn == nil {
		return nil
	}
	c.endReplicaTurn = c.guard.turns.take(ctx, lease.Replica.ID)
	time.AfterFunc(prefillTime(lease), c.endReplicaTurn) // A reply that is not streamed shows no first token.
	lease.Replica.Probe()
	if lease.Condition().Dead {
		return fmt.Errorf("%w: it died before the request was sent", http1.ErrUnreachable)
	}
	return context.Cause(ctx)
}

// prefillTime is a generous guess at the time from sending a request to its first token.
func prefillTime(lease *dispatch.Lease) time.Duration {
	return 2*lease.Placement.PredictedTTFT + quarantine.Settle
}

// NoteSurvived notes that the replica has lived through the attempt's prefill, or through the whole attempt.
func (c *Check) NoteSurvived(lease *dispatch.Lease, whole bool) {
	c.guard.Store.Survived(c.prompt, lease.Placement.CachedBlocks, whole)
	c.End()
}

// End lets the next suspect have its trial. It may be called more than once.
func (c *Check) End() {
	for _, end := range [...]func(){c.endPromptTurn, c.endReplicaTurn} {
		if end != nil {
			end()
		}
	}
	c.endPromptTurn, c.endReplicaTurn = nil, nil
}
