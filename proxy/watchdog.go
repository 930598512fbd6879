package proxy

import (
	"errors"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/routing"
)

// The watchdog stands in for a timer on every stream. It also carries progress to routing, in batches.

const (
	tick          = 50 * time.Millisecond // for the queue
	ticksPerSweep = 5

	// How long a request may be silent on a replica that is dead, or that does not answer probes.
	// One that keeps flowing is left alone: a server that is shutting down closes its port first.
	deadSilence         = 1500 * time.Millisecond // long enough for the next probe to overturn a wrong one
	unresponsiveSilence = 5 * time.Second

	scrapeLag    = 2 * time.Second // before progress shows in a replica's counters
	wholeTimeout = 12              // times timeouts.first_token, for an unstreamed reply from an engine that is working
)

// Why an attempt is aborted.
var (
	errFirstToken = errors.New("no output came within timeouts.first_token")
	errStall      = errors.New("the stream was silent for longer than timeouts.stall")
	errLost       = errors.New("the replica stopped answering")
	errQueueWait  = errors.New("no replica had room within timeouts.first_token")
)

func (g *Gateway) keepWatch() {
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for n := 1; ; n++ {
		select {
		case <-g.alive.Done():
			return
		case <-ticker.C:
		}
		for _, p := range g.dispatcher.tick(n%ticksPerSweep == 0) {
			p.conns.Trim()
		}
	}
}

// tick gives the queue a turn. With sweep it also looks at every attempt, and returns the replicas.
func (d *dispatcher) tick(sweep bool) []*replica {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.now()
	if !sweep {
		d.dispatch(now)
		return nil
	}
	for _, p := range d.replicas {
		d.collectProgress(now, p)
		for _, a := range p.attempts {
			if silence, patience := a.hang(now); silence > patience {
				p.tracker.Stalled(now, silence)
			}
		}
	}
	d.review(now)
	for _, p := range d.replicas {
		for _, a := range p.attempts {
			if cause := a.overdue(now); cause != nil {
				a.call.Abort(cause)
			}
		}
	}
	for _, a := range d.waiting {
		if now-a.placed > a.request.settings.Timeouts.FirstToken {
			a.request.abort(errQueueWait)
		}
	}
	d.replicas = slices.DeleteFunc(d.replicas, func(p *replica) bool {
		if gone := !p.listed && !p.reclaimed && len(p.attempts) == 0; !gone {
			return false
		}
		p.retire()
		d.lapseDrain(p)
		return true
	})
	return slices.Clone(d.replicas)
}

func (d *dispatcher) collectProgress(now time.Duration, p *replica) {
	for _, a := range p.attempts {
		if events := int(a.events.Load()); a.reported > 0 && events > a.reported {
			d.progress(now, a, events)
			p.tracker.Delivered(now - a.silence(now))
		}
	}
}

// silence is how long the replica has kept a waiting. Time spent on a slow client or before sending does not count.
func (a *attempt) silence(now time.Duration) time.Duration {
	if since := a.waitingSince.Load(); since != notWaiting {
		return now - time.Duration(since)
	}
	return 0
}

// hang returns how long a has waited while its engine did nothing for anyone, and how long that may go on.
func (a *attempt) hang(now time.Duration) (silence, patience time.Duration) {
	p := a.replica
	silence, patience = min(a.silence(now), now-p.tracker.LastProgress()), a.request.settings.Timeouts.Stall
	if a.reported == 0 {
		patience = a.request.settings.Timeouts.FirstToken // a long prefill shows nowhere
	}
	if a.request.body.Stream {
		return silence, patience
	}
	if !p.report.Load.Progress.Known {
		return 0, patience
	}
	return silence, patience + scrapeLag
}

// overdue says why a is to be given up, if it is.
func (a *attempt) overdue(now time.Duration) error {
	p, timeouts, silence := a.replica, &a.request.settings.Timeouts, a.silence(now)
	switch {
	case a.lingering.Load() && silence > tick:
		return errEnough
	case p.verdict == health.Dead && min(silence, now-p.diedAt) > deadSilence,
		p.verdict == health.Unresponsive && (p.state != routing.Healthy || a.reported > 0) && silence > unresponsiveSilence,
		p.verdict == health.Stuck && p.state != routing.Healthy && silence > deadSilence && now-p.tracker.LastProgress() > deadSilence:
		return errLost
	case a.reported > 0 && silence > timeouts.Stall:
		return errStall
	case a.reported > 0 || silence <= timeouts.FirstToken:
		return nil
	case a.request.body.Stream:
		return errFirstToken
	}
	// An unstreamed reply is silent to its end, so the engine's progress has to vouch for it.
	idle := now - p.tracker.LastProgress()
	if p.report.Load.Progress.Known && idle > timeouts.FirstToken+scrapeLag || silence > wholeTimeout*timeouts.FirstToken {
		return errFirstToken
	}
	return nil
}
