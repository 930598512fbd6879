package routing

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// chaos sends a router random events, and keeps its own account of the tickets.
type chaos struct {
	*rig
	open      []*Ticket
	announced map[*Ticket]bool
	history   []Request
	decisions []string
}

func pick[T any](c *chaos, from ...T) T { return from[c.random.IntN(len(from))] }

func (c *chaos) step() {
	id := fmt.Sprint(c.random.IntN(5))
	c.now += pick(c, 0, time.Millisecond, 30*time.Millisecond, 700*time.Millisecond)
	switch n := c.random.IntN(100); {
	case n < 36:
		c.arrive()
	case n < 55 && len(c.open) > 0:
		if t := pick(c, c.open...); t.request.Stream {
			c.Progress(c.now, t, c.random.IntN(300))
		}
	case n < 85 && len(c.open) > 0:
		c.finish(c.random.IntN(len(c.open)))
	case n < 92:
		signal := func(most float64) Signal {
			return Signal{pick(c, 0, most/2, most, most*c.random.Float64(), -1, math.NaN(), math.Inf(1)), c.random.IntN(4) > 0}
		}
		c.Observe(c.now, id, Signals{signal(1), signal(8), signal(8), signal(5), signal(1e5), signal(1e6), signal(1e4)})
	case n < 96:
		c.SetState(c.now, id, pick(c, Healthy, Healthy, Healthy, Down, Draining))
	case n < 98:
		p := replicaOf(id, pick(c, BF16, FP8, ""))
		p.KVTokens, p.NoPrefixCache = pick(c, 0, 20_000, 400_000), c.random.IntN(8) == 0
		p.HostCache, p.HostKVTokens = pick(c, false, true), pick(c, 0, 0, 60_000)
		p.Models = pick(c, p.Models, []Model{{Name: "m", MaxLen: 8192}}, []Model{{Name: "m", MaxLen: 0}}, nil)
		c.Upsert(c.now, p)
	case n < 99:
		pick(c, c.Restarted, c.Remove)(c.now, id)
	default:
		o := Options{Policy: pick(c, "", pick(c, Policies()...)), NoSpill: pick(c, true, false), ReplicaConcurrency: pick(c, 0, 0, 3), QueueRequests: 12}
		if err := c.Configure(o); err != nil {
			c.t.Fatal(err)
		}
	}
	for _, t := range c.Dispatch(c.now) {
		c.announce(t)
	}
}

func (c *chaos) arrive() {
	q := pick(c, c.history...)
	q.Blocks = q.Blocks[:pick(c, len(q.Blocks), c.random.IntN(len(q.Blocks)+1))]
	if len(q.Blocks) > 0 {
		q.Bytes = int(q.Blocks[len(q.Blocks)-1].End)
	} else {
		q.Bytes = 0
	}
	q = c.extend(q, pick(c, 0, 5, 700, 20_000))
	c.history = append(c.history[max(len(c.history)-20, 0):], q)
	q.Model, q.Pin, q.Tenant = pick(c, "m", "m", "lora", ""), pick(c, "", "", "", BF16, FP8), pick(c, "a", "b")
	q.Stream, q.Batch, q.Retry = c.random.IntN(4) > 0, c.random.IntN(5) == 0, c.random.IntN(20) == 0
	q.MaxTokens, q.Sequences, q.Media, q.Arrival = pick(c, 0, 1, 500, math.MaxInt), pick(c, 0, 0, 0, 3), pick(c, 0, 0, 0, 1), c.now
	q.Session = pick[uint64](c, 0, 0, 1, 2)
	if t, err := c.Submit(c.now, q); err == nil {
		c.open = append(c.open, t)
		if t.phase != queued {
			c.announce(t)
		}
	}
}

// announce checks a ticket that has just been placed or refused.
func (c *chaos) announce(t *Ticket) {
	p, placed := t.Placement()
	if c.announced[t] || placed == (t.Err() != nil) || !slices.Contains(c.open, t) {
		c.t.Fatalf("announced twice, after its end, or in no clear state: %+v", t)
	}
	c.announced[t], c.decisions = true, append(c.decisions, p.Replica)
	if !placed {
		return
	}
	q, host := &t.request, c.byID[p.Replica]
	listed := q.Model == "" || slices.ContainsFunc(host.Models, func(m Model) bool { return m.Name == q.Model })
	if limit := c.options.ReplicaConcurrency; host.state != Healthy || !listed || q.Pin != "" && q.Pin != p.Precision || limit > 0 && len(host.tickets) > limit {
		c.t.Fatalf("%+v went to %+v", q, host.Replica)
	}
	if p.Candidates[0].Replica != p.Replica || p.CachedTokens > p.PromptTokens || p.PredictedTTFT < 0 ||
		slices.ContainsFunc(p.Candidates, func(k Candidate) bool { return math.IsNaN(k.Cost) || math.IsInf(k.Cost, 0) }) {
		c.t.Fatalf("%+v", p)
	}
}

