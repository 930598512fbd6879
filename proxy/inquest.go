package proxy

import (
	"bytes"
	"time"

	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	lastBreath = 50 * time.Millisecond // between probes of a replica that seems to be dying
	firstSteps = 75 * time.Millisecond // of decoding
)

func (a *attempt) stage() quarantine.Stage {
	record := a.timer.Finish(a.request.gateway.now(), timing.Failed, timing.Usage{})
	switch {
	case record.Events > 0 && record.Duration-record.TTFT < firstSteps:
		return quarantine.FirstTokens
	case record.Events > 0:
		return quarantine.Decoding
	case a.request.body.Stream:
		return quarantine.Prefill
	case record.Duration < a.prefillTime():
		return quarantine.LikelyPrefill
	}
	return quarantine.Unseen
}

// investigate finds out whether a's replica has died, and if so gives evidence. It may take quarantine.Settle.
func (r *request) investigate(a *attempt, f *failure) (died bool) {
	g := r.gateway
	witness := quarantine.Witness{Prompt: r.prompt, Request: r.id, Sent: a.sent, Cached: a.placement.CachedBlocks, Stage: a.stage()}
	if f.reason == broken || f.reason == replicaError {
		// A process that is dying may yet pass a probe, and for longer if only its engine has gone.
		looks := 1
		if early := witness.Stage > quarantine.Decoding; early && bytes.Contains(f.body, []byte("Engine")) {
			looks = 10
		} else if early && f.reason == broken {
			looks = 2
		}
		for ; g.probe(a.replica) && looks > 1; looks-- {
			time.Sleep(lastBreath)
		}
	}
	death, died := g.dispatcher.deathDuring(a)
	if a.sent == 0 || !g.ward.Report(death, witness) {
		return died
	}
	for _, p := range g.dispatcher.neighbours(a.replica) {
		g.background.Go(func() { g.probe(p) })
	}
	time.Sleep(quarantine.Settle) // also if the client leaves, since it may well ask again
	if entry, made := g.ward.Judge(g.now(), death, witness); made {
		g.shareEntries(true, entry)
		g.options.Logger.Warn("contained a request that kills replicas", "entry", entry.ID, "action", entry.Action, "request", r.id, "replicas", entry.Replicas)
	}
	return true
}
