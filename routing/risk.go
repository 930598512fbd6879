package routing

import (
	"math"
	"time"
)

const (
	// sampledStreams is how many of a replica's streams stand for all. More is more exact, and takes more CPU.
	sampledStreams = 24
	// prefillPersists is how much of a replica's recent prefill load is expected to go on, up to mostPrefill of its
	// time. More keeps new streams away from a replica that has just prefilled, even if that was chance.
	prefillPersists = 0.8
	mostPrefill     = 0.95
	// leastGain is the share of the TPOT objective that each token is taken to make up, even on an overloaded replica.
	// Less gives up on late streams sooner.
	leastGain = 0.1
	// stallSpread is how many mean prefills of stall a stream may meet besides those known. More also guards the
	// streams that have some slack, and tells replicas apart less.
	stallSpread = 2
	// harmlessGap is the share of the TPOT objective below which a gap between tokens needs no look at the streams.
	harmlessGap = 0.5
	// rareLength is the share of answers below which too little is known of how one goes on.
	rareLength = 1e-4
	// predictionError is how far off a prediction may be. More starts to avoid a replica further from the objective.
	predictionError = 0.2
)

// outlook is how a replica's streams are expected to fare. A stream meets its TPOT objective if its answer goes on
// long enough for its later tokens to make up for the stalls.
type outlook struct {
	stall  float64 // seconds of prefill to sit through first
	tpot   float64 // seconds per token after that
	spread float64 // seconds: the size of the stalls that may come besides
}

func (p *replica) outlook(stall float64, b batch) outlook {
	tpot := p.curve.step(b) / (1 - min(prefillPersists*p.prefillShare(), mostPrefill))
	return outlook{stall, tpot, stallSpread * p.pool.meanPrefill.value}
}

// recovers is the share of answers that are long enough for a stream that has made so many tokens, so many seconds late.
func (o *outlook) recovers(t *Ticket, made, late float64) float64 {
	late += o.stall
	late = (late + math.Sqrt(late*late+o.spread*o.spread)) / 2     // max(late, 0), blurred
	gain := max(seconds(t.tpot)-o.tpot, leastGain*seconds(t.tpot)) // by how much each token beats the objective
	needed := made + late/gain
	if limit := t.request.MaxTokens; limit > 0 && needed > float64(limit) {
		return 0
	}
	return t.traffic.lengths.beyond(needed)
}

// harm estimates how many of the replica's requests would miss their TPOT objective because of t.
// One that is sure to miss has nothing to lose, so long prefills gather away from the streams that do.
func (r *Router) harm(now time.Duration, t *Ticket, o *offer) float64 {
	p := o.replica
	if len(p.tickets) == 0 {
		return 0
	}
	backlog, worked, step := max(p.remaining(now), 0), p.worked(now), p.curve.step(p.batch())
	before, after := p.outlook(backlog, p.batch()), p.outlook(backlog+o.compute, p.batchWith(t))

	if after.stall+after.tpot < harmlessGap*seconds(min(t.tpot, r.options.TPOT)) {
		return 0 // no gap between tokens would come near the objective
	}
	var harm, sampled float64
	for i := 0; i < len(p.tickets); i += len(p.tickets)/sampledStreams + 1 {
		s := p.tickets[i]
		sampled++
		if s.late || s.isLeg {
			continue
		}
		made, late := 1.0, -min(max(s.workedBy-worked, 0), backlog) // a prefill is not stalled by those ahead of it
		if s.phase == decoding && !s.away {
			made = max(s.made/s.sequences, 1) + max(seconds(now-s.madeAt)-(worked-s.workedAt), 0)/step
			late = seconds(now-s.firstAt) - seconds(s.tpot)*(made-1)
		}
		if alive := s.traffic.lengths.beyond(made); alive > rareLength {
			harm += (before.recovers(s, made, late) - after.recovers(s, made, late)) / alive
		}
	}
	return harm * float64(len(p.tickets)) / sampled
}

// ownRisk is the chance that t itself misses an objective.
func (t *Ticket) ownRisk(now time.Duration, o *offer) float64 {
	p := o.replica
	timely := within(seconds(now-t.request.Arrival)+o.ttft(now), t.ttft)
	if t.isLeg {
		return 1 - timely
	}
	if len(p.tickets) == 0 { // its recent prefills may have come from one client in a loop, and say nothing of the next
		return 1 - timely*within(p.curve.step(p.batchWith(t)), t.tpot)
	}
	ahead := p.outlook(0, p.batchWith(t))
	return 1 - timely*within(ahead.tpot, t.tpot)*ahead.recovers(t, 1, 0)
}

// within is the chance that a prediction meets an objective.
func within(predicted float64, objective time.Duration) float64 {
	return min(max((1+predictionError-predicted/seconds(objective))/(2*predictionError), 0), 1)
}

func (p *replica) batchWith(t *Ticket) batch {
	b := p.batch()
	b.add(t.sequences, t.prompt)
	return b
}
