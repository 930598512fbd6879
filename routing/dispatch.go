package routing

import (
	"cmp"
	"slices"
	"time"
)

const (
	lookahead = 4  // how many tickets that cannot start are passed over, per set of eligible replicas
	longQueue = 64 // a longer one is gone through only every passPeriod
	crowded   = 4  // timely tickets per replica that show the fleet to be saturated

	passPeriod = 10 * time.Millisecond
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
	done, q.refused = append(done, q.refused...), nil
	return done
}

func (r *Router) refuseStranded(now time.Duration) {
	q := &r.queue
	for _, t := range slices.Concat(q.timely, q.deferred) {
		if len(r.eligible(now, t)) == 0 {
			q.refuse(t, ErrNoReplica)
		}
	}
	q.recheck = false
}

// pass places what it can: those who are owed a turn, then the timely, then the deferred.
func (r *Router) pass(now time.Duration) []*Ticket {
	q := &r.queue
	for _, p := range r.replicas {
		p.claim = nil
	}
	wait := r.options.patience()
	q.deferOlder(now - wait)
	if len(q.timely) > crowded*len(r.replicas) || len(q.deferred) > 0 && q.deferred[0].class == interactiveClass {
		q.saturatedUntil = now + wait
	}
	placed := r.serveOwed(now)
	q.lanes = q.lanes[:0]
	placed = r.serve(now, &q.timely, placed)
	// While the queue overflows, an opening is better left to the next arrival.
	if now >= q.overflowsUntil || slices.ContainsFunc(r.replicas, (*replica).idle) {
		placed = r.serve(now, &q.deferred, placed)
	}
	return placed
}

func (p *replica) idle() bool { return p.state == Healthy && len(p.tickets) == 0 }

// serveOwed places those who have waited longest, for as long as they are owed a turn.
func (r *Router) serveOwed(now time.Duration) []*Ticket {
	q := &r.queue
	var placed []*Ticket
	for len(q.deferred) > 0 {
		t := slices.MinFunc(q.deferred, func(a, b *Ticket) int { return cmp.Compare(a.request.Arrival, b.request.Arrival) })
		overdue := t.class == interactiveClass && now-t.request.Arrival > longestWait*r.options.TTFT && q.late.value < overloaded
		if t.owed = q.debt >= t.size() || overdue; !t.owed || !r.leaves(now, t) {
			break
		}
		placed = append(placed, t)
	}
	return placed
}

// serve places what it can of one line, in order, and appends that to placed.
func (r *Router) serve(now time.Duration, line *[]*Ticket, placed []*Ticket) []*Ticket {
	for i := 0; i < len(*line); {
		t := (*line)[i]
		if blocked := r.queue.blocked(t); *blocked < lookahead {
			if r.leaves(now, t) {
				placed = append(placed, t)
				continue
			}
			*blocked++
		}
		i++
	}
	return placed
}

// leaves tries to place a queued ticket.
func (r *Router) leaves(now time.Duration, t *Ticket) bool {
	if r.try(now, t) != nil || t.phase == queued {
		return false
	}
	r.queue.remove(t)
	return true
}
