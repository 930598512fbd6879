package routing

import (
	"errors"
	"slices"
	"testing"
	"time"
)

func TestOverloadIsRefusedQuickly(t *testing.T) {
	onEveryEngine(t, Options{ReplicaConcurrency: 2, QueueRequests: 4}, equal(1), func(t *testing.T, g *rig) {
		var accepted []*Ticket
		for range 6 {
			accepted = append(accepted, g.submit(g.prompt(10)))
		}
		if _, err := g.Submit(g.now, g.prompt(10)); !errors.Is(err, ErrQueueFull) {
			t.Fatalf("got %v", err)
		}
		between(t, "queued", g.Queued(), 4, 4)
		for _, ticket := range accepted {
			g.complete(ticket, g.record(ticket, 10))
			g.Dispatch(g.now)
		}
	})
}

func TestQueueIsBoundedInBytes(t *testing.T) {
	g := newRig(t, Options{ReplicaConcurrency: 1, QueueBytes: 1000}, equal(1)...)
	g.submit(g.prompt(1000))
	g.submit(g.prompt(200))
	q := g.prompt(200)
	if _, err := g.Submit(0, q); !errors.Is(err, ErrQueueFull) {
		t.Fatalf("got %v", err)
	}
	q.Retry = true
	g.submit(q)
}

func TestWithoutAQueueOnlyRetriesWait(t *testing.T) {
	g := newRig(t, Options{ReplicaConcurrency: 1, NoQueue: true}, equal(1)...)
	g.submit(g.prompt(10))
	if _, err := g.Submit(0, Request{}); !errors.Is(err, ErrQueueFull) {
		t.Errorf("a request without a body gets %v", err)
	}
	if g.submit(Request{Retry: true}); g.Queued() != 1 {
		t.Error("a retry does not wait")
	}
}

func TestOnlyNeverYields(t *testing.T) {
	fleet := equal(2)
	fleet[0].Models[0].MaxLen = 100
	g := newRig(t, Options{ReplicaConcurrency: 1}, fleet...)
	q := g.prompt(1000)
	q.Only = []string{"0"}
	if p, _ := g.submit(q).Placement(); p.Replica != "0" || p.Roomier {
		t.Errorf("a prompt that seems too long gets %+v", p)
	}
	waiting := g.submit(q)
	g.SetState(0, "0", Draining)
	if g.Dispatch(0); !errors.Is(waiting.Err(), ErrNoReplica) {
		t.Errorf("a request that waited for it gets %v", waiting.Err())
	}
}

// next ends the running ticket and returns the one that takes its place.
func (g *rig) next(running *Ticket) *Ticket {
	g.t.Helper()
	g.cancel(running)
	placed := g.Dispatch(g.now)
	if len(placed) != 1 {
		g.t.Fatalf("%d tickets were dispatched", len(placed))
	}
	return placed[0]
}

func TestQueueOrder(t *testing.T) {
	g := newRig(t, Options{ReplicaConcurrency: 1}, equal(1)...)
	running := g.submit(Request{})
	batch, interactive, retry := g.submit(Request{Batch: true}), g.submit(Request{}), g.submit(Request{Retry: true})
	for i, want := range []*Ticket{retry, interactive, batch} {
		if running = g.next(running); running != want {
			t.Fatalf("place %d went to %+v", i, running.request)
		}
	}
}

func TestTenantsShareByTokens(t *testing.T) {
	g := newRig(t, Options{ReplicaConcurrency: 1}, equal(1)...)
	running := g.submit(Request{})
	for tenant, tokens := range []int{4000, 1000} {
		for range 40 {
			g.submit(Request{Tenant: string(rune('a' + tenant)), Tokens: tokens, MaxTokens: 1})
		}
	}
	served := map[string]int{}
	for range 40 {
		running = g.next(running)
		served[running.tenant] += running.request.Tokens
	}
	between(t, "the difference in tokens", served["a"]-served["b"], -4000, 4000)
}

func TestFullQueueMakesRoomFairly(t *testing.T) {
	for name, hog := range map[string]Request{"another tenant": {Tenant: "hog"}, "batch": {Batch: true}} {
		g := newRig(t, Options{ReplicaConcurrency: 1, QueueRequests: 4}, equal(1)...)
		var last *Ticket
		for range 5 {
			last = g.submit(hog)
		}
		g.submit(Request{})
		if got := g.Dispatch(0); !slices.Equal(got, []*Ticket{last}) || !errors.Is(last.Err(), ErrQueueFull) {
			t.Errorf("%s: dispatched %d, and the last has error %v", name, len(got), last.Err())
		}
	}
}

