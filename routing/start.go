package routing

import "time"

// These numbers decide when a request waits in the router's queue, where it can still be moved or overtaken, and not
// in an engine's.
const (
	// backlogShare of the TTFT objective is the most prefill that a request is sent behind. More shortens the tail of
	// a burst. Less protects running streams, so strainedBacklogShare applies once strainedMisses of them miss.
	// It also applies under overload, when a request has used most of its objective in the queue.
	backlogShare         = 0.5
	strainedBacklogShare = 0.2
	strainedMisses       = 0.05
	// stepTokens of pending prefill never count as a backlog, since less may leave an engine's step part empty.
	stepTokens = 8192

	// An overloaded fleet's streams are kept at overloadedTPOT of their objective, counting a new prefill for at most
	// overloadedPrefill of the time. A wider margin has fewer streams miss, and answers fewer requests.
	overloadedTPOT    = 0.9
	overloadedPrefill = 0.1
	// hopelessStep is the share of the TPOT objective from which an empty step is so slow that less load would not help.
	hopelessStep = 0.75
)

func (o *offer) open() bool { return !o.busy }

// cannotStart reports whether t is better off in the queue than on the offer's replica.
func (r *Router) cannotStart(now time.Duration, t *Ticket, o *offer) bool {
	p := o.replica
	if len(p.tickets) == 0 {
		return false
	}
	if t.overShare() && p.prefilling > 0 && p.remaining(now) > 0 {
		return true
	}
	backlogged := p.pending.tokens > stepTokens && p.remaining(now) > t.backlogLimit(now, p)
	return backlogged || o.Memory > 0 || p.atEngineLimit() || p.keptFrom(t) || t.yieldsToStreams(now) && r.atTPOTLimit(t, o)
}

// backlogLimit is the most seconds of prefill that t is sent behind.
func (t *Ticket) backlogLimit(now time.Duration, p *replica) float64 {
	queuesLong := t.model.overloaded() && t.model.saturated(now)
	streamsMiss := t.model.tpotMisses.value > strainedMisses && p.Role != Prefill
	if queuesLong || streamsMiss {
		return strainedBacklogShare * seconds(t.ttft)
	}
	return backlogShare * seconds(t.ttft)
}

// yieldsToStreams reports whether t has to wait rather than slow running streams past their objective.
func (t *Ticket) yieldsToStreams(now time.Duration) bool {
	return t.overShare() || t.model.saturated(now) && !t.underShare()
}

// atTPOTLimit reports whether the replica's streams are at their TPOT objective, and less load would help them.
func (r *Router) atTPOTLimit(t *Ticket, o *offer) bool {
	p := o.replica
	if t.isLeg && p.running.sequences == 0 {
		return false
	}
	limit, slowdown, prefill := seconds(t.tpot), p.streamSlowdown(), p.prefillShare()
	if t.model.overloaded() {
		limit, prefill = limit*overloadedTPOT, prefill+min(o.compute/p.horizon, overloadedPrefill)
	}
	return slowdown*p.curve[perStep] < hopelessStep*limit && slowdown*p.curve.step(p.batch()) > limit*(1-slowdown*prefill)
}

// chooseOpen moves the offer that t takes to the front: the first open one among the cheapest.
// If they are all busy, t waits for the first.
func chooseOpen(t *Ticket, ranked []*offer) bool {
	best := ranked[0]
	for i, o := range ranked {
		if o.open() && o.Cost <= best.Cost {
			ranked[0], ranked[i] = o, best
			return true
		}
	}
	best.replica.keepFor(t)
	return false
}

// waitFor notes the offer that t waits for. If its conversation is cached there, it can start nowhere else, so it gets a
// lane of that replica's and does not keep the turns of other replicas from being tried.
func (t *Ticket) waitFor(o *offer) {
	t.home = nil
	if o.match.tokens >= warmShare*t.prompt && o.match.tokens-o.match.popular > t.model.shortTokens {
		t.home = o.replica
	}
}

// keepFor keeps the replica's next opening from the tickets that t outranks.
func (p *replica) keepFor(t *Ticket) {
	if p.nextInLine == nil || p.nextInLine.phase != queued || t.outranks(p.nextInLine) {
		p.nextInLine = t
	}
}

// keptFrom reports whether the replica's next opening is kept for a ticket that outranks t.
func (p *replica) keptFrom(t *Ticket) bool {
	return p.nextInLine != nil && p.nextInLine != t && p.nextInLine.phase == queued && p.nextInLine.outranks(t)
}
