package proxy

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/routing"
)

// This file turns evidence of the replicas' health into their states: which of them take requests.

// observe takes a watcher's report.
func (d *dispatcher) observe(p *replica, report fleet.Report) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now, before := d.now(), p.report
	if report.ProbeOnly {
		report.Load = before.Load
	}
	if report.Listing == fleet.Unlisted { // a new watcher, after a change of the key, may not have read them yet
		report.Listing, report.Models = before.Listing, before.Models
	}
	report.Cache = cmp.Or(report.Cache, before.Cache)
	if p.report = report; report.Health == fleet.TimedOut {
		p.tracker.ProbeTimedOut()
	} else {
		p.tracker.Probed(report.Health == fleet.Alive)
	}
	if report.Restarted {
		p.tracker.Restarted()
	}
	if load := report.Load; !report.ProbeOnly && load.Progress.Known && before.Load.Progress.Known {
		if load.Progress != before.Load.Progress {
			p.tracker.Progressed(now)
		} else if load.Running.Value > 0 {
			p.tracker.Frozen(now)
		}
	}
	if p.listed {
		d.inform(now, p, before)
	}
	if p.tracker.Verdict(now) != p.verdict || report.ModelsChanged {
		d.review(now)
	}
	d.dispatch(now)
}

// review brings every replica's state in line with the evidence.
func (d *dispatcher) review(now time.Duration) {
	for _, p := range d.replicas {
		verdict := p.tracker.Verdict(now)
		if verdict < health.Failing && p.verdict >= health.Failing {
			if p.death, p.diedAt = nil, now; p.standing != discovery.Terminating { // or no request is to blame
				p.death = d.ward.Died(now, p.id, verdict == health.Dead)
			}
		}
		p.verdict = verdict
	}
	for _, p := range d.replicas {
		if !p.listed {
			continue
		}
		if pool := p.poolName(); pool != p.joined {
			p.joined, p.draining = pool, p.draining || d.drains[pool]
			if draining, foretold := d.drains[p.id]; foretold {
				p.draining = draining
				delete(d.drains, p.id)
			}
		}
		state, reason := d.stateOf(p)
		if state != p.state || (reason == "") != (p.reason == "") {
			d.announce(p, state, reason)
			for _, id := range p.engines {
				d.router.SetState(now, id, state)
			}
		}
		p.state, p.reason = state, reason
	}
	d.dispatch(now)
}

func (d *dispatcher) stateOf(p *replica) (state routing.State, reason string) {
	switch reason = p.complaint(); {
	case p.standing == discovery.Terminating:
		return routing.Draining, "its pod is terminating"
	case p.draining:
		return routing.Draining, reason
	case p.standing == discovery.Unready:
		return routing.Down, "its pod is not ready"
	case reason == "":
		return routing.Healthy, ""
	case p.verdict == health.Dead || p.verdict == health.Fine || d.hasStandIn(p):
		return routing.Down, reason
	}
	return routing.Healthy, reason + "; it is kept because no other replica of its model is better"
}

// complaint says what is wrong with p, or is empty.
func (p *replica) complaint() string {
	switch {
	case p.verdict == health.Dead && p.report.Err != nil:
		return p.report.Err.Error()
	case p.verdict == health.Dead:
		return "it has not answered yet"
	case p.verdict == health.Unresponsive:
		return "its probes time out"
	case p.verdict == health.Stuck:
		return "it passes probes but makes no progress"
	case p.verdict == health.Failing:
		return "it fails one request after another"
	case p.report.Listing == fleet.Unlisted:
		return "it lists no model at /v1/models"
	case p.report.Listing == fleet.KeyRefused:
		return "it refuses the pool's api_key"
	}
	return ""
}

func (d *dispatcher) hasStandIn(p *replica) bool {
	return slices.ContainsFunc(d.replicas, func(other *replica) bool {
		return other.listed && !other.draining && other.standing == discovery.Ready && other.complaint() == "" &&
			other.baseModel().ID == p.baseModel().ID &&
			(p.verdict != health.Failing || other.tracker.Faultless()) // if the others fail too, the requests are to blame
	})
}

func (d *dispatcher) announce(p *replica, state routing.State, reason string) {
	logger := d.logger.With("replica", p.id, "url", p.url, "pool", p.poolName(), "state", state)
	if reason == "" {
		logger.Info("replica state")
	} else if p.standing == discovery.Terminating {
		logger.Info("replica state", "reason", reason)
	} else {
		logger.Warn("replica state", "reason", reason)
	}
}

// blame counts a's failure against its replica. A late first token only means a long queue if others had output meanwhile,
// and an error for a request that no other replica could be asked may be that request's fault.
func (d *dispatcher) blame(a *attempt, f *failure) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if errors.Is(f.err, errFirstToken) && a.replica.tracker.LastOutput() > a.sent || f.reason == replicaError && !d.hasRival(a) {
		return
	}
	now := d.now()
	a.replica.tracker.Faulted(now, a.request.prompt.Fingerprint)
	d.review(now)
}

// hasRival reports whether another replica has the model, the precision and the limit to accept a's request.
func (d *dispatcher) hasRival(a *attempt) bool {
	r := a.request
	need := min(a.placement.MaxLen, max(a.placement.PromptTokens, r.body.MaxTokens, r.longerThan+1))
	suits := func(m fleet.Model) bool { return m.ID == a.model && (m.MaxModelLen == 0 || m.MaxModelLen >= need) }
	return slices.ContainsFunc(d.replicas, func(p *replica) bool {
		locked := p.report.Listing == fleet.Locked
		return p != a.replica && p.listed && (r.pin == "" || r.pin == p.precision()) && (locked || slices.ContainsFunc(p.report.Models, suits))
	})
}

// deathDuring reports whether a's replica has died since a was placed. The Death is nil with containment off.
func (d *dispatcher) deathDuring(a *attempt) (death *quarantine.Death, died bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p := a.replica; p.diedAt > 0 && p.diedAt >= a.placed {
		return p.death, true
	}
	return nil, false
}

// neighbours returns the other replicas, once for each death of p.
func (d *dispatcher) neighbours(p *replica) []*replica {
	d.mu.Lock()
	defer d.mu.Unlock()
	if p.probed == p.death {
		return nil
	}
	p.probed = p.death
	return slices.DeleteFunc(slices.Clone(d.replicas), func(other *replica) bool { return other == p })
}

func (d *dispatcher) isDead(p *replica) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return p.verdict == health.Dead
}
