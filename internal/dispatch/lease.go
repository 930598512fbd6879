package dispatch

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/kvevents"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// RankHeader tells vLLM which of a replica's data-parallel engines is to serve a request.
const RankHeader = "X-Data-Parallel-Rank"

const notWaiting = -1

// Lease is a place on one replica. Its methods belong to the goroutine that acquired it.
// Its exported fields do not change, and stay valid after Close.
type Lease struct {
	// Every event touches these, so they lie together. The watchdog reads the atomic ones.
	dispatcher   *Dispatcher
	waitingSince atomic.Int64 // an instant, or notWaiting
	events       atomic.Int64
	pausedSince  int64 // what waitingSince was before Pause
	movable      atomic.Bool
	generates    atomic.Bool

	Replica   *Replica
	Placement routing.Placement
	Model     string // as the replica lists it
	BaseModel string // empty unless Model is an adapter
	Fallback  string // the model of the split that serves in place of the one asked for, or empty

	need   Need
	rank   int    // of the engine, or noRank
	tag    string // for the engine's KV events; empty if they are not followed
	call   http1.Call
	sent   time.Duration
	unlink func() bool // stops the context from aborting the call

	// The Dispatcher's lock guards the rest.
	ticket            *routing.Ticket
	prefill           *Prefill // of a split request, until it is taken
	clusterTicket     uint64
	decided           chan struct{} // closes when a queued lease is placed or refused
	refusal           error
	submitted, placed time.Duration
	index             int // among its replica's leases
	reported          int // events that routing knows of
	released          bool
}

// AppendHeaders adds the header lines that address the replica and its engine.
// The lines with the client's own key are added only if the pool has no key.
func (l *Lease) AppendHeaders(head, clientKey []byte) []byte {
	head = http1.AppendHeader(head, "Host", l.Replica.host)
	if key := l.Replica.link.Load().key; key != "" {
		head = append(append(append(head, "Authorization: Bearer "...), key...), "\r\n"...)
	} else {
		head = append(head, clientKey...)
	}
	if l.rank != noRank {
		head = http1.AppendHeader(head, RankHeader, strconv.Itoa(l.rank))
	}
	if l.tag != "" { // It comes before any session id of the client's, and vLLM reads the first.
		head = http1.AppendHeader(head, kvevents.TagHeader, l.tag)
	}
	return head
}

// Tagged reports whether the engine's KV events are followed, so that the request carries a tag.
func (l *Lease) Tagged() bool { return l.tag != "" }

// Do sends a request, given as the pieces of its wire form, and feeds the reply to r.
// The watchdog ends a call that is silent for too long with ErrFirstToken, ErrStall or ErrLost.
func (l *Lease) Do(request [][]byte, r http1.Receiver) error {
	l.sent = l.dispatcher.clock.Now()
	l.waitingSince.Store(int64(l.sent))
	defer l.waitingSince.Store(notWaiting)
	return l.Replica.conns.Do(&l.call, request, r)
}

// SetMovable says whether the request could go on elsewhere if its call were ended now. At first it could not.
func (l *Lease) SetMovable(movable bool) { l.movable.Store(movable) }

// SetGenerates says whether the next call runs the model. Only such a call may outlast its timeout while the engine works.
func (l *Lease) SetGenerates(generates bool) { l.generates.Store(generates) }

// Pause stops counting silence against the replica, for a write to a client that may be slow. Resume must follow.
func (l *Lease) Pause() { l.pausedSince = l.waitingSince.Swap(notWaiting) }

// Resume counts silence again: from now if the engine has been heard from, and otherwise from when it began.
func (l *Lease) Resume(heard bool) {
	if heard {
		l.pausedSince = int64(l.dispatcher.clock.Now())
	}
	l.waitingSince.Store(l.pausedSince)
}

// Progress takes the number of output events so far, and reports whether these are the first.
// Only then does it take the lock; later counts are collected by the watchdog.
func (l *Lease) Progress(events int) (first bool) {
	if before := l.events.Swap(int64(events)); before > 0 || events == 0 {
		return false
	}
	l.dispatcher.update(func(now time.Duration) {
		l.report(now, events)
		l.Replica.tracker.Delivered(now)
	})
	return true
}

func (l *Lease) report(now time.Duration, events int) {
	l.reported = events
	l.dispatcher.router.Progress(now, l.ticket, events)
	l.dispatcher.cluster.Progress(l.clusterTicket, events)
}

// Release gives the place to others, and tells routing how the call went. Further calls do nothing.
// A call that is still under way is left a moment to end by itself, which saves its connection.
func (l *Lease) Release(record timing.Record) {
	if !l.released { // Once a lease is placed, only its own goroutine writes this.
		l.dispatcher.update(func(now time.Duration) { l.release(now, record) })
	}
}

func (l *Lease) release(now time.Duration, record timing.Record) {
	d := l.dispatcher
	l.released = true
	d.router.Finish(now, l.ticket, record)
	if l.Replica == nil {
		delete(d.waiting, l.ticket)
		return
	}
	d.cluster.Ended(l.clusterTicket, &record)
	if record.Outcome == timing.OK || record.Outcome == timing.Cancelled && record.Events > 0 {
		l.Replica.tracker.Answered(now)
	}
}

// Close ends the lease. If it has not been released, it counts as cancelled, which teaches routing nothing.
func (l *Lease) Close() {
	if l.unlink != nil {
		l.unlink()
	}
	d := l.dispatcher
	d.mu.Lock()
	defer d.mu.Unlock()
	if l.Replica != nil {
		l.Replica.removeLease(l)
	}
	if !l.released {
		now := d.clock.Now()
		l.dropPrefill(now)
		l.release(now, timing.Record{Outcome: timing.Cancelled})
		d.serveQueue(now)
	}
}
