package routing

import "time"

const (
	backlogShare    = 0.5  // of the TTFT objective: with more prefill ahead, a request waits in the router
	strainedBacklog = 0.2  // the same, while streams miss their objective
	strained        = 0.05 // the share of answers that show this
	stepTokens      = 8192 // less pending prefill than this may not even fill an engine's step
	holdShare       = 0.1  // of the TTFT objective: what a busy replica must save to be worth waiting for
	impatience      = 0.3  // and what it must save besides, per second waited
	paceShare       = 0.9  // of the TPOT objective: where an overloaded fleet's streams are kept
)

func (o *offer) open() bool { return !o.busy }

// cannotStart reports whether t is better off in the queue, where it can still be moved or overtaken, than on the replica.
func (r *Router) cannotStart(now time.Duration, t *Ticket, o *offer) bool {
	p := o.replica
	if len(p.tickets) == 0 {
		return false
	}
	backlogged := p.pending.tokens > stepTokens && p.remaining(now)*p.haste() > r.backlogLimit()
	if t.greedy() && p.prefilling > 0 && p.remaining(now) > 0 {
		return true
	}
	return backlogged || o.Memory > 0 || p.seated() || p.claimedBefore(t) || r.mustSpare(now, t) && r.outpaced(o)
}

// backlogLimit is high while streams keep their pace, since holding requests through a short burst only lengthens its tail.
func (r *Router) backlogLimit() float64 {
	if r.outrun.value > strained {
		return strainedBacklog * seconds(r.options.TTFT)
	}
	return backlogShare * seconds(r.options.TTFT)
}

// mustSpare reports whether t has to wait rather than slow running streams past their objective.
func (r *Router) mustSpare(now time.Duration, t *Ticket) bool {
	return t.greedy() || r.queue.saturated(now) && !t.modest()
}

// haste corrects a prediction that no fit stands behind yet by how fast the streams are seen to go.
func (p *replica) haste() float64 {
	if p.pool.trusted {
		return 1
	}
	return min(p.drag(), 1)
}

// outpaced reports whether the replica's streams are at their TPOT objective, and less load would help them.
func (r *Router) outpaced(o *offer) bool {
	p := o.replica
	limit, drag, duty := seconds(r.options.TPOT), p.drag(), p.duty()
	if r.queue.late.value >= overloaded { // requests are being turned away anyway, so keep a margin
		limit, duty = limit*paceShare, duty+min(o.Prefill/p.horizon, 0.1)
	}
	return drag*p.curve[perStep] < 0.75*limit && drag*p.curve.step(p.batch()) > limit*(1-drag*duty)
}

// admit moves the offer that t takes to the front. If there is none, t waits for the best replica.
func (r *Router) admit(now time.Duration, t *Ticket, ranked []*offer) bool {
	best := ranked[0]
	affordable := best.Cost + holdShare*seconds(r.options.TTFT) + impatience*seconds(now-t.request.Arrival)
	for i, o := range ranked {
		if o.open() && o.Cost <= affordable {
			copy(ranked[1:], ranked[:i])
			ranked[0] = o
			return true
		}
	}
	best.replica.await(t)
	return false
}

// await keeps the replica's next opening from those whom t outranks.
func (p *replica) await(t *Ticket) {
	if p.claim == nil || p.claim.phase != queued || t.outranks(p.claim) {
		p.claim = t
	}
}

func (p *replica) claimedBefore(t *Ticket) bool {
	return p.claim != nil && p.claim != t && p.claim.phase == queued && p.claim.outranks(t)
}
