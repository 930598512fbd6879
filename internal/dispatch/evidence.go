package dispatch

import (
	"errors"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/internal/resources"
	"github.com/kvrouter/kvrouter/routing"
)

// These methods serve the holder of a lease whose call has failed. They may be used after Close.

// Blame counts a call that ended with err against the replica.
// A late first token does not count if others had output meanwhile, since that only shows a long queue.
func (l *Lease) Blame(err error) {
	l.blameIf(err, func() bool { return !errors.Is(err, ErrFirstToken) || l.Replica.tracker.LastOutput() <= l.sent })
}

// BlameForAnswer counts an error that the replica answered with.
// It does not count if no other replica could have been asked, since the request may then be at fault.
func (l *Lease) BlameForAnswer() { l.blameIf(nil, l.fitsElsewhere) }

// blameIf never counts what a paused engine or the gateway's own overload explains.
func (l *Lease) blameIf(err error, guilty func() bool) {
	l.dispatcher.update(func(now time.Duration) {
		if !l.Replica.report.Paused && !errors.Is(err, resources.ErrOverloaded) && guilty() {
			l.Replica.tracker.Faulted(now, l.need.Fingerprint)
			l.dispatcher.replicas.review(now)
		}
	})
}

// fitsElsewhere reports whether another replica has the model, the precision and the context limit that l needs.
func (l *Lease) fitsElsewhere() bool {
	return slices.ContainsFunc(l.dispatcher.replicas.all, func(p *Replica) bool { return p != l.Replica && l.fits(p) })
}

func (l *Lease) fits(p *Replica) bool {
	need := &l.need
	length := min(l.Placement.MaxLen, max(l.Placement.PromptTokens, need.MaxTokens, need.LongerThan+1))
	return need.suits(p, l.Model, length)
}

// suits reports whether p could serve the need, as a request of this length for this model. An empty model stands for any.
func (n *Need) suits(p *Replica, model string, length int) bool {
	mayHaveModel := p.report.Listing == fleet.Locked || slices.ContainsFunc(p.report.Models, func(m fleet.Model) bool {
		return (model == "" || m.ID == model) && (m.MaxModelLen == 0 || m.MaxModelLen >= length)
	})
	return p.listed && mayHaveModel && n.mayUsePoolOf(p) && (n.Pin == "" || n.Pin == p.precision()) && (n.Owner == "" || n.Owner == p.ID)
}

// Condition is the state of a lease's replica.
type Condition struct {
	Dead  bool              // its last probe failed
	Down  bool              // it has been taken out, whether it is dead or only suspected
	Died  bool              // it has died or hung since the lease was placed
	Death *quarantine.Death // the quarantine's note of that, or nil if it was planned or is over

	Failing    bool          // A request has failed there since the last that was answered.
	Working    bool          // It has lately shown output, or has reported requests in its engine.
	LastOutput time.Duration // the instant at which the gateway last saw output from it
}

// Condition reports what is known of the replica now.
func (l *Lease) Condition() Condition {
	l.dispatcher.mu.Lock()
	defer l.dispatcher.mu.Unlock()
	p := l.Replica
	c := Condition{Dead: p.verdict == health.Dead, Down: p.state == routing.Down, Died: p.diedAt > 0 && p.diedAt >= l.placed}
	c.Failing, c.LastOutput = !p.tracker.Faultless(), p.tracker.LastOutput()
	c.Working = p.report.Load.Running.Value+p.report.Load.Waiting.Value > 0 || c.LastOutput > max(0, l.dispatcher.clock.Now()-scrapeLag)
	if c.Died && !p.verdict.Running() {
		c.Death = p.death
	}
	return c
}

// ProbeOthers starts a probe of every other replica, once for each death of this one. That finds a failed node soon.
func (l *Lease) ProbeOthers() {
	l.dispatcher.mu.Lock()
	defer l.dispatcher.mu.Unlock()
	p := l.Replica
	if p.othersProbedAfter == p.death {
		return
	}
	p.othersProbedAfter = p.death
	for _, other := range l.dispatcher.replicas.all {
		if other != p {
			go other.Probe()
		}
	}
}

// NewerCameUp reports whether another replica has become healthy after both this one and the given instant, as in a rolling restart.
func (l *Lease) NewerCameUp(since time.Duration) bool {
	l.dispatcher.mu.Lock()
	defer l.dispatcher.mu.Unlock()
	since = max(since, l.Replica.healthyFrom)
	return slices.ContainsFunc(l.dispatcher.replicas.all, func(p *Replica) bool { return p.healthyFrom > since })
}
