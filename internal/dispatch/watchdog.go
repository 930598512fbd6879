package dispatch

import (
	"context"
	"slices"
	"time"
)

const (
	tick          = 50 * time.Millisecond // The queue gets a turn this often, even if nothing happens.
	ticksPerSweep = 5
)

// Watch runs the watchdog until ctx ends. It stands in for a timer on every stream, and carries their progress to routing.
func (d *Dispatcher) Watch(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for n := 1; ; n++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		var swept []*Replica
		d.update(func(now time.Duration) {
			if n%ticksPerSweep == 0 {
				d.sweep(now)
				swept = slices.Clone(d.replicas.all)
			}
		})
		for _, p := range swept {
			p.conns.Trim()
		}
	}
}

// sweep looks at every lease, and ends the calls and the waits that have lasted too long.
func (d *Dispatcher) sweep(now time.Duration) {
	for _, p := range d.replicas.all {
		collectProgress(now, p)
		noteStalls(now, p)
	}
	d.replicas.review(now)
	for _, p := range d.replicas.all {
		for _, l := range p.leases {
			if cause := l.overdue(now); cause != nil {
				l.call.Abort(cause)
			}
		}
	}
	for _, l := range d.waiting {
		if now-max(l.submitted, l.ticket.HeldUntil()) > l.need.Timeouts.FirstToken {
			d.refuse(now, l, ErrQueueWait)
		}
	}
	d.replicas.dropFinished()
}

func collectProgress(now time.Duration, p *Replica) {
	for _, l := range p.leases {
		if events := int(l.events.Load()); l.reported > 0 && events > l.reported {
			l.report(now, events)
			p.tracker.Delivered(now - l.silence(now))
		}
	}
}

func noteStalls(now time.Duration, p *Replica) {
	for _, l := range p.leases {
		if idle, allowed := l.engineIdle(now); idle > allowed {
			p.tracker.Stalled(now, idle)
		}
	}
}
