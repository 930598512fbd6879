package dispatch

import (
	"context"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	// A replica takes part in no split for transferPause once so many of its transfers have failed in a row.
	transferStrikes, transferPause = 3, 30 * time.Second
	// outOfTouch is a third of the time for which vLLM holds a computed prompt by default.
	outOfTouch = 10 * time.Second
)

// connector is a replica's part in split requests. The Dispatcher's lock guards it.
type connector struct {
	pairing string // as routing knows it

	version       string
	known, asking bool // of the version

	done, failed int // transfers
	strikes      int
	pausedUntil  time.Duration

	rankMovedAt     []time.Duration // when each data-parallel engine last showed progress
	heardAt, backAt time.Duration   // its last answer to a probe, and the first after a long silence
}

// followConnector tells routing with which replicas p can exchange KV. It follows each report.
func (d *Dispatcher) followConnector(now time.Duration, p *Replica, restarted bool) {
	c := &p.connector
	if p.report.Health == fleet.Alive {
		if now-c.heardAt > outOfTouch {
			c.backAt = now
		}
		c.heardAt = now
	}
	if restarted {
		c.known, c.strikes, c.pausedUntil = false, 0, 0
	}
	if !c.known && !c.asking && p.report.Health == fleet.Alive && p.report.Cache.Connector(p.pool) != "" {
		c.asking = true
		go d.askVersion(p)
	}
	pairing := ""
	if c.known && now >= c.pausedUntil {
		pairing = p.report.Pairing(p.pool, c.version)
	}
	if pairing != c.pairing && p.listed {
		c.pairing = pairing
		d.hasConnectors.Store(true)
		d.replicas.engines.add(now, p)
	}
}

// HasConnectors reports whether any replica has been able to exchange KV. Until then no request need be examined for a split.
func (d *Dispatcher) HasConnectors() bool { return d.hasConnectors.Load() }

func (d *Dispatcher) askVersion(p *Replica) {
	version, err := fleet.Pages(p.link.Load().watcher.Get).Version()
	d.update(func(now time.Duration) {
		c := &p.connector
		c.version, c.known, c.asking = version, err == nil, false
		if err == nil {
			d.followConnector(now, p, false)
		}
	})
}

// Prefill is the lease of the replica that computes a split request's prompt.
type Prefill struct {
	*Lease
	Connector config.Connector
	Bootstrap string // Mooncake's host:port
}

// assignPrefill gives l the lease of its first leg, if routing has split it.
func (d *Dispatcher) assignPrefill(now time.Duration, l *Lease) {
	ticket := l.ticket.Prefill()
	if ticket == nil {
		return
	}
	leg := &Lease{dispatcher: d, need: l.need, ticket: ticket, submitted: now}
	leg.need.Stream = false
	leg.waitingSince.Store(notWaiting)
	d.assign(now, leg)
	p := leg.Replica
	l.prefill = &Prefill{leg, p.report.Cache.Connector(p.pool), fleet.MooncakeBootstrap(p.address, p.pool)}
}

// TakePrefill returns the first leg of a split request, or nil. The caller must close it. Its call ends when ctx does.
func (l *Lease) TakePrefill(ctx context.Context) *Prefill {
	leg := l.prefill
	l.prefill = nil
	if leg != nil {
		leg.unlink = context.AfterFunc(ctx, func() { leg.call.Abort(context.Cause(ctx)) })
		l.call.Once = true
	}
	return leg
}

// dropPrefill ends a first leg that was never taken.
func (l *Lease) dropPrefill(now time.Duration) {
	if leg := l.prefill; leg != nil {
		leg.Replica.removeLease(leg.Lease)
		leg.release(now, timing.Record{Outcome: timing.Cancelled})
		l.prefill = nil
	}
}

// Rank is that of the engine among its replica's.
func (p *Prefill) Rank() int { return max(p.rank, 0) }

// BootstrapPages reads the pages of Mooncake's bootstrap server.
func (p *Prefill) BootstrapPages(ctx context.Context) fleet.Pages {
	return fleet.PagesOf(ctx, fleet.Target{URL: "http://" + p.Bootstrap}, fleet.Options{Dial: p.Replica.dialAny, Timeout: 2 * time.Second})
}

// StayedInTouch reports whether the replica has kept answering probes since the call was sent.
// If not, one side was stopped for so long that the prompt's blocks may have gone to another request.
func (p *Prefill) StayedInTouch() bool {
	d, c := p.dispatcher, &p.Replica.connector
	d.mu.Lock()
	defer d.mu.Unlock()
	now := d.clock.Now()
	return now-p.sent <= outOfTouch || now-c.heardAt <= outOfTouch && c.backAt <= p.sent
}

// ticketMayBeStale reports whether a decoder's engine has stood still with its ticket for nearly as long as the prefiller holds the prompt.
// If it woke later, it might fetch blocks that have gone to another request.
func (l *Lease) ticketMayBeStale(now time.Duration) bool {
	if l.Placement.Split == nil || l.reported > 0 || !l.Replica.report.Load.Progress.Known {
		return false
	}
	movedAt := l.Replica.tracker.LastProgress()
	if ranks := l.Replica.connector.rankMovedAt; l.rank != noRank && l.rank < len(ranks) {
		movedAt = ranks[l.rank]
	}
	return min(l.silence(now), now-movedAt) > 2*outOfTouch
}

// noteRanks compares the counters of a replica's data-parallel engines with those of the report before.
func (c *connector) noteRanks(now time.Duration, before, after []fleet.Load) {
	if len(c.rankMovedAt) != len(after) {
		c.rankMovedAt = make([]time.Duration, len(after))
	}
	for rank := range min(len(before), len(after)) {
		if after[rank].Progress != before[rank].Progress {
			c.rankMovedAt[rank] = now
		}
	}
}

// NoteTransfer counts a transfer for or against the replicas that took part.
func (d *Dispatcher) NoteTransfer(succeeded bool, replicas ...*Replica) {
	d.update(func(now time.Duration) {
		for _, p := range replicas {
			c := &p.connector
			if succeeded {
				c.done, c.strikes = c.done+1, 0
			} else {
				c.failed, c.strikes = c.failed+1, c.strikes+1
			}
			if c.strikes >= transferStrikes && now >= c.pausedUntil {
				c.strikes, c.pausedUntil = 0, now+transferPause
				d.replicas.logger.Warn("KV transfers keep failing, so the replica takes part in no split for a while", "replica", p.ID, "url", p.url, "for", transferPause)
				d.followConnector(now, p, false)
			}
		}
	})
}

// Fetcher returns the id of a healthy replica that could fetch the prefiller's blocks, or nothing.
func (p *Prefill) Fetcher() string {
	d, prefiller := p.dispatcher, p.Replica
	d.mu.Lock()
	defer d.mu.Unlock()
	pairing := prefiller.report.Pairing(prefiller.pool, prefiller.connector.version)
	for _, other := range d.replicas.all {
		if other != prefiller && other.state == routing.Healthy && other.pool.Role != routing.Prefill && other.pool.Mirror == nil &&
			other.report.Pairing(other.pool, other.connector.version) == pairing {
			return other.ID
		}
	}
	return ""
}

// TransferState says how a replica takes part in split requests.
type TransferState struct {
	Role         config.Role
	Connector    config.Connector
	Done, Failed int
	Paused       bool
}

func (p *Replica) transferState(now time.Duration) TransferState {
	return TransferState{p.pool.Role, p.report.Cache.Connector(p.pool), p.connector.done, p.connector.failed, now < p.connector.pausedUntil}
}
