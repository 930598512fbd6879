package routing

import "time"

const (
	backlogShare = 0.2  // of the TTFT objective: with more prefill ahead, a request waits in the router
	stepTokens   = 8192 // less pending prefill than this may not even fill an engine's step
)

// cannotStart reports whether t would only wait on the offer's replica, where it could no longer be moved or overtaken.
func (r *Router) cannotStart(now time.Duration, t *Ticket, o *offer) bool {
	p := o.replica
	if len(p.tickets) == 0 {
		return false
	}
	backlogged := p.pending.tokens > stepTokens && p.remaining(now) > backlogShare*seconds(r.options.TTFT)
	return backlogged || o.Memory > 0 || p.claimedBefore(t)
}

// admit reports whether t goes to the best offer now. If not, it waits for that replica.
func (r *Router) admit(t *Ticket, ranked []*offer) bool {
	best := ranked[0]
	if best.busy && !t.owed {
		best.replica.await(t)
		return false
	}
	return true
}

// await keeps the replica's next opening from those whom t outranks.
func (p *replica) await(t *Ticket) {
	if p.claim == nil || p.claim.phase != queued || t.outranks(p.claim) {
		p.claim = t
	}
}

func (p *replica) claimedBefore(t *Ticket) bool {
	if p.claim != nil && p.claim.phase != queued {
		p.claim = nil
	}
	return p.claim != nil && p.claim.outranks(t)
}