func (c *chaos) finish(i int) {
	t := c.open[i]
	c.open = slices.Delete(c.open, i, i+1)
	c.engine = gpu().times(pick(c, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1e4))
	r := c.record(t, pick(c, 0, 1, 50, 400))
	r.Outcome, r.Exact = pick(c, timing.OK, timing.OK, timing.OK, timing.Failed, timing.Cancelled), c.random.IntN(8) > 0
	r.CachedKnown, r.CachedTokens = pick(c, true, false), pick(c, 0, t.placement.CachedTokens, t.placement.CachedTokens, 1e6)
	c.Finish(c.now, t, r)
}

func (c *chaos) check() {
	waiting, retries, bytes, load := 0, 0, int64(0), map[*replica]int{}
	for _, t := range c.open {
		load[t.replica]++
		if t.phase == queued {
			waiting, bytes = waiting+1, bytes+int64(t.request.BodyBytes)
			if t.request.Retry {
				retries++
			}
		}
	}
	if waiting != c.Queued() || bytes != c.queue.bytes || waiting-retries > 12 {
		c.t.Fatalf("%d tickets of %d bytes wait, but the queue has %d of %d", waiting, bytes, c.Queued(), c.queue.bytes)
	}
	for _, p := range c.replicas {
		if len(p.tickets) != load[p] || p.prefilling < 0 || p.prefilling > load[p] || p.resident() < -1e-3 {
			c.t.Fatalf("%d tickets are on %s, whose ledger is %+v", load[p], p.ID, p.ledger)
		}
		c.checkTree(p.cache.gpu)
		c.checkTree(p.prompts)
		if p.cache.host != nil {
			c.checkTree(p.cache.host.prefixTree)
		}
	}
}

func (c *chaos) checkTree(s *prefixTree) {
	var tokens, pinned float64
	children := map[*run]int32{}
	for first, n := range s.runs {
		tokens += n.tokens + n.answer
		children[n.parent]++
		if n.users > 0 {
			pinned += n.tokens
		}
		orphan := n.parent != nil && (s.runs[n.parent.hashes[0]] != n.parent || n.parent.users < n.users)
		if first != n.hashes[0] || orphan || (n.users == 0) != (n.next != nil) {
			c.t.Fatalf("broken run %+v", n)
		}
	}
	for _, n := range s.runs {
		if n.children != children[n] {
			c.t.Fatalf("a run with %d children counts %d", children[n], n.children)
		}
	}
	if math.Abs(tokens-s.tokens) > 0.01 || math.Abs(pinned-s.pinned) > 0.01 {
		c.t.Fatalf("the runs hold %v tokens and pin %v; the shadow counts %v and %v", tokens, pinned, s.tokens, s.pinned)
	}
}

func playChaos(t *testing.T, seed uint64) []string {
	c := &chaos{rig: newRig(t, Options{QueueRequests: 12, Seed: seed}, equal(4)...), announced: map[*Ticket]bool{}, history: []Request{{}}}
	c.random = newRandom(seed)
	for range 1500 {
		c.step()
		c.check()
	}
	// With no more arrivals, the queue must drain by itself.
	for len(c.open) > 0 {
		i := slices.IndexFunc(c.open, func(t *Ticket) bool { return t.phase != queued })
		if i >= 0 {
			c.finish(i)
		}
		c.now += time.Minute
		done := c.Dispatch(c.now)
		if i < 0 && len(done) == 0 {
			t.Fatalf("%d tickets wait for an idle fleet", c.Queued())
		}
		for _, ticket := range done {
			c.announce(ticket)
		}
	}
	c.check()
	c.now += time.Hour
	for i, s := range c.Status(c.now) {
		if seated := c.replicas[i].pool.model.conversations.seated; len(seated) > 0 || s.Seated > 0 || s.WorkingSet != 0 {
			t.Fatalf("seats are left: %v, %+v", seated, s)
		}
		if p := c.replicas[i]; s.InFlight != 0 || p.prefilling != 0 || int(p.pending.tokens) != 0 || int(p.resident()) != 0 || len(c.queue.tenants) != 0 {
			t.Fatalf("at rest: %+v", s)
		}
	}
	return c.decisions
}

func TestInvariantsUnderRandomEvents(t *testing.T) {
	for seed := range uint64(30) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { playChaos(t, seed) })
	}
}

func TestOneSeedGivesOneSequenceOfDecisions(t *testing.T) {
	if a, b := playChaos(t, 99), playChaos(t, 99); len(a) < 100 || !slices.Equal(a, b) {
		t.Errorf("%d and %d decisions, which differ or are too few", len(a), len(b))
	}
}

// While nothing is evicted, the tree must match exactly what a set of all blocks does.
func TestShadowMatchesASetOfBlocks(t *testing.T) {
	fleet := equal(1)
	fleet[0].KVTokens = 1 << 40
	g := newRig(t, Options{}, fleet...)
	seen, history := map[uint64]bool{}, []Request{g.prompt(1280)}
	for range 1000 {
		q := history[g.random.IntN(len(history))]
		q.Blocks = q.Blocks[:g.random.IntN(len(q.Blocks)+1)]
		q.Bytes = 512 * len(q.Blocks)
		q = g.extend(q, 128*g.random.IntN(20))
		want := 0
		for _, b := range q.Blocks {
			if seen[b.Hash] {
				want++
			}
			seen[b.Hash] = true
		}
		between(t, "cached blocks", g.serve(q, 1).CachedBlocks, want, want)
		history = append(history, q)
	}
}
