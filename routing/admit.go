package routing

import (
	"math"
	"slices"
	"time"
)

// Once the conversations that keep coming back outgrow the caches, each evicts another before its next turn, and all
// are computed anew. So a turn that would evict them waits for room, in the queue's held line.

const (
	// A turn that finds warmShare of its prompt, or of its last one, needs no room. More makes turns wait that have
	// lost only their tail, and less lets in those that have lost most.
	warmShare = 0.5
	// A request that adds at most shortShare of the smallest cache, or leastShort tokens, needs no room. More lets
	// longer requests go at once, and evict conversations.
	shortShare = 0.025
	leastShort = 512
	// A tenant goes in without room while it is shareMargin such prompts below an equal share of the seats.
	// With less, half of all turns would go in when each conversation has a tenant of its own.
	shareMargin = 2
	// heldLookahead is how many held tickets that seem to fit are tried in vain in one pass. More finds more that can
	// start, and takes more CPU.
	heldLookahead = 32
)

// admission is a ticket's wait for room.
type admission struct {
	held      bool          // it is in the held line
	heldUntil time.Duration // 0 if it has never lacked room
	heldFor   time.Duration // from its arrival to the last try that found no room
	needs     float64       // the least room that would have admitted it, in tokens
	triedAt   time.Duration
}

// HeldUntil is the instant until which the ticket may wait for room in a cache, or 0 if it has never lacked any.
// A limit on the time in the queue should count from there.
func (t *Ticket) HeldUntil() time.Duration { return t.heldUntil }

// added is the tokens that t would add to the cache of the offer's replica.
func (o *offer) added(t *Ticket) float64 { return t.prompt - o.match.tokens }

// needsNoRoom reports whether t adds little to the offer's replica, or has a seat there.
// It is also true of a replica that has no cache, or one of unknown size.
func (o *offer) needsNoRoom(t *Ticket) bool {
	p := o.replica
	seated := p == t.before.replica && (t.before.hasSeat || o.match.tokens >= warmShare*t.before.tokens)
	return seated || o.added(t) <= t.model.shortTokens || o.match.tokens >= warmShare*t.prompt || p.NoPrefixCache || p.KVTokens == 0
}

// needsNoRoomSomewhere also looks at the replicas that take no request just now. A turn that is cached on one waits only for that.
func (r *Router) needsNoRoomSomewhere(now time.Duration, t *Ticket) bool {
	offers := r.eligible(now, t)
	r.matchPrefixes(t, offers)
	return slices.ContainsFunc(offers, func(o offer) bool { return o.needsNoRoom(t) })
}

// admitting returns the offers whose replicas have a place for t's conversation. If there are none, t is to be held.
func (r *Router) admitting(now time.Duration, t *Ticket, offers []offer) []offer {
	if r.score != nil || r.options.NoAdmission || t.prompt <= t.model.shortTokens {
		return offers
	}
	t.needs = math.Inf(1)
	admitting := keep(offers, func(o *offer) bool {
		p := o.replica
		if o.needsNoRoom(t) {
			t.needs = math.Inf(-1)
			return true
		}
		needs := min(o.added(t), p.seatCapacity()/2) // or one that is nearly as large as a cache would always wait
		t.needs = min(t.needs, needs)
		return r.room(now, p) >= needs && !p.seatKeptFrom(t)
	})
	if len(admitting) > 0 {
		return admitting
	}
	if r.goesWithoutRoom(now, t) {
		t.needs = math.Inf(-1)
		return offers
	}
	t.heldUntil, t.heldFor = t.request.Arrival+r.options.MaxWait, now-t.request.Arrival
	for i := range offers {
		offers[i].replica.keepSeatFor(t)
	}
	return nil
}

func (r *Router) goesWithoutRoom(now time.Duration, t *Ticket) bool {
	return t.class == retryClass || t.request.Copy || r.options.NoQueue || r.waitedOut(now, t) || t.belowShareOfSeats()
}

func (r *Router) waitedOut(now time.Duration, t *Ticket) bool {
	return now-t.request.Arrival >= r.options.MaxWait
}

// belowShareOfSeats reports whether others hold the seats, and t's tenant has clearly less than an equal share.
// Batch conversations have no share.
func (t *Ticket) belowShareOfSeats() bool {
	if t.class != interactiveClass {
		return false
	}
	seated := t.model.conversations.seated
	all, tenants := 0.0, 1.0
	for a, tokens := range seated {
		all += tokens
		if a.class == interactiveClass && a != t.account {
			tenants++
		}
	}
	return seated[t.account]+shareMargin*t.prompt <= all/tenants
}

// keepSeatFor keeps the replica's next room from the tickets that t outranks.
func (p *replica) keepSeatFor(t *Ticket) {
	if !p.nextSeat.isHeld() || t.seatedBefore(p.nextSeat) {
		p.nextSeat = t
	}
}

func (p *replica) seatKeptFrom(t *Ticket) bool {
	return p.nextSeat.isHeld() && p.nextSeat.seatedBefore(t)
}

func (t *Ticket) isHeld() bool { return t != nil && t.phase == queued && t.held }

// seatedBefore reports whether u must not take room that t waits for. A tenant's smaller conversations may overtake
// its larger ones, since more of them fit.
func (t *Ticket) seatedBefore(u *Ticket) bool {
	return t.class < u.class || t.class == u.class && t.tenant != u.tenant && t.turn < u.turn
}

// serveHeld places the held tickets that now have room, and appends them to placed.
// One that has waited for MaxWait goes in without room, or else joins the deferred as a request that is overdue.
func (r *Router) serveHeld(now time.Duration, placed []*Ticket) []*Ticket {
	q := &r.queue
	if len(q.held) == 0 || now < q.nextHeldPass {
		return placed
	}
	q.nextHeldPass = now + r.options.countPeriod()
	mostRoom := map[*baseModel]float64{}
	for _, p := range r.replicas {
		if p.state == Healthy {
			mostRoom[p.pool.model] = max(mostRoom[p.pool.model], r.room(now, p))
		}
	}
	failed := 0
	for _, t := range slices.Clone(q.held) {
		// Another request may have brought its prefix in, so each is also tried once in a while.
		if mayFit := t.needs <= mostRoom[t.model] && failed < heldLookahead; !mayFit && now < t.triedAt+r.options.TTFT && !r.waitedOut(now, t) {
			continue
		}
		if r.leaves(now, t) {
			placed = append(placed, t)
			continue
		}
		failed++
		if r.waitedOut(now, t) {
			q.unlist(t)
			t.held, t.deferred = false, true
			q.insert(t)
		}
	}
	return placed
}
