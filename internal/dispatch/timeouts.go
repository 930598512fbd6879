package dispatch

import (
	"errors"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/routing"
)

// A call that keeps flowing is never ended, because a server that is shutting down closes its port before it finishes its work.
const (
	deadSilence         = 1500 * time.Millisecond // is allowed on a dead replica, so that the next probe can overturn a wrong one
	unresponsiveSilence = 5 * time.Second         // is allowed on a replica whose probes time out

	scrapeLag = 2 * time.Second // passes before progress shows in a replica's counters
	patience  = 12              // times a timeout is allowed for a silent call whose engine works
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
	switch {
	case l.need.Stream && !l.mayBeWithheld(now):
		return idle, allowed
	case !p.report.Load.Progress.Known:
		return 0, allowed
	}
	return idle, allowed + scrapeLag
}

// mayBeWithheld reports whether a silent stream could be one whose output a parser holds back: it offers tools,
// or its engine has generated tokens during the silence that no other stream has shown.
func (l *Lease) mayBeWithheld(now time.Duration) bool {
	p, silentFrom := l.Replica, now-l.silence(now)
	return p.report.Load.Generated.Known && l.need.Withholds || p.generatedAfter > max(silentFrom, p.tracker.LastOutput())
}

// overdue says why the call is to be ended, or returns nil.
func (l *Lease) overdue(now time.Duration) error {
	silence, limit, err := l.silence(now), l.need.Timeouts.FirstToken, ErrFirstToken
	if l.reported > 0 {
		limit, err = l.need.Timeouts.Stall, ErrStall
	}
	switch {
	case l.released && silence > tick:
		return errReleased
	case l.replicaLost(now, silence) && l.canMove(), l.ticketMayBeStale(now):
		return ErrLost
	case silence <= limit, silence <= patience*limit && l.generates.Load() && l.mayBeOnItsWay(now, limit):
		return nil
	}
	return err
}

// mayBeOnItsWay reports whether the engine's counters speak for a call that has been silent for longer than its limit.
func (l *Lease) mayBeOnItsWay(now, limit time.Duration) bool {
	p := l.Replica
	if !l.need.Stream {
		return !p.report.Load.Progress.Known || now-p.tracker.LastProgress() <= limit+scrapeLag
	}
	return l.mayBeWithheld(now) && min(l.silence(now), now-p.generatedAfter) <= limit+scrapeLag
}

// replicaLost reports whether the replica's health leaves little hope for a call that has been silent for so long.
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
	if p.report.Paused {
		return silence > deadSilence
	}
	return l.outlivedItsProcess() && min(silence, now-p.restartedAt) > deadSilence
}

// outlivedItsProcess reports whether the replica has died and been started again since the lease was placed.
func (l *Lease) outlivedItsProcess() bool {
	return min(l.Replica.diedAt, l.Replica.restartedAt) > l.placed
}

// canMove reports whether the request has somewhere better to go. If not, only its timeouts end it.
func (l *Lease) canMove() bool {
	return l.movable.Load() && slices.ContainsFunc(l.dispatcher.replicas.all, func(p *Replica) bool {
		return p.state == routing.Healthy && (p != l.Replica || l.outlivedItsProcess()) && l.fits(p)
	})
}
