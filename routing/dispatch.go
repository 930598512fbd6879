package routing

import (
	"cmp"
	"slices"
	"time"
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
	for _, p := range r.replicas {
		p.claim = nil
	}
	r.deferLate(now)
	placed := r.payDebt(now)
	q.lanes = q.lanes[:0]
	placed = r.serve(now, &q.timely, placed)
	if now >= q.shedding || r.underused() {
		placed = r.serve(now, &q.deferred, placed)
	}
	placed, q.refused = append(placed, q.refused...), nil
	return placed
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

func (r *Router) deferLate(now time.Duration) {
	q, limit := &r.queue, now-duration(patience*seconds(r.options.TTFT))
	q.timely = slices.DeleteFunc(q.timely, func(t *Ticket) bool {
		if t.deferred = t.class != retryClass && t.request.Arrival < limit; t.deferred {
			q.insert(t)
		}
		return t.deferred
	})
}

// payDebt places the ticket that has waited longest, once the deferred are owed its size.
func (r *Router) payDebt(now time.Duration) []*Ticket {
	q := &r.queue
	if q.debt <= 0 || len(q.deferred) == 0 {
		return nil
	}
	t := slices.MinFunc(q.deferred, func(a, b *Ticket) int { return cmp.Compare(a.request.Arrival, b.request.Arrival) })
	if t.owed = q.debt >= t.size(); t.owed && r.leaves(now, t) {
		return []*Ticket{t}
	}
	return nil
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

// underused reports whether a replica stands idle. While the queue overflows, other openings are left to new requests.
func (r *Router) underused() bool {
	return slices.ContainsFunc(r.replicas, func(p *replica) bool { return p.state == Healthy && len(p.tickets) == 0 })
}
