package routing

import "time"

// A conversation has a seat on a replica while a turn runs there, and between turns while it is cached and expected back.

const (
	// seatedShare of a cache may hold the working set. The rest is for its growth, and for requests that stand alone.
	// More seats more conversations, and evicts more of them just before they return.
	seatedShare = 0.88

	// A kind of turn takes no room while less than rareReturn of them have a follow-up, and all of its room from
	// usualReturn on. Lower values guard caches that are seldom used again, and make more requests wait.
	rareReturn, usualReturn = 0.25, 0.6

	// countPeriod is the share of the TTFT objective for which a working set, or a held ticket's verdict, is reused.
	// A shorter one admits sooner, and takes more CPU.
	countPeriod = 0.04
)

// seats is the part of a replica's cache that conversations are expected to come back for.
type seats struct {
	workingSet float64 // tokens
	countedAt  time.Duration
	counted    bool
	queuedWarm float64 // tokens that deferred turns have cached here, as of the last pass
	nextSeat   *Ticket // the first of the held tickets that wait for room here
}

func (o *Options) countPeriod() time.Duration { return time.Duration(countPeriod * float64(o.TTFT)) }

// seatWeight is how much of its room a first turn or a follow-up takes, from 0 to 1.
func (c *conversations) seatWeight(followUp bool) float64 {
	return min(max((c.returnShare(followUp)-rareReturn)/(usualReturn-rareReturn), 0), 1)
}

// workingSetOf counts what p holds for running requests, for queued ones, and for those that ended within the seat time.
// The longer a conversation has been silent, the less it counts.
func (r *Router) workingSetOf(now time.Duration, p *replica) float64 {
	if p.counted && now-p.countedAt < r.options.countPeriod() {
		return p.workingSet
	}
	known := p.pool.model.conversations
	first, later := known.seatWeight(false), known.seatWeight(true)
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
	if p.pool.model.deferred > 0 {
		tokens += p.queuedWarm
	}
	tree, _ := p.largestCache()
	p.events.dropLost(tree)
	seatTime := known.seatTime(&r.options)
	for n := tree.idle.prev; n != &tree.idle && now-n.usedAt < seatTime; n = n.prev {
		tokens += weigh(n.followUp, n.tokens+n.answer) * (1 - float64(now-n.usedAt)/float64(seatTime))
	}
	p.workingSet, p.countedAt, p.counted = tokens*p.cache.hits.trust(), now, true
	return p.workingSet
}

// countQueuedWarm notes what deferred turns have cached, since the caches must keep that however long they wait.
func (r *Router) countQueuedWarm() {
	for _, p := range r.replicas {
		p.queuedWarm = 0
	}
	for _, t := range r.queue.deferred {
		if t.home != nil && t.followUp {
			t.home.queuedWarm += t.prompt
		}
	}
}

// seatCapacity is the tokens of working set that p can keep.
func (p *replica) seatCapacity() float64 {
	_, size := p.largestCache()
	return seatedShare * size
}

// room is the tokens that p can take in without evicting its conversations.
func (r *Router) room(now time.Duration, p *replica) float64 {
	return p.seatCapacity() - r.workingSetOf(now, p)
}

// countSeated returns how many conversations have a seat on each replica. Short ones are left out.
func (r *Router) countSeated(now time.Duration) map[*replica]int {
	seated := map[*replica]int{}
	count := func(p *replica, prompt float64, followUp bool) {
		if m := p.pool.model; prompt > m.shortTokens && (followUp || m.conversations.seatWeight(false) > 0) {
			seated[p]++
		}
	}
	for _, p := range r.replicas {
		for _, t := range p.tickets {
			count(p, t.prompt, t.followUp)
		}
	}
	for _, m := range r.models {
		c := m.conversations
		c.lapse(now - c.seatTime(&r.options))
		for v := c.firstSeat; v != &c.idle; v = v.next {
			if tree, _ := v.replica.largestCache(); v.seated && tree.keepsSince(v.idleAt) {
				count(v.replica, v.prompt, v.followUp)
			}
		}
	}
	return seated
}

// keepsSince reports whether the tree still has what was released at an instant.
func (s *prefixTree) keepsSince(at time.Duration) bool {
	return s.idle.next != &s.idle && s.idle.next.usedAt <= at
}
