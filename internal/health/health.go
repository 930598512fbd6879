// Package health judges replicas from probes and from the fate of requests, and rations retries.
// Like routing it has no clock or lock: an instant is a time.Duration since the caller's origin.
package health

import "time"

const (
	timeoutsToSuspect = 3 // probes in a row
	faultsToEject     = 3 // requests in a row
	firstEjection     = 5 * time.Second
	longestEjection   = 2 * time.Minute
	longestFreeze     = 15 * time.Minute
	recentOutput      = 2 * time.Second // a replica that streams is alive, however slowly it answers probes
)

// Verdict is what is believed of a replica.
type Verdict uint8

// The verdicts. Only Dead is certain; the others are suspicion, which must not cost a model its last replica.
const (
	Dead         Verdict = iota // it refuses connections or reports that its engine is dead, or has not been reached yet
	Unresponsive                // probes time out
	Stuck                       // it passes probes but has made no progress
	Failing                     // it fails one request after another
	Fine
)

func (v Verdict) String() string {
	return [...]string{Dead: "dead", Unresponsive: "unresponsive", Stuck: "stuck", Failing: "failing", Fine: "fine"}[v]
}

// Running reports whether the replica has neither died nor hung.
func (v Verdict) Running() bool { return v == Fine || v == Failing }

// Tracker holds the evidence on one replica. The zero value is Dead.
type Tracker struct {
	alive            bool
	timeouts, faults int
	lastFault        uint64

	ejectedAs    Verdict
	ejectedUntil time.Duration
	ejection     time.Duration // its length, which doubles while the replica relapses

	lastProgress, lastOutput time.Duration
}

// Verdict judges the replica. An ejection ends by itself.
func (t *Tracker) Verdict(now time.Duration) Verdict {
	switch {
	case !t.alive:
		return Dead
	case t.timeouts >= timeoutsToSuspect && now-t.lastProgress > recentOutput:
		return Unresponsive
	case now < t.ejectedUntil:
		return t.ejectedAs
	}
	return Fine
}

// Probed notes a probe that was answered or refused.
func (t *Tracker) Probed(alive bool) {
	t.alive, t.timeouts = alive, 0
	if !alive {
		t.Restarted()
	}
}

// ProbeTimedOut notes a probe that got no answer.
func (t *Tracker) ProbeTimedOut() { t.timeouts++ }

// Restarted forgets the faults of the process that is gone.
func (t *Tracker) Restarted() { t.faults, t.ejectedUntil, t.ejection = 0, 0, 0 }

// Progressed notes that the engine generated something at that time, for anyone.
func (t *Tracker) Progressed(at time.Duration) { t.lastProgress = max(t.lastProgress, at) }

// LastProgress is the latest such time.
func (t *Tracker) LastProgress() time.Duration { return t.lastProgress }

// Delivered is Progressed for output that the gateway has seen for itself.
func (t *Tracker) Delivered(at time.Duration) {
	t.Progressed(at)
	t.lastOutput = max(t.lastOutput, at)
}

// LastOutput is the latest such time.
func (t *Tracker) LastOutput() time.Duration { return t.lastOutput }

// Answered notes a request that got all that its client waited for. A beginning proves little: a replica may break every stream.
func (t *Tracker) Answered(now time.Duration) {
	t.Delivered(now)
	t.faults = 0
	if now > t.ejectedUntil+longestEjection {
		t.ejection = 0
	}
}

// Faulted notes a request that failed here. Its fingerprint, if not zero, keeps one bad request from counting again and again.
func (t *Tracker) Faulted(now time.Duration, fingerprint uint64) {
	if now < t.ejectedUntil || t.faults > 0 && fingerprint != 0 && fingerprint == t.lastFault {
		return
	}
	t.faults, t.lastFault = t.faults+1, fingerprint
	if t.faults >= faultsToEject {
		t.eject(now, Failing, firstEjection)
	}
}

// Faultless reports whether no request has failed here since the last that was answered.
func (t *Tracker) Faultless() bool { return t.faults == 0 }

// Stalled ejects a replica that has had work for so long and made no progress.
// It stays out at least that long again, since each trial costs a request as much.
func (t *Tracker) Stalled(now, silence time.Duration) {
	if now >= t.ejectedUntil {
		t.eject(now, Stuck, max(firstEjection, silence))
	}
}

// Frozen notes a scrape that shows requests running and no new token. A stuck engine that still looks so
// stays out, within reason, without costing a request to find out.
func (t *Tracker) Frozen(now time.Duration) {
	if t.Verdict(now) == Stuck && now-t.lastProgress < longestFreeze {
		t.ejectedUntil = max(t.ejectedUntil, now+firstEjection)
	}
}

func (t *Tracker) eject(now time.Duration, as Verdict, atLeast time.Duration) {
	t.ejection = max(atLeast, min(2*t.ejection, longestEjection))
	t.ejectedAs, t.ejectedUntil = as, now+t.ejection
	t.faults = faultsToEject - 1 // one more fault before a success is a relapse
}
