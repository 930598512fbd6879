package dispatch

import (
	"errors"
	"time"

	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/routing"
)

// A call that keeps flowing is never ended, because a server that is shutting down closes its port before it finishes its work.
const (
	deadSilence         = 1500 * time.Millisecond // is allowed on a dead replica, so that the next probe can overturn a wrong one
	unresponsiveSilence = 5 * time.Second         // is allowed on a replica whose probes time out

	scrapeLag    = 2 * time.Second // passes before progress shows in a replica's counters
	wholeTimeout = 12              // times timeouts.first_token is allowed for an unstreamed reply while the engine works
)

// The watchdog ends a call with one of these errors.
var (
	ErrFirstToken = errors.New("no output came within timeouts.first_token")
	ErrStall      = errors.New("the stream was silent for longer than timeouts.stall")
	ErrLost       = errors.New("the replica stopped answering")
	errReleased   = errors.New("the reply went on after its lease was released")
)

// silence is how long the replica has kept the call waiting. Time spent on a slow client or before sending does not count.
func (l *Lease) silence(now time.Duration) time.Duration {
	if since := l.waitingSince.Load(); since != notWaiting {
		return now - time.Duration(since)
	}
	return 0
}

// engineIdle returns how long the call has waited while its engine did nothing for anyone, and how long that is allowed.
func (l *Lease) engineIdle(now time.Duration) (idle, allowed time.Duration) {
	p := l.Replica
	idle, allowed = min(l.silence(now), now-p.tracker.LastProgress()), l.need.Timeouts.Stall
	if l.reported == 0 {
		allowed = l.need.Timeouts.FirstToken // A long prefill moves no counter.
	}
	if l.need.Stream {
		return idle, allowed
	}
	if !p.report.Load.Progress.Known {
		return 0, allowed
	}
	return idle, allowed + scrapeLag
}

// overdue says why the call is to be ended, or returns nil.
func (l *Lease) overdue(now time.Duration) error {
	p, timeouts, silence := l.Replica, l.need.Timeouts, l.silence(now)
	switch {
	case l.released && silence > tick:
		return errReleased
	case l.replicaLost(now, silence):
		return ErrLost
	case l.reported > 0 && silence > timeouts.Stall:
		return ErrStall
	case l.reported > 0 || silence <= timeouts.FirstToken:
		return nil
	case l.need.Stream:
		return ErrFirstToken
	}
	// An unstreamed reply is silent until its end, so only the engine's counters show whether it is on its way.
	idle := now - p.tracker.LastProgress()
	if p.report.Load.Progress.Known && idle > timeouts.FirstToken+scrapeLag || silence > wholeTimeout*timeouts.FirstToken {
		return ErrFirstToken
	}
	return nil
}

// replicaLost reports whether the replica's health leaves no hope for a call that has been silent for so long.
func (l *Lease) replicaLost(now, silence time.Duration) bool {
	p := l.Replica
	takenOut := p.state != routing.Healthy
	switch p.verdict {
	case health.Dead:
		return min(silence, now-p.diedAt) > deadSilence
	case health.Unresponsive:
		return (takenOut || l.reported > 0) && silence > unresponsiveSilence
	case health.Stuck:
		return takenOut && min(silence, now-p.tracker.LastProgress()) > deadSilence
	}
	return false
}
