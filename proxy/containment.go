package proxy

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	trialWait  = 5 * time.Second       // the longest that a suspect waits for its turn
	lastBreath = 50 * time.Millisecond // between probes of a replica that seems to be dying
	firstSteps = 75 * time.Millisecond // of decoding
)

// trial is a suspect's turn: no other copy of its prompt runs, and no other suspect starts on its replica.
// A replica that dies then has one suspect, not several.
type trial struct {
	prompt, replica func() // release each gate
}

func (t *trial) end() {
	for _, release := range []func(){t.prompt, t.replica} {
		if release != nil {
			release()
		}
	}
}

// gates is a lock for each name.
type gates struct{ held sync.Map }

// enter waits for a gate, but goes on without it after trialWait. Its result may be called more than once.
func (r *request) enter(name string) (release func()) {
	g := r.gateway
	mine := make(chan struct{})
	for deadline := g.now() + trialWait; ; {
		theirs, taken := g.gates.held.LoadOrStore(name, mine)
		if !taken {
			return sync.OnceFunc(func() { g.gates.held.Delete(name); close(mine) })
		}
		if left := deadline - g.now(); left <= 0 || r.await(theirs.(chan struct{}), left) != nil {
			return func() {}
		}
	}
}

// screen applies what containment knows of the prompt to its next attempt.
func (r *request) screen(a *attempt) *refusal {
	g := r.gateway
	action, entry := g.ward.Check(g.now(), r.prompt)
	if action == quarantine.Trial {
		release := r.enter("prompt " + strconv.FormatUint(r.prompt.Fingerprint, 16))
		if action, entry = g.ward.Check(g.now(), r.prompt); action == quarantine.Trial {
			a.trial.prompt = release
		} else {
			release()
		}
	}
	if action == quarantine.Refuse {
		return contained(entry, g.now())
	}
	a.salted = action != quarantine.Allow
	return nil
}

// awaitTrial holds a suspect back until it is alone on its replica, and that is known to be alive.
func (a *attempt) awaitTrial() error {
	if a.trial.prompt == nil {
		return nil
	}
	r := a.request
	release := r.enter(a.replica.id)
	a.trial.replica = release
	time.AfterFunc(a.prefillTime(), release) // a reply that is not streamed shows no first token
	r.gateway.probe(a.replica)
	if r.gateway.dispatcher.isDead(a.replica) {
		return fmt.Errorf("%w: it died before the request was sent", http1.ErrUnreachable)
	}
	return r.abortCause()
}

// prefillTime is a generous guess at how long after it is sent a has its first token.
func (a *attempt) prefillTime() time.Duration { return 2*a.placement.PredictedTTFT + quarantine.Settle }

func freshSalt() inspect.Edit { return inspect.Set(inspect.CacheSalt, jsonscan.Quote(rand.Text())) }

// exonerate notes that a's replica has lived through its prefill, or through all of it.
func (a *attempt) exonerate(whole bool) {
	a.request.gateway.ward.Survived(a.request.prompt, a.placement.CachedBlocks, whole)
	a.trial.end()
}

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
