package routing

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Router holds all that is known of a fleet and of the requests in it.
type Router struct {
	options Options
	score   scorer // nil under the cost policy
	random  *rand.Rand

	replicas []*replica
	byID     map[string]*replica
	names    map[string]*servedName // "" is served by every replica
	models   []*baseModel           // in the order of their first replicas
	pools    []*pool

	ttftError  average
	placements uint64

	queue       queue
	foreignLoad foreignLoad

	// Scratch space of one decision.
	offers []offer
	priced []offer
	ranked [maxCandidates]*offer
	split  splitScratch
}

// New returns a Router with no replicas.
func New(o Options) (*Router, error) {
	r := &Router{
		random: rand.New(rand.NewPCG(o.Seed, 0)), //nolint:gosec // It only breaks ties.
		byID:   map[string]*replica{},
		queue:  queue{tenants: map[account]*share{}},
	}
	if err := r.Configure(o); err != nil {
		return nil, err
	}
	r.index()
	return r, nil
}

// Configure changes the options and keeps all state. After an error nothing has changed.
func (r *Router) Configure(o Options) error {
	o, err := o.resolve()
	if err != nil {
		return err
	}
	r.options, r.score = o, scorerOf(o.Policy)
	return nil
}

// Submit places a request or queues it. Unless it returns an error, the ticket must be passed to Finish.
func (r *Router) Submit(now time.Duration, q Request) (*Ticket, error) {
	t := r.newTicket(q)
	if t == nil {
		return nil, ErrUnknownModel
	}
	r.arrive(now, t)
	held, err := r.try(now, t)
	t.held, t.triedAt = held, now
	if err == nil && t.phase == queued && !r.queue.add(now, t, &r.options) {
		err = ErrQueueFull
	}
	if err != nil {
		t.phase = refused
		t.model.conversations.pause(now, t, false, &r.options)
		return nil, err
	}
	return t, nil
}

// newTicket returns nil if no replica lists the model.
func (r *Router) newTicket(q Request) *Ticket {
	name := r.names[q.Model]
	if name == nil {
		return nil
	}
	t := &Ticket{request: q, model: name.model, traffic: name.traffic, sequences: float64(max(q.Sequences, 1))}
	t.ttft, t.tpot = cmp.Or(q.TTFT, r.options.TTFT), cmp.Or(q.TPOT, r.options.TPOT)
	t.prompt, t.output = t.traffic.promptTokens(&q), t.traffic.outputTokens(&q)
	return t
}

// arrive gives a new ticket its turn and its conversation, and counts it as demand.
func (r *Router) arrive(now time.Duration, t *Ticket) {
	r.queue.rank(t)
	t.model.noteOutput(t.output)
	t.model.fairness.note(now, t)
	t.model.conversations.recognise(now, t, &r.options)
}

// try places t if the replica that suits it can start it now. If not, it reports whether t waits for room in a cache.
func (r *Router) try(now time.Duration, t *Ticket) (held bool, err error) {
	offers := r.eligible(now, t)
	if len(offers) == 0 {
		return false, ErrNoReplica
	}
	eligible := len(offers)
	if offers = r.available(now, t, offers); len(offers) == 0 {
		return false, nil
	}
	someBusy := len(offers) < eligible
	r.matchPrefixes(t, offers)
	if offers = r.admitting(now, t, offers); len(offers) == 0 {
		return !someBusy || !r.needsNoRoomSomewhere(now, t), nil
	}
	if r.trySplit(now, t, offers) {
		return false, nil
	}
	if r.score != nil {
		r.score(r, t, offers)
		t.placement.ByCost = r.compareWithCost(now, t, offers)
		r.place(now, t, r.cheapest(offers))
		return false, nil
	}
	if ranked := r.rankByCost(now, t, offers); chooseOpen(t, ranked) {
		r.place(now, t, ranked)
	} else {
		t.waitFor(ranked[0])
	}
	return false, nil
}

// place gives t to the first of the offers.
func (r *Router) place(now time.Duration, t *Ticket, ranked []*offer) {
	r.describe(now, t, ranked)
	r.queue.served(t)
	r.reserve(now, t, ranked[0])
}

// describe fills in t's placement.
func (r *Router) describe(now time.Duration, t *Ticket, ranked []*offer) {
	chosen := ranked[0]
	t.placement = chosen.placement(now, t)
	t.placement.Roomier, t.placement.Spilled = r.roomier(t, chosen.maxLen), r.spills(t, chosen.replica)
	t.placement.Miss, t.placement.Held = chosen.miss(t), t.heldFor
	t.placement.Candidates = make([]Candidate, len(ranked))
	for i, o := range ranked {
		o.Replica, o.CachedTokens = o.replica.ID, int(o.cached)
		t.placement.Candidates[i] = o.Candidate
	}
}

func (o *offer) placement(now time.Duration, t *Ticket) Placement {
	p := o.replica
	return Placement{
		Replica: p.ID, Pool: p.Pool, Precision: p.Precision, MaxLen: o.maxLen, ByCost: t.placement.ByCost,
		PromptTokens: int(t.prompt), CachedTokens: int(o.cached), CachedBlocks: o.match.blocks, PredictedTTFT: duration(o.ttft(now)),
	}
}

// reserve puts t's load on the offer's replica.
func (r *Router) reserve(now time.Duration, t *Ticket, o *offer) {
	r.placements++
	t.placement.useEngineCount(o)
	o.replica.lastPlacement = r.placements
	o.replica.open(now, t, o)
	o.replica.notePrompt(t, o)
	// This estimate stands until the working set is next counted.
	o.replica.workingSet += t.model.conversations.seatWeight(t.followUp) * o.added(t)
	if !t.isLeg { // A split request counts once.
		t.model.fairness.placed += t.size()
		t.model.conversations.seat(t)
	}
	t.late = now-t.request.Arrival+t.placement.PredictedTTFT > t.ttft
}

// Progress reports how many output events a stream has had so far. Call it at the first, then a few times a second.
func (r *Router) Progress(now time.Duration, t *Ticket, events int) {
	if events > 0 && (t.phase == prefilling || t.phase == decoding) {
		if t.prefill != nil && t.made == 0 {
			t.noteArrival(now)
		}
		t.replica.progress(now, t, events)
	}
}

// Finish ends a ticket, whatever became of it. The record is of this attempt alone, timed from its placement.
func (r *Router) Finish(now time.Duration, t *Ticket, record timing.Record) {
	if t.phase == finished {
		return
	}
	computed := t.replica != nil && (record.Outcome == timing.OK || t.made > 0)
	if !t.isLeg {
		t.model.conversations.pause(now, t, computed, &r.options)
	}
	switch t.phase {
	case queued:
		r.queue.remove(t)
	case prefilling, decoding:
		t.endLeg(now)
		t.replica.events.noteEnd(t, &record)
		t.replica.close(now, t, computed)
		t.replica.noteAnswer(now, t, max(t.made, float64(record.OutputTokens))/t.sequences, computed)
		if record.Outcome == timing.OK {
			r.learn(t, &record)
		}
	case refused:
		r.queue.refused = slices.DeleteFunc(r.queue.refused, func(other *Ticket) bool { return other == t })
	}
	t.phase, t.request.Blocks = finished, nil
}
