package containment

import (
	"bytes"
	"time"

	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	probePause      = 50 * time.Millisecond // between probes of a replica that may be dying
	firstTokensTime = 75 * time.Millisecond // A stream that has flowed for less than this has only just begun.
)

// Failure describes an attempt that a replica has failed.
type Failure struct {
	Request string // its id
	Stream  bool
	Sent    time.Duration // zero if it was never sent
	Record  timing.Record // timed from Sent

	Broken  bool   // The connection or the stream broke off.
	Errored bool   // The replica answered with an error, or aborted the request.
	Body    []byte // of that error
}

// CheckIfDied reports whether the replica has died during the attempt. If so, the attempt becomes evidence
// against its prompt, which takes up to quarantine.Settle.
func (c *Check) CheckIfDied(lease *dispatch.Lease, f *Failure) bool {
	g := c.guard
	request := quarantine.Interrupted{Prompt: c.prompt, Request: f.Request, Sent: f.Sent, Cached: lease.Placement.CachedBlocks, Stage: f.stage(lease)}
	for left := f.probes(request.Stage); left > 0 && lease.Replica.Probe(); left-- {
		if left > 1 {
			time.Sleep(probePause)
		}
	}
	condition := lease.Condition()
	if f.Sent == 0 || !g.Store.Report(condition.Death, request) {
		return condition.Died
	}
	lease.ProbeOthers()
	time.Sleep(quarantine.Settle) // The wait goes on if the client leaves, since it may well ask again.
	if entry, made := g.Store.Judge(g.Clock.Now(), condition.Death, request); made {
		g.share(entry, true)
		g.Logger.Warn("contained a request that kills replicas", "entry", entry.ID, "action", entry.Action, "request", f.Request, "replicas", entry.Replicas)
	}
	return true
}

// probes is how many probes the replica must pass to count as alive.
// A dying process may still pass one, and it passes more if only its engine has gone.
func (f *Failure) probes(stage quarantine.Stage) int {
	early := stage != quarantine.Decoding
	switch {
	case !f.Broken && !f.Errored:
		return 0
	case early && bytes.Contains(f.Body, []byte("Engine")):
		return 10
	case early && f.Broken:
		return 2
	}
	return 1
}

func (f *Failure) stage(lease *dispatch.Lease) quarantine.Stage {
	switch r := &f.Record; {
	case r.Events > 0 && r.Duration-r.TTFT < firstTokensTime:
		return quarantine.FirstTokens
	case r.Events > 0:
		return quarantine.Decoding
	case f.Stream:
		return quarantine.Prefill
	case r.Duration < prefillTime(lease):
		return quarantine.LikelyPrefill
	}
	return quarantine.Unseen
}
