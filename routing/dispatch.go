package routing

import (
	"slices"
	"time"
)

const (
	// lookahead is how many tickets that cannot start are passed over, for each set of eligible replicas.
	// More finds more that can, and takes more CPU.
	lookahead = 4
	// A queue of more than longQueue tickets is gone through only every passPeriod, which saves CPU and adds that delay.
	longQueue  = 64
	passPeriod = 10 * time.Millisecond
	// saturatedQueue is the timely tickets for each replica that show a model to be saturated.
	// Fewer protect running streams sooner, and hold requests through bursts that would have passed.
	saturatedQueue = 4
)

// Queued counts the tickets that Dispatch has yet to return.
func (r *Router) Queued() int { return r.queue.len() + len(r.queue.refused) }

// Dispatch returns the queued tickets that are now placed or refused. Call it after anything that may make room, and
// on a short tick while any are queued.
func (r *Router) Dispatch(now time.Duration) []*Ticket {
	q := &r.queue
	if r.Queued() == 0 {
		return nil
	}
	if q.recheck {
		r.refuseStranded(now)
	}
	var done []*Ticket
	if q.len() <= longQueue || now >= q.nextPass || r.options.ReplicaConcurrency > 0 {
		done, q.nextPass = r.pass(now), now+passPeriod
	}
	done = r.serveHeld(now, done)
	done, q.refused = append(done, q.refused...), nil
	return done
}

// refuseStranded refuses the tickets that a change to the fleet has left with no replica, and files the others under
// the model that now serves their name.
func (r *Router) refuseStranded(now time.Duration) {
	q := &r.queue
	for _, t := range slices.Concat(q.timely, q.deferred, q.held) {
		if len(r.eligible(now, t)) == 0 {
			q.refuse(t, ErrNoReplica)
		} else if m := r.names[t.request.Model].model; m != t.model {
			q.unlist(t)
			t.model = m
			q.insert(t)
		}
	}
	q.recheck = false
}

// pass places what it can: those who are owed a turn, then the timely, then the deferred.
func (r *Router) pass(now time.Duration) []*Ticket {
	q := &r.queue
	for _, p := range r.replicas {
		if !p.nextInLine.isHeld() || now >= q.nextHeldPass { // A held ticket claims its opening again only in its own pass.
			p.nextInLine = nil
		}
	}
	q.deferLate(now)
	var placed []*Ticket
	for _, m := range r.models {
		r.noteSaturation(now, m)
		placed = r.serveOwed(now, m, placed)
	}
	q.lanes = q.lanes[:0]
	placed = r.serve(now, &q.timely, placed)
	placed = r.serve(now, &q.deferred, placed)
	r.countQueuedWarm()
	return placed
}

// noteSaturation decides whether m is saturated, and whether its deferred tickets may start in this pass.
func (r *Router) noteSaturation(now time.Duration, m *baseModel) {
	late := m.deferred > 0 && slices.ContainsFunc(r.queue.deferred, func(t *Ticket) bool {
		return t.model == m && t.class == interactiveClass && t.heldUntil == 0 // A wait for room says nothing of the load.
	})
	if late || m.timely > saturatedQueue*m.replicas {
		m.saturatedUntil = now + r.options.timelyFor()
	}
	// While the queue overflows, an opening is better left to the next arrival.
	m.skipsDeferred = now < m.overflowsUntil && !slices.ContainsFunc(r.replicas, func(p *replica) bool {
		return p.pool.model == m && p.state == Healthy && len(p.tickets) == 0
	})
}

// serveOwed places m's tickets that have waited longest, for as long as they are owed a turn, and appends them to placed.
func (r *Router) serveOwed(now time.Duration, m *baseModel, placed []*Ticket) []*Ticket {
	for m.deferred > 0 {
		t := r.queue.oldestDeferred(m)
		overdue := t.class == interactiveClass && now-t.request.Arrival > longestWait*t.ttft && !m.overloaded()
		t.owed = m.debt >= t.size() || overdue
		if !t.owed || !r.leaves(now, t) {
			break
		}
		placed = append(placed, t)
	}
	return placed
}

func (q *queue) oldestDeferred(m *baseModel) (oldest *Ticket) {
	for _, t := range q.deferred {
		if t.model == m && (oldest == nil || t.request.Arrival < oldest.request.Arrival) {
			oldest = t
		}
	}
	return oldest
}

// serve places what it can of one line, in order, and appends that to placed.
func (r *Router) serve(now time.Duration, line *[]*Ticket, placed []*Ticket) []*Ticket {
	for i := 0; i < len(*line); {
		t := (*line)[i]
		if blocked := r.queue.blocked(t); *blocked < lookahead && (!t.deferred || !t.model.skipsDeferred) {
			if r.staysForHome(now, t) {
				t.home.keepFor(t)
			} else if r.leaves(now, t) {
				placed = append(placed, t)
			}
			if t.phase != queued || t.held {
				continue
			}
			*blocked++
		}
		i++
	}
	return placed
}

// staysForHome reports whether t has just been tried, and nothing has ended since on the replica that it waits for.
// Without this, a pass would take time in proportion to the square of the fleet's size.
func (r *Router) staysForHome(now time.Duration, t *Ticket) bool {
	return t.home != nil && t.home.easedAt < t.triedAt && now < t.triedAt+r.options.countPeriod()
}

// leaves tries to place a queued ticket. One that finds no room in a cache moves to the held line, and stays there.
func (r *Router) leaves(now time.Duration, t *Ticket) bool {
	t.triedAt = now
	held, _ := r.try(now, t) // one that has no replica is refused by refuseStranded
	if t.phase != queued {
		r.queue.remove(t)
		return true
	}
	if held && !t.held {
		r.queue.unlist(t)
		t.held, t.owed, t.home = true, false, nil
		r.queue.insert(t)
	}
	return false
}
