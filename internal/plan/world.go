package plan

import (
	"cmp"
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

// clients are the load of one run.
type clients interface {
	next() time.Duration // when the next call comes; never if none is due
	take() *call
	end(c *call, r timing.Record) // the record is timed from the call's arrival
	over(now time.Duration) bool
	result(w *world) Result
}

// world is one run: a router and its replicas.
type world struct {
	*Scenario
	clients clients

	router   *routing.Router
	replicas []*replica
	byID     map[string]*replica
	waiting  map[*routing.Ticket]*call
	open     int // calls that have not ended
	now      time.Duration
	splits   splitCount
}

type replica struct {
	*sim.Engine
	id    string
	next  time.Duration // its next event
	calls []*call       // indexed by sim.Request.ID
}

type call struct {
	sim.Request
	serial                 int
	ticket                 *routing.Ticket
	arrival, placed, first time.Duration
	rest                   *sim.Request // what the decoder is to get, while another replica prefills
	batch, onFP8           bool
}

func newWorld(s *Scenario, c clients) (*world, error) {
	router, err := routing.New(s.Routing)
	if err != nil {
		return nil, err
	}
	w := &world{Scenario: s, clients: c, router: router, byID: map[string]*replica{}, waiting: map[*routing.Ticket]*call{}}
	model := s.Model.WithLink(s.link())
	w.addPool(routing.BF16, model.BF16, s.BF16)
	w.addPool(routing.FP8, model.FP8, s.FP8)
	return w, nil
}

func (w *world) addPool(precision routing.Precision, profile sim.Profile, size int) {
	for i := range size {
		p := &replica{Engine: sim.NewEngine(profile), id: fmt.Sprintf("%s-%d", precision, i), next: never}
		w.replicas, w.byID[p.id] = append(w.replicas, p), p
		w.router.Upsert(0, w.withRole(describe(p.id, precision, w.Model.Name, profile), i))
		w.router.SetState(0, p.id, routing.Healthy)
	}
}

func (w *world) play(ctx context.Context) error {
	for ticks := int64(0); ; {
		soonest, due := w.replicas[0], w.clients.next()
		for _, p := range w.replicas {
			if p.next < soonest.next {
				soonest = p
			}
		}
		if w.open == 0 && due != never {
			ticks = max(ticks, int64(due/tick)-2*scrapeTicks) // skip most of a silence
		}
		w.now = min(soonest.next, due, time.Duration(ticks)*tick)
		if w.clients.over(w.now) {
			return nil
		}
		switch w.now {
		case soonest.next:
			w.advance(soonest)
		case due:
			w.arrive(w.clients.take())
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
}

func (w *world) arrive(c *call) {
	w.open, c.arrival = w.open+1, w.now
	w.splits.arrivals++
	if c.Prompt >= w.Model.ContextLimit() {
		w.fail(c, timing.ClientError)
		return
	}
	request := forRouter(&c.Request, c.serial)
	request.Arrival, request.Batch = w.now, c.batch
	w.submit(c, request)
}

func (w *world) end(c *call, r timing.Record) {
	w.open--
	w.clients.end(c, r)
}

func (w *world) fail(c *call, outcome timing.Outcome) {
	w.end(c, timing.Record{Outcome: outcome, Duration: w.now - c.arrival})
}

func (w *world) submit(c *call, request routing.Request) {
	var err error
	request.Splittable = w.Splits
	c.ticket, err = w.router.Submit(w.now, request)
	if err != nil {
		w.fail(c, timing.Rejected)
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
		w.fail(c, timing.Rejected)
		return
	}
	if c.ticket.Prefill() != nil && !c.Transferred && w.sendPrefill(c) {
		return
	}
	p := w.byID[placement.Replica]
	c.ID, c.placed = len(p.calls), w.now
	if p.Submit(w.now, &c.Request) != nil {
		w.router.Finish(w.now, c.ticket, timing.Record{Outcome: timing.ClientError})
		if placement.Roomier { // as the gateway does after a context-length error
			request := forRouter(&c.Request, c.serial)
			request.Arrival, request.Batch, request.Retry, request.LongerThan = c.arrival, c.batch, true, placement.MaxLen
			w.submit(c, request)
		} else {
			w.fail(c, timing.ClientError)
		}
		return
	}
	c.onFP8 = placement.Precision == routing.FP8
	p.calls = append(p.calls, c)
	p.reschedule()
}

func (p *replica) reschedule() {
	var busy bool
	p.next, busy = p.Next()
	if !busy {
		p.next = never
	}
}

func (p *replica) remove(c *call) {
	last := p.calls[len(p.calls)-1]
	p.calls[c.ID], last.ID = last, c.ID
	p.calls = p.calls[:len(p.calls)-1]
}

func (w *world) advance(p *replica) {
	for event := range p.Advance(w.now) {
		c := p.calls[event.Request.ID]
		if c.rest != nil {
			p.remove(c)
			w.handOver(c)
			continue
		}
		if event.First {
			c.first = w.now
			w.splits.note(c)
			w.router.Progress(w.now, c.ticket, 1)
		}
		if event.Last {
			p.remove(c)
			w.router.Finish(w.now, c.ticket, c.record(c.placed, w.now))
			w.end(c, c.record(c.arrival, w.now))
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

// result returns what the router and the replicas know of the run.
func (w *world) result() Result {
	r := Result{Policy: cmp.Or(w.Routing.Policy, routing.Policies()[0]), BF16: w.BF16, FP8: w.FP8}
	var hits, queries int
	for _, p := range w.replicas {
		stats := p.Stats()
		hits, queries, r.Preemptions = hits+stats.CacheHits+stats.HostHits, queries+stats.CacheQueries, r.Preemptions+stats.Preemptions
	}
	r.HitRate = float64(hits-w.splits.hits) / float64(max(queries-w.splits.queries, 1))
	r.Split = w.splitResult()
	forecast := w.router.Forecast()
	r.TTFTError = forecast.TTFTError
	if !forecast.FP8Overflow {
		r.FP8MinTokens = &forecast.FP8MinTokens
	}
	return r
}
