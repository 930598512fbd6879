package fleet

import (
	"context"
	"time"
)

// Look polls a replica once, just as a Watcher would. If ctx ends first, the replica has timed out.
func Look(ctx context.Context, target Target, options Options) Report {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	options.Interval = 24 * time.Hour
	reports := make(chan Report, 1)
	Watch(ctx, target, options, func(report Report) {
		select {
		case reports <- report:
		default:
		}
	})
	select {
	case report := <-reports:
		return report
	case <-ctx.Done():
		return Report{Health: TimedOut, Err: ctx.Err()}
	}
}
