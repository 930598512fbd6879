package plan

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// The gateway's own rhythm: a tick for the queue, and progress and scrapes every so many ticks.
const (
	tick          = 50 * time.Millisecond
	progressTicks = 5
	scrapeTicks   = 20

	never = time.Duration(math.MaxInt64)
)

// world is one run.
type world struct {
	*Scenario
	tally
	rate     float64
	requests int

	router   *routing.Router
	replicas []*replica
	byID     map[string]*replica
	waiting  map[*routing.Ticket]*call
	now      time.Duration
}

type replica struct {
	*sim.Engine
	id    string
	next  time.Duration // its next event
	calls []*call       // indexed by sim.Request.ID
}

type call struct {
	sim.Request
	ticket                 *routing.Ticket
	arrival, placed, first time.Duration
}

func newWorld(s *Scenario, rate float64, requests int) (*world, error) {
	router, err := routing.New(s.Routing)
	if err != nil {
		return nil, err
	}
	w := &world{Scenario: s, rate: rate, requests: requests, router: router, byID: map[string]*replica{}, waiting: map[*routing.Ticket]*call{}}
	w.addPool(routing.BF16, s.Model.BF16, s.BF16)
	w.addPool(routing.FP8, s.Model.FP8, s.FP8)
	return w, nil
}

func (w *world) addPool(precision routing.Precision, profile sim.Profile, size int) {
	for i := range size {
		p := &replica{Engine: sim.NewEngine(profile), id: fmt.Sprintf("%s-%d", precision, i), next: never}
		w.replicas, w.byID[p.id] = append(w.replicas, p), p
		w.router.Upsert(0, routing.Replica{
			ID: p.id, Pool: string(precision), Precision: precision, KVTokens: profile.KVTokens, NoPrefixCache: profile.NoPrefixCache,
			Models: []routing.Model{{Name: w.Model.Name, MaxLen: profile.MaxModelLen}},
		})
		w.router.SetState(0, p.id, routing.Healthy)
	}
}

// arrival is when the request with this serial number comes. The trace repeats as often as needed.
func (w *world) arrival(serial int) time.Duration {
	if serial == w.requests {
		return never
	}
	lap, row := serial/len(w.Rows), &w.Rows[serial%len(w.Rows)]
	requestsBefore := float64(lap*len(w.Rows)) + (row.Arrival-w.Rows[0].Arrival).Seconds()*w.OwnRate()
	return time.Duration(requestsBefore / w.rate * float64(time.Second))
}

// play runs until every request has ended, or more than the allowed number have missed.
func (w *world) play(ctx context.Context, allowedMisses int) error {
	sent, ticks, due := 0, int64(0), time.Duration(0)
	for w.met+w.missed < w.requests && w.missed <= allowedMisses {
		soonest := w.replicas[0]
		for _, p := range w.replicas {
			if p.next < soonest.next {
				soonest = p
			}
		}
		if w.met+w.missed == sent {
			ticks = max(ticks, int64(due/tick)-2*scrapeTicks) // skip most of a silence
		}
		switch w.now = min(soonest.next, due, time.Duration(ticks)*tick); w.now {
		case soonest.next:
			w.advance(soonest)
		case due:
			w.arrive(sent)
			sent++
			due = w.arrival(sent)
			continue
		default:
			if err := ctx.Err(); err != nil {
				return err
			}
			w.tick(ticks)
			ticks++
		}
		for _, t := range w.router.Dispatch(w.now) {
			c := w.waiting[t]
			delete(w.waiting, t)
			w.send(c)
		}
	}
	return nil
}

func (w *world) arrive(serial int) {
	c := &call{Request: forEngine(&w.Rows[serial%len(w.Rows)], serial/len(w.Rows)), arrival: w.now}
	if c.Prompt >= max(w.Model.BF16.MaxModelLen, w.Model.FP8.MaxModelLen) {
		w.tooLong, w.missed = w.tooLong+1, w.missed+1
		return
	}
	request := forRouter(&c.Request, serial)
	request.Arrival = w.now
	w.submit(c, request)
}

func (w *world) submit(c *call, request routing.Request) {
	var err error
	if c.ticket, err = w.router.Submit(w.now, request); err != nil {
		w.refused, w.missed = w.refused+1, w.missed+1
	} else if _, placed := c.ticket.Placement(); placed {
		w.send(c)
	} else {
		w.waiting[c.ticket] = c
	}
}

func (w *world) send(c *call) {
	placement, placed := c.ticket.Placement()
	if !placed {
		w.router.Finish(w.now, c.ticket, timing.Record{Outcome: timing.Rejected})
		w.refused, w.missed = w.refused+1, w.missed+1
		return
	}
	p := w.byID[placement.Replica]
	c.ID, c.placed = len(p.calls), w.now
	if p.Submit(w.now, &c.Request) != nil {
		w.router.Finish(w.now, c.ticket, timing.Record{Outcome: timing.ClientError})
		if placement.Roomier { // as the gateway does after a context-length error
			request := forRouter(&c.Request, w.requests+w.met+w.missed)
			request.Arrival, request.Retry, request.LongerThan = c.arrival, true, placement.MaxLen
			w.submit(c, request)
		} else {
			w.tooLong, w.missed = w.tooLong+1, w.missed+1
		}
		return
	}
	if placement.Precision == routing.FP8 {
		w.onFP8++
	}
	p.calls = append(p.calls, c)
	p.reschedule()
}

func (p *replica) reschedule() {
	var busy bool
	if p.next, busy = p.Next(); !busy {
		p.next = never
	}
}

func (w *world) advance(p *replica) {
	for event := range p.Advance(w.now) {
		c := p.calls[event.Request.ID]
		if event.First {
			c.first = w.now
			w.router.Progress(w.now, c.ticket, 1)
		}
		if event.Last {
			last := p.calls[len(p.calls)-1]
			p.calls[c.ID], last.ID = last, c.ID
			p.calls = p.calls[:len(p.calls)-1]
			w.router.Finish(w.now, c.ticket, c.record(c.placed, w.now))
			w.add(c.record(c.arrival, w.now), &w.Routing)
		}
	}
	p.reschedule()
}

// record times a finished call from start.
func (c *call) record(start, end time.Duration) timing.Record {
	timer := timing.Start(start)
	timer.Output(c.first, false)
	if c.Output > 1 {
		timer.Output(end, false)
	}
	r := timer.Finish(end, timing.OK, timing.Usage{PromptTokens: c.Prompt, OutputTokens: c.Output, Exact: true})
	r.Events, r.MeanITL, r.LongestITL = c.Output, r.TPOT, 0 // the tokens between were not played one by one
	return r
}

// tick reports progress and scrapes, each replica in its turn.
func (w *world) tick(n int64) {
	for i, p := range w.replicas {
		turn := n + int64(i)
		if turn%progressTicks != 0 {
			continue
		}
		w.advance(p)
		for _, c := range p.calls {
			tokens, _ := p.Progress(&c.Request)
			w.router.Progress(w.now, c.ticket, tokens)
		}
		if turn%scrapeTicks == 0 {
			w.router.Observe(w.now, p.id, signals(p.Stats()))
		}
	}
}

func signals(s sim.Stats) routing.Signals {
	count := func(n int) routing.Signal { return routing.Signal{Value: float64(n), Known: true} }
	return routing.Signals{
		KVUsage: routing.Signal{Value: s.KVUsage, Known: true}, Running: count(s.Running), Waiting: count(s.Waiting),
		Preemptions: count(s.Preemptions), CacheHits: count(s.CacheHits), CacheQueries: count(s.CacheQueries),
	}
}
