package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/routing"
)

// observe takes a report from p's watcher.
func (s *replicaSet) observe(now time.Duration, p *Replica, report fleet.Report) {
	before := p.report
	p.takeReport(now, report)
	if p.listed {
		s.engines.observe(now, p, before)
	}
	if p.tracker.Verdict(now) != p.verdict || report.ModelsChanged || report.Paused != before.Paused {
		s.review(now)
	}
}

// takeReport keeps the report, with earlier values for what it lacks, and adds it to the evidence of p's health.
func (p *Replica) takeReport(now time.Duration, report fleet.Report) {
	before := p.report
	if report.ProbeOnly {
		report.Load = before.Load
	}
	if report.Listing == fleet.Unlisted { // The new watcher after a change of the key may not have read the models yet.
		report.Listing, report.Models = before.Listing, before.Models
	}
	report.Cache = cmp.Or(report.Cache, before.Cache)
	p.report = report

	if report.Health == fleet.TimedOut {
		p.tracker.ProbeTimedOut()
	} else {
		p.tracker.Probed(report.Health == fleet.Alive)
	}
	if report.Restarted {
		p.tracker.Restarted()
		p.restartedAt = now
	}
	if load := report.Load; !report.ProbeOnly && load.Progress.Known && before.Load.Progress.Known {
		if load.Generated != before.Load.Generated {
			p.generatedAfter = p.scrapedAt
		}
		if load.Progress != before.Load.Progress {
			p.tracker.Progressed(now)
		} else if load.Running.Value > 0 {
			p.tracker.Frozen(now)
		}
	}
	if !report.ProbeOnly {
		p.scrapedAt = now
	}
}

// review brings every replica's state in line with the evidence.
func (s *replicaSet) review(now time.Duration) {
	for _, p := range s.all {
		verdict := p.tracker.Verdict(now)
		if p.verdict.Running() && !verdict.Running() {
			s.noteDeath(now, p, verdict != health.Dead)
		}
		p.verdict = verdict
	}
	for _, p := range s.all {
		if !p.listed {
			continue
		}
		if pool := p.poolName(); pool != p.joined {
			p.joined = pool
			s.drains.applyToNewMember(p)
		}
		state, reason := s.stateOf(p)
		if state != p.state || (reason == "") != (p.reason == "") {
			s.logState(p, state, reason)
			s.engines.setState(now, p, state)
		}
		switch was, is := p.state == routing.Healthy, state == routing.Healthy; {
		case is && !was:
			p.healthyFrom = now
		case was && !is:
			p.healthyTill = now
		}
		p.state, p.reason = state, reason
	}
	s.catalog.Store(s.cataloguer.build(s.all))
	s.waits.wake(s.catalog.Load())
}

// noteDeath tells the quarantine, unless the death was planned: no request is to blame for the end of a terminating or drained replica.
func (s *replicaSet) noteDeath(now time.Duration, p *Replica, hung bool) {
	p.death, p.diedAt = nil, now
	if p.standing != discovery.Terminating && !p.draining {
		p.death = s.quarantine.Died(now, p.ID, hung)
	}
}

func (s *replicaSet) stateOf(p *Replica) (state routing.State, reason string) {
	switch reason = p.problem(); {
	case p.standing == discovery.Terminating:
		return routing.Draining, "its pod is terminating"
	case p.draining:
		return routing.Draining, reason
	case p.standing == discovery.Unready:
		return routing.Down, "its pod is not ready"
	case reason == "":
		return routing.Healthy, ""
	case p.verdict == health.Dead || p.verdict == health.Fine || p.report.Paused || s.hasSubstitute(p):
		return routing.Down, reason
	}
	return routing.Healthy, reason + "; it is kept because no other replica of its model is better"
}

// problem says what is wrong with p, or is empty.
func (p *Replica) problem() string {
	switch {
	case p.verdict == health.Dead && p.report.Err != nil:
		return p.report.Err.Error()
	case p.verdict == health.Dead:
		return "it has not answered yet"
	case p.verdict == health.Unresponsive:
		return "its probes time out"
	case p.report.Paused:
		return "its engine is asleep or paused"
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

// hasSubstitute reports whether a sound replica serves p's model.
// For a p that fails requests, the substitute must fail none: if it fails them too, the requests are to blame.
func (s *replicaSet) hasSubstitute(p *Replica) bool {
	return slices.ContainsFunc(s.all, func(other *Replica) bool {
		sound := other.listed && !other.draining && other.standing == discovery.Ready && other.problem() == ""
		return sound && other.pool.Mirror == nil && other.baseModel().ID == p.baseModel().ID && (p.verdict != health.Failing || other.tracker.Faultless())
	})
}

func (s *replicaSet) logState(p *Replica, state routing.State, reason string) {
	logger := s.logger.With("replica", p.ID, "url", p.url, "pool", p.poolName(), "state", state)
	switch {
	case reason == "":
		logger.Info("replica state")
	case p.standing == discovery.Terminating:
		logger.Info("replica state", "reason", reason)
	default:
		logger.Warn("replica state", "reason", reason)
	}
}
