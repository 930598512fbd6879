package clock

import (
	"context"
	"time"
)

// Sleep waits for d. If ctx ends first, it returns the cause at once.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}