func TestNobodyStarves(t *testing.T) {
	for _, victim := range []Request{{Tokens: 20_000}, {Tokens: 20_000, Batch: true}} {
		g := newRig(t, Options{ReplicaConcurrency: 1, QueueRequests: 50}, equal(1)...)
		running := g.submit(Request{})
		waiting := g.submit(victim)
		g.now += 4 * time.Second
		for served := 0; running != waiting; served++ {
			if served > 500 {
				t.Fatalf("%+v is still waiting", victim)
			}
			g.now += 100 * time.Millisecond
			g.submit(Request{Tokens: 1000})
			running = g.next(running)
		}
	}
}

func TestBlockedModelHoldsUpNoOther(t *testing.T) {
	g := newRig(t, Options{ReplicaConcurrency: 1}, pair()...)
	for range 20 {
		g.submit(Request{Pin: BF16})
	}
	running, waiting := g.submit(Request{Pin: FP8}), g.submit(Request{Pin: FP8})
	if g.next(running) != waiting {
		t.Error("the FP8 request did not start")
	}
}

func TestStrandedTicketIsRefused(t *testing.T) {
	g := newRig(t, Options{ReplicaConcurrency: 1}, equal(1)...)
	running, waiting := g.submit(Request{}), g.submit(Request{})
	g.Remove(0, "0")
	if g.next(running) != waiting || !errors.Is(waiting.Err(), ErrNoReplica) {
		t.Errorf("got %v", waiting.Err())
	}
}

func TestPlacementWaitsForAnOpening(t *testing.T) {
	g := newRig(t, Options{}, equal(2)...)
	first, second, third := g.submit(g.prompt(60_000)), g.submit(g.prompt(60_000)), g.submit(g.prompt(500))
	between(t, "queued", g.Queued(), 1, 1)
	g.now += time.Second
	g.Progress(g.now, second, 1)
	if g.Dispatch(g.now); g.placed(third).Replica == g.placed(first).Replica {
		t.Error("it did not go to the replica that opened")
	}
}

func TestEngineLimitIsFoundAndUnlearned(t *testing.T) {
	g := newRig(t, Options{}, equal(1)...)
	for range 8 {
		g.stream(g.prompt(10))
	}
	for range 4 {
		g.submit(g.prompt(10))
	}
	for range 2 {
		g.Observe(0, "0", Signals{Running: known(8), Waiting: known(4)})
	}
	g.submit(g.prompt(10))
	between(t, "queued at the limit", g.Queued(), 1, 1)
	g.Observe(0, "0", Signals{Running: known(12), Waiting: known(0)})
	between(t, "dispatched once more are running", len(g.Dispatch(0)), 1, 1)
}

func TestSlowStreamsHoldNobodyBack(t *testing.T) {
	fleet := equal(4)
	for i := range fleet {
		fleet[i].KVTokens = 1 << 21
	}
	onEveryEngine(t, Options{}, fleet, func(t *testing.T, g *rig) {
		for range 4000 {
			g.now += 200 * time.Microsecond
			g.stream(g.prompt(256))
		}
		between(t, "queued", g.Queued(), 0, 0)
	})
}

func TestLargeRequestDisplacesOthersOnlyIfItThenFits(t *testing.T) {
	for size, displaced := range map[int]int{300: 3, 600: 0} {
		g := newRig(t, Options{ReplicaConcurrency: 1, QueueBytes: 1000}, equal(1)...)
		g.submit(Request{})
		g.submit(Request{BodyBytes: 600})
		for range 4 {
			g.submit(Request{Batch: true, BodyBytes: 100})
		}
		_, err := g.Submit(0, Request{BodyBytes: size})
		if got := len(g.Dispatch(0)); got != displaced || errors.Is(err, ErrQueueFull) != (displaced == 0) {
			t.Errorf("%d bytes displaced %d requests and got %v", size, got, err)
		}
	}
}

func TestSaturatedModelHoldsBackNoOther(t *testing.T) {
	g := newRig(t, Options{}, twoModels()...)
	for range 40 {
		g.submit(g.prompt(100_000))
	}
	g.Dispatch(0)
	// These streams are past their TPOT objective, which keeps new requests waiting only if their model is saturated.
	for range 3000 {
		g.stream(Request{Model: "other", Tokens: 10, MaxTokens: 10, Pin: BF16, Stream: true})
	}
	if !g.names["m"].model.saturated(0) {
		t.Error("the first model is not saturated")
	}
}
