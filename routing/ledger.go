package routing

import (
	"slices"
	"time"
)

const (
	// prefillStepShare is how many decode steps a second holds while a prefill is pending, against one without.
	prefillStepShare = 0.1
	// overdueShare is how much longer an overdue prefill is expected to take, as a share of how overdue it is.
	// More turns away from a stuck replica sooner, and from one that is only a little slow.
	overdueShare = 0.5
	// leastAhead is the share of pending prefill that is taken to remain, however overdue it is.
	leastAhead = 0.1
)

// ledger is the load that the router has put on one replica: its work, and the memory that it occupies.
type ledger struct {
	tickets []*Ticket
	unseen  []*Ticket // prefilling and not streamed, so that only a prediction says when they start to decode

	prefilling   int
	pending      work
	pendingTime  float64       // predicted seconds for all of pending
	pendingSince time.Duration // when the prefill at the head began

	all, running batch   // of every ticket, and of those that decode
	streaming    float64 // sequences whose output has been seen

	prompts *prefixTree // of live requests alone, so that what they share counts once
	private float64     // resident tokens that cannot be shared: answers, and prompts without blocks

	usual     usualLoad
	meter     meter
	meteredAt time.Duration
	easedAt   time.Duration // when a prefill or a request last ended
}

func newLedger() ledger { return ledger{prompts: newPrefixTree()} }

// batch is what makes a decode step slow.
type batch struct{ sequences, context float64 }

func (b *batch) add(sequences, context float64) {
	b.sequences, b.context = b.sequences+sequences, b.context+context
}

// meter accumulates a replica's activity. Two readings tell what a request shared the replica with.
type meter struct {
	prefilled   work
	prefillTime float64 // as predicted
	weight      float64 // seconds, of which those with a prefill pending count little, since they hold few steps
	batch       batch   // summed over weight
}

// entry is one ticket's part in a ledger.
type entry struct {
	replica  *replica
	index    int // in ledger.tickets
	resident pin // in ledger.prompts

	work     work
	workTime float64
	ahead    work    // prefill that it had to wait for
	behind   float64 // tokens of later prompts, which may have shared its last prefill step
	met      batch   // what was decoding when it was placed
	due      time.Duration
	late     bool    // it misses its TTFT objective, and so has nothing more to lose
	workedBy float64 // ledger.worked at its first token, as predicted

	firstAt  time.Duration
	atFirst  meter
	made     float64 // output tokens so far, over all sequences
	madeAt   time.Duration
	workedAt float64 // ledger.worked at madeAt
}

func (p *replica) advance(now time.Duration) {
	if now <= p.meteredAt {
		return
	}
	elapsed := seconds(now - p.meteredAt)
	p.usual.follow(p.all, elapsed, p.horizon)
	if p.prefilling > 0 {
		elapsed *= prefillStepShare
	}
	p.meter.weight += elapsed
	p.meter.batch.add(p.running.sequences*elapsed, p.running.context*elapsed)
	p.meteredAt = now
}

// settle brings the ledger up to now.
func (p *replica) settle(now time.Duration) {
	for len(p.unseen) > 0 && p.unseen[0].due <= now {
		t := p.unseen[0]
		p.advance(t.due)
		p.startDecoding(p.meteredAt, t)
	}
	p.advance(now)
}

// remaining predicts the seconds of prefill that are left. It is negative when that is overdue.
func (l *ledger) remaining(now time.Duration) float64 {
	if l.prefilling == 0 {
		return 0
	}
	return l.pendingTime - seconds(now-l.pendingSince)
}

// worked is a clock that runs only while the replica is thought to prefill.
func (l *ledger) worked(now time.Duration) float64 {
	return l.meter.prefillTime + l.pendingTime - max(l.remaining(now), 0)
}

// backlog is how long a new prompt would wait. The longer a prefill is overdue, the longer it is likely to take yet.
func (p *replica) backlog(now time.Duration) float64 {
	left := p.remaining(now)
	return max(left, -left*overdueShare) + p.foreignWaiting*p.pool.meanPrefill.value
}

// batch is all that the replica will decode beside a new request.
func (p *replica) batch() batch {
	return batch{p.all.sequences + p.foreign.sequences, p.all.context + p.foreign.context}
}

