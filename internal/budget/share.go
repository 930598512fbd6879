package budget

import (
	"context"
	"time"

	"github.com/kvrouter/kvrouter/internal/cluster"
)

const (
	shareInterval = 100 * time.Millisecond
	// All counts are repeated this often, so that they stay in the part of the cluster's log that Valkey keeps.
	repeatInterval = time.Minute
)

// Share tells the cluster of this gateway's counts until ctx ends, and then once more.
func (l *Ledger) Share(ctx context.Context, member *cluster.Member) {
	changes, repeats := time.NewTicker(shareInterval), time.NewTicker(repeatInterval)
	defer changes.Stop()
	defer repeats.Stop()
	for ended := false; !ended; {
		select {
		case <-ctx.Done():
			ended = true
		case <-changes.C:
		case now := <-repeats.C:
			member.Spent(l.All(now))
		}
		member.Spent(l.takeUnshared())
	}
}
