package routing

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// engine scripts a replica's latencies, which do not depend on its load.
type engine struct{ first, perToken, gap, perContext float64 }

func gpu() engine { return engine{5e-3, 30e-6, 7e-3, 40e-9} }

func (e engine) times(f float64) engine {
	return engine{e.first * f, e.perToken * f, e.gap * f, e.perContext * f}
}

// rig drives a Router by hand.
type rig struct {
	*Router
	t      testing.TB
	now    time.Duration
	random *rand.Rand
	engine engine
}

func replicaOf(id string, precision Precision) Replica {
	return Replica{ID: id, Pool: string(precision), Precision: precision, KVTokens: 440_000, Models: []Model{{Name: "m", MaxLen: 131_072}, {Name: "lora", MaxLen: 131_072}}}
}

func equal(n int) []Replica {
	var fleet []Replica
	for i := range n {
		fleet = append(fleet, replicaOf(fmt.Sprint(i), BF16))
	}
	return fleet
}

func pair() []Replica { return []Replica{replicaOf("bf16", BF16), replicaOf("fp8", FP8)} }

func newRig(t testing.TB, o Options, fleet ...Replica) *rig {
	t.Helper()
	router, err := New(o)
	if err != nil {
		t.Fatal(err)
	}
	g := &rig{Router: router, t: t, random: newRandom(1), engine: gpu()}
	for _, p := range fleet {
		g.Upsert(0, p)
		g.SetState(0, p.ID, Healthy)
	}
	return g
}

// onEveryEngine runs a test on a new router, and on ones that have learned engines of very different speeds.
func onEveryEngine(t *testing.T, o Options, fleet []Replica, test func(*testing.T, *rig)) {
	t.Run("new", func(t *testing.T) { test(t, newRig(t, o, fleet...)) })
	for name, e := range map[string]engine{
		"gpu": gpu(), "cpu": gpu().times(100), "fast": gpu().times(0.2),
		"instant": {first: 2e-4, gap: 1e-6}, "constant": {first: 1e-3, perToken: 20e-6, gap: 0.04},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, o, fleet...)
			g.engine = e
			g.train(200)
			test(t, g)
		})
	}
}

// train sends requests of many lengths, one by one.
func (g *rig) train(n int) {
	for i := range n {
		g.serve(g.prompt(100<<(i%9)), 100)
	}
	g.now += time.Minute
}

// extend adds a message of fresh text to a request, at four bytes a token.
func (g *rig) extend(q Request, tokens int) Request {
	q.Blocks = slices.Clip(q.Blocks)
	for end := q.Bytes + 4*tokens; q.Bytes < end; {
		q.Bytes = min(q.Bytes+512, end)
		q.Blocks = append(q.Blocks, Block{g.random.Uint64(), int32(q.Bytes)})
	}
	q.BodyBytes = q.Bytes
	return q
}

func (g *rig) prompt(tokens int) Request { return g.extend(Request{Model: "m", Stream: true}, tokens) }

func (g *rig) submit(q Request) *Ticket {
	q.Arrival = g.now
	ticket, err := g.Submit(g.now, q)
	if err != nil {
		g.t.Fatal(err)
	}
	return ticket
}

func (g *rig) placed(ticket *Ticket) Placement {
	p, ok := ticket.Placement()
	if !ok {
		g.t.Fatal("the request was not placed")
	}
	return p
}

// stream starts a request and gives it its first token at once.
func (g *rig) stream(q Request) *Ticket {
	ticket := g.submit(q)
	g.placed(ticket)
	g.Progress(g.now, ticket, 1)
	return ticket
}

// record is what the engine would measure for a placed ticket.
func (g *rig) record(ticket *Ticket, output int) timing.Record {
	e, prompt := g.engine, ticket.request.Bytes/4
	r := timing.Record{Outcome: timing.OK, Usage: timing.Usage{PromptTokens: prompt, OutputTokens: output, Exact: true}, Events: output}
	r.TTFT = duration(e.first + e.perToken*float64(max(prompt-ticket.placement.CachedTokens, 0)))
	r.TPOT = duration(e.gap + e.perContext*float64(prompt))
	r.Duration = r.TTFT + r.TPOT*time.Duration(output-1)
	return r
}

// complete plays a placed ticket to its end.
func (g *rig) complete(ticket *Ticket, r timing.Record) Placement {
	if ticket.request.Stream {
		g.Progress(g.now+r.TTFT, ticket, 1)
	}
	g.now += r.Duration
	g.Finish(g.now, ticket, r)
	return g.placed(ticket)
}

func (g *rig) serve(q Request, output int) Placement {
	ticket := g.submit(q)
	return g.complete(ticket, g.record(ticket, output))
}

// burst submits the requests at once, answers them all, and returns where each went.
func (g *rig) burst(requests []Request) []string {
	var tickets []*Ticket
	for _, q := range requests {
		tickets = append(tickets, g.submit(q))
	}
	for waiting := true; waiting; g.Dispatch(g.now) {
		waiting = g.Queued() > 0
		g.now += 100 * time.Millisecond
		for _, ticket := range tickets {
			g.Progress(g.now, ticket, 1)
		}
	}
	var homes []string
	for _, ticket := range tickets {
		g.Finish(g.now, ticket, g.record(ticket, 20))
		homes = append(homes, g.placed(ticket).Replica)
	}
	return homes
}

func (g *rig) prompts(n, tokens int) []Request {
	requests := make([]Request, n)
	for i := range requests {
		requests[i] = g.prompt(tokens)
	}
	return requests
}

func (g *rig) cancel(ticket *Ticket) {
	g.Finish(g.now, ticket, timing.Record{Outcome: timing.Cancelled})
}

func newRandom(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 2)) }

func known(v float64) Signal { return Signal{v, true} }

func count(homes []string, id string) (n int) {
	for _, home := range homes {
		if home == id {
			n++
		}
	}
	return n
}

func between[N int | float64](t *testing.T, what string, got, least, most N) {
	t.Helper()
	if inside := got >= least && got <= most; !inside {
		t.Errorf("%s is %v, want %v to %v", what, got, least, most)
	}
}