// resident is the KV cache that the router's live requests hold, in tokens.
func (l *ledger) resident() float64 { return l.prompts.pinned + l.private }

// alreadyResident is the tokens of t's prompt that live requests hold.
func (l *ledger) alreadyResident(t *Ticket) float64 { return l.prompts.match(t).tokens }

func (p *replica) open(now time.Duration, t *Ticket, o *offer) {
	t.phase = prefilling
	t.entry = entry{
		replica: p, index: len(p.tickets),
		work: o.work, workTime: p.curve.prefill(o.work), met: p.running,
	}
	if p.prefilling == 0 {
		p.pendingSince = now
	} else if p.pendingTime > 0 {
		t.ahead = p.pending.times(max(p.remaining(now)/p.pendingTime, leastAhead))
	}
	p.tickets = append(p.tickets, t)
	p.prefilling++
	p.pending, p.pendingTime = p.pending.plus(t.work), p.pendingTime+t.workTime
	p.all.add(t.sequences, t.prompt)
	p.recentPrefill += t.workTime
	t.workedBy = p.meter.prefillTime + p.pendingTime
	if !t.request.Stream {
		t.due = now + duration(max(p.remaining(now), t.workTime))
		p.unseen = append(p.unseen, t)
	}
	if !p.NoPrefixCache {
		t.resident = p.prompts.pin(t)
	}
	if t.resident.last == nil {
		p.private += t.prompt
	}
	p.noteExtremes()
}

func (p *replica) endPrefill(t *Ticket) {
	p.prefilling--
	p.easedAt = p.meteredAt
	p.pending, p.pendingTime = p.pending.plus(t.work.times(-1)), p.pendingTime-t.workTime
	if p.prefilling == 0 {
		p.pending, p.pendingTime = work{}, 0
	}
	if !t.request.Stream {
		i := slices.Index(p.unseen, t)
		p.unseen = slices.Delete(p.unseen, i, i+1)
	}
}

func (p *replica) startDecoding(now time.Duration, t *Ticket) {
	p.endPrefill(t)
	p.pendingSince = now
	p.meter.prefilled, p.meter.prefillTime = p.meter.prefilled.plus(t.work), p.meter.prefillTime+t.workTime
	p.running.add(t.sequences, t.prompt)
	t.phase, t.behind = decoding, p.pending.tokens
	t.firstAt, t.atFirst, t.madeAt, t.workedAt = now, p.meter, now, p.meter.prefillTime
}

func (p *replica) progress(now time.Duration, t *Ticket, events int) {
	p.settle(now)
	if t.phase == prefilling {
		p.startDecoding(now, t)
	}
	more := max(1+float64(events-1)*p.pool.tokensPerEvent()-t.made, 0)
	worked := p.worked(now)
	if t.made == 0 {
		p.streaming += t.sequences
	} else {
		p.measured += seconds(now - t.madeAt)
		p.predicted += max(more/t.sequences*p.curve.step(p.running)+worked-t.workedAt, 0)
	}
	t.made, t.madeAt, t.workedAt = t.made+more, now, worked
	p.all.context += more
	p.running.context += more
	p.private += more
}

// close takes t off the ledger. Its prompt was computed if the replica began to answer.
func (p *replica) close(now time.Duration, t *Ticket, computed bool) {
	p.settle(now)
	p.easedAt = now
	p.noteExtremes()
	if t.phase == prefilling && computed {
		p.startDecoding(now, t)
	}
	if t.phase == prefilling {
		p.endPrefill(t)
	} else {
		p.running.add(-t.sequences, -t.prompt-t.made)
	}
	p.all.add(-t.sequences, -t.prompt-t.made)
	p.private -= t.made
	if t.made > 0 {
		p.streaming -= t.sequences
	}

	last := p.tickets[len(p.tickets)-1]
	p.tickets[t.index], last.index = last, t.index
	p.tickets[len(p.tickets)-1] = nil
	p.tickets = p.tickets[:len(p.tickets)-1]

	if t.resident.last == nil {
		p.private -= t.prompt
	}
	t.resident.release(now, 0)
	t.resident = pin{}
	p.prompts.dropIdle()
	if len(p.tickets) == 0 { // clear what rounding has left
		p.all, p.running, p.private = batch{}, batch{}, 0
	}
	p.noteExtremes()
}
