package containment

import (
	"time"

	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	// A dying replica may pass probes for so long after it has broken a connection, or has reported an error.
	// After an error it is often only the engine that has gone, and the server has yet to notice.
	deathAfterBreak, deathAfterError = 100 * time.Millisecond, time.Second

	probePause      = 50 * time.Millisecond
	firstTokensTime = 75 * time.Millisecond // A stream that has flowed for less than this has only just begun.
)

// Failure describes an attempt that a replica has failed.
type Failure struct {
	Stream bool
	Sent   bool          // The request reached the replica.
	Record timing.Record // timed from its sending

	Broken  bool // The connection or the stream broke off.
	Errored bool // The replica answered with an error.
	Aborted bool // The replica gave the request up, as it does when it is told to stop.
}

// CheckIfDied reports whether the replica has died during the attempt. If so, the attempt becomes evidence against its prompt.
// The waits go on if the client leaves, since it may well ask again.
func (c *Check) CheckIfDied(lease *dispatch.Lease, f *Failure) bool {
	g := c.guard
	c.endTurnAt(quarantine.Never) // No other suspect may start before the verdict.
	loss := quarantine.Loss{Stage: f.stage(lease), After: f.Record.Duration, Errored: f.Errored, Tried: c.tried}
	condition := c.watch(lease, f.dyingTime(loss.Stage))
	loss.Death = condition.Death
	if !f.Sent || f.Aborted || !g.Store.Report(&c.attempt, loss) {
		return condition.Died
	}
	lease.ProbeOthers()
	time.Sleep(quarantine.Settle)
	if entry, made := g.Store.Judge(g.Clock.Now(), &c.attempt, loss, lease.NewerCameUp(c.lastCrash)); made {
		g.share(entry, true)
		g.Logger.Warn("contained a request that kills replicas", "entry", entry.ID, "action", entry.Action, "request", entry.Request, "replicas", entry.Replicas)
	}
	return true
}

// watch probes a replica until it is found dead, or has shown that it lives on: by passing probes for the given time, or by new output.
// One that outlived the last request that it failed is given a single probe, so a broken replica does not delay every request.
func (c *Check) watch(lease *dispatch.Lease, limit time.Duration) dispatch.Condition {
	condition, from := lease.Condition(), c.guard.Clock.Now()
	for limit > 0 && !condition.Dead {
		alive := lease.Replica.Probe()
		condition = lease.Condition()
		if !alive || condition.Failing || condition.LastOutput > from+probePause || c.guard.Clock.Now() >= from+limit {
			break
		}
		time.Sleep(probePause)
	}
	return condition
}

// dyingTime is how long the replica is watched before the request goes on. A stream that was flowing waits for one probe only.
func (f *Failure) dyingTime(stage quarantine.Stage) time.Duration {
	switch {
	case !f.Broken && !f.Errored && !f.Aborted:
		return 0
	case stage == quarantine.Decoding || f.Aborted:
		return time.Nanosecond
	case f.Errored:
		return deathAfterError
	}
	return deathAfterBreak
}

func (f *Failure) stage(lease *dispatch.Lease) quarantine.Stage {
	switch r := &f.Record; {
	case r.Events > 0 && r.Duration-r.TTFT < firstTokensTime:
		return quarantine.FirstTokens
	case r.Events > 0:
		return quarantine.Decoding
	case f.Stream || r.Duration < prefillTime(lease):
		return quarantine.Prefill
	}
	return quarantine.Unseen
}
