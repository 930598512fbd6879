package routing

import (
	"math"
	"slices"
	"time"
)

// Once the conversations that keep coming back outgrow the caches, each evicts another before its next turn, and all
// are computed anew. So a turn that would evict them waits for room, in the queue's held line.

const (
	// seatedShare of a cache may hold conversations. The rest is for their growth, and for requests that stand alone.
	seatedShare = 0.85
	// warmShare of a prompt must be cached for its turn to go at once.
	warmShare = 0.5
	// shortShare of the smallest cache is the most that a short request adds. More lets more evict conversations.
	shortShare = 0.025
	// leastShort tokens are short beside any cache.
	leastShort = 512
	// countPeriod is the share of the TTFT objective for which a working set, or a held ticket's verdict, is reused.
	// A shorter one admits sooner, and takes more CPU.
	countPeriod = 0.04
)

// seats is the part of a replica's cache that conversations are expected to come back for.
type seats struct {
	workingSet float64 // tokens
	countedAt  time.Duration
	counted    bool
	nextSeat   *Ticket // the first of the held tickets that wait for room here
}

// workingSetOf counts what p holds for running requests, and for those that ended within the seat time.
// Each token weighs as much as the chance that another turn will use it.
func (r *Router) workingSetOf(now time.Duration, p *replica) float64 {
	if p.counted && now-p.countedAt < r.options.countPeriod() {
		return p.workingSet
	}
	known := p.pool.model.conversations
	first, later := known.returnShare(false), known.returnShare(true)
	weigh := func(followUp bool, tokens float64) float64 {
		if followUp {
			return later * tokens
		}
		return first * tokens
	}
	var running, expected float64
	for _, t := range p.tickets {
		running, expected = running+t.prompt, expected+weigh(t.followUp, t.prompt)
	}
	tokens := p.resident() * expected / max(running, 1)
	tree, _ := p.largestCache()
	seat := known.seatTime(&r.options)
	for n, since := tree.idle.prev, now-seat; n != &tree.idle && n.usedAt >= since; n = n.prev {
		tokens += weigh(n.followUp, n.tokens+n.answer)
	}
	p.workingSet, p.countedAt, p.counted = tokens*p.cache.hits.trust(), now, true
	return p.workingSet
}

func (o *Options) countPeriod() time.Duration { return time.Duration(countPeriod * float64(o.TTFT)) }

// room is the tokens that p can take in without evicting its conversations.
func (r *Router) room(now time.Duration, p *replica) float64 {
	_, size := p.largestCache()
	return seatedShare*size - r.workingSetOf(now, p)
}

// added is the tokens that t would add to the cache of the offer's replica.
func (o *offer) added(t *Ticket) float64 { return t.prompt - o.match.tokens }

// needsNoSeat reports whether t is short, or mostly cached on the offer's replica, or has a seat there.
func (o *offer) needsNoSeat(t *Ticket) bool {
	if o.replica == t.before.replica && (t.before.hasSeat || o.match.tokens >= warmShare*t.before.tokens) {
		return true
	}
	return o.added(t) <= t.model.shortTokens || o.match.tokens >= warmShare*t.prompt || o.replica.NoPrefixCache
}

// admitting returns the offers whose replicas have a place for t's conversation. If there are none, t is to be held.
func (r *Router) admitting(now time.Duration, t *Ticket, offers []offer) []offer {
	if r.options.NoAdmission || t.prompt <= t.model.shortTokens {
		return offers
	}
	t.needs = math.Inf(1)
	admitting := keep(offers, func(o *offer) bool {
		p := o.replica
		if o.needsNoSeat(t) {
			t.needs = math.Inf(-1)
			return true
		}
		_, size := p.largestCache()
		needs := min(o.added(t), seatedShare*size/2) // or one that is nearly as large as a cache would always wait
		t.needs = min(t.needs, needs)
		return r.room(now, p) >= needs && !p.seatKeptFrom(t)
	})
	if len(admitting) > 0 {
		return admitting
	}
	t.heldUntil = t.request.Arrival + r.options.MaxWait
	if r.mayNotWait(now, t) {
		t.needs = math.Inf(-1)
		return offers
	}
	for i := range offers {
		offers[i].replica.keepSeatFor(t)
	}
	return nil
}

// mayNotWait reports whether t goes in although there is no room.
func (r *Router) mayNotWait(now time.Duration, t *Ticket) bool {
	return t.class == retryClass || r.options.NoQueue || r.waitedOut(now, t) || r.belowShareOfSeats(t)
}

func (r *Router) waitedOut(now time.Duration, t *Ticket) bool {
	return now-t.request.Arrival >= r.options.MaxWait
}

// belowShareOfSeats reports whether others hold the seats, and t's tenant would have less than an equal share with t.
// Batch conversations have no share.
func (r *Router) belowShareOfSeats(t *Ticket) bool {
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
	return seated[t.account]+t.prompt <= all/tenants
}

// HeldUntil is the instant until which the ticket may wait for room in a cache, or 0 if it has never lacked any.
// A limit on the time in the queue should count from there.
func (t *Ticket) HeldUntil() time.Duration { return t.heldUntil }

// keepSeatFor keeps the replica's next room from the tickets that t outranks.
func (p *replica) keepSeatFor(t *Ticket) {
	if !p.nextSeat.waitsForSeat() || t.seatedBefore(p.nextSeat) {
		p.nextSeat = t
	}
}

func (p *replica) seatKeptFrom(t *Ticket) bool {
	return p.nextSeat.waitsForSeat() && p.nextSeat.seatedBefore(t)
}

func (t *Ticket) waitsForSeat() bool { return t != nil && t.phase == queued && t.held }

// seatedBefore reports whether u must not take room that t waits for. A tenant's smaller conversations may overtake
// its larger ones, since more of them fit.
func (t *Ticket) seatedBefore(u *Ticket) bool {
	return t.class < u.class || t.class == u.class && t.tenant != u.tenant && t.turn < u.turn
}

// serveHeld places the held tickets that now have room or have waited long enough, and appends them to placed.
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
	for _, t := range slices.Clone(q.held) {
		// Another request may have brought its prefix in, so each is also tried once in a while.
		if t.needs > mostRoom[t.model] && now < t.triedAt+r.options.TTFT && !r.waitedOut(now, t) {
			continue
		}
		t.triedAt, t.owed = now, t.class == interactiveClass && r.waitedOut(now, t)
		if r.leaves(now, t) {
			placed = append(placed, t)
		}
	}
	return placed
}
