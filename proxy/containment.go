package proxy

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/quarantine"
)

// trialWait is the longest that a suspect waits for its turn.
const trialWait = 5 * time.Second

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
