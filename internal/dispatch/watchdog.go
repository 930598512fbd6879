package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	tick          = 50 * time.Millisecond // The queue gets a turn this often, even if nothing happens.
	ticksPerSweep = 5

	// A tick that comes this late shows that the gateway itself has not been running.
	// It then judges no one for scrapeLag, in which it reads what has arrived meanwhile.
	frozen = time.Second

	// A replica that has died is probed at every sweep for this long, since requests may be waiting for it.
	quickReturn = 10 * time.Second
)

// Watch runs the watchdog until ctx ends. It stands in for a timer on every stream, and carries their progress to routing.
func (d *Dispatcher) Watch(ctx context.Context) {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	lastTick, sweepFrom := d.clock.Now(), time.Duration(0)
	for n := 1; ; n++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		var swept []*Replica
		d.update(func(now time.Duration) {
			if now-lastTick > frozen {
				sweepFrom = now + scrapeLag
			}
			lastTick = now
			if n%ticksPerSweep == 0 && now >= sweepFrom {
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
		if p.verdict == health.Dead && p.diedAt > 0 && now-p.diedAt < quickReturn {
			go p.Probe()
		}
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
		} else {
			d.moveToOtherModel(now, l)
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
		if idle, allowed := l.engineIdle(now); idle > allowed && !p.report.Paused {
			p.tracker.Stalled(now, idle)
		}
	}
}

// moveToOtherModel gives a lease that has waited too long for its own model to another of its split, if that has room now.
func (d *Dispatcher) moveToOtherModel(now time.Duration, l *Lease) {
	if len(l.need.OtherModels) == 0 || l.ticket == nil || now-l.submitted < l.need.patience() {
		return
	}
	waiting := l.ticket
	q := waiting.Request()
	q.NoWait, q.Retry = true, false
	if t := d.placer().placeOnOtherModel(now, l, &q); t != nil {
		d.router.Finish(now, waiting, timing.Record{Outcome: timing.Cancelled})
		delete(d.waiting, waiting)
		l.ticket = t
		d.assign(now, l)
		close(l.decided)
	}
}
