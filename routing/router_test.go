package routing

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

func TestBurstSpreads(t *testing.T) {
	onEveryEngine(t, Options{}, equal(4), func(t *testing.T, g *rig) {
		homes := g.burst(g.prompts(100, 10))
		for _, p := range equal(4) {
			between(t, "a share of 100", count(homes, p.ID), 20, 30)
		}
	})
}

func TestLongPromptAvoidsFullKV(t *testing.T) {
	onEveryEngine(t, Options{}, equal(2), func(t *testing.T, g *rig) {
		for range 8 {
			g.Observe(g.now, "0", Signals{KVUsage: known(0.95), Running: known(4)})
			g.Observe(g.now, "1", Signals{KVUsage: known(0.2), Running: known(4)})
			if g.serve(g.prompt(30_000), 4).Replica != "1" {
				t.Fatal("it went to the full replica")
			}
		}
	})
}

func TestConversationsSpreadAndStay(t *testing.T) {
	onEveryEngine(t, Options{}, equal(4), func(t *testing.T, g *rig) {
		turns := slices.Repeat([]Request{g.prompt(500)}, 20)
		var before []string
		for _, tokens := range []int{4000, 220, 220, 220} {
			for i := range turns {
				turns[i] = g.extend(turns[i], tokens)
			}
			homes := g.burst(turns)
			if before != nil && !slices.Equal(homes, before) {
				t.Fatalf("conversations moved from %v to %v", before, homes)
			}
			before = homes
		}
		for _, p := range equal(4) {
			between(t, "a share of 20", count(before, p.ID), 2, 9)
		}
	})
}

func TestRestartForgetsPrefixes(t *testing.T) {
	onEveryEngine(t, Options{}, equal(1), func(t *testing.T, g *rig) {
		q := g.prompt(8000)
		g.serve(q, 20)
		open := g.stream(q)
		between(t, "cached tokens", g.placed(open).CachedTokens, 7900, 8100)
		g.Restarted(g.now, "0")
		g.cancel(open)
		between(t, "cached tokens after the restart", g.serve(q, 20).CachedTokens, 0, 0)
	})
}

// The caller hashes the salt and the adapter into every block.
func TestSaltAndAdapterSeparateCaches(t *testing.T) {
	g := newRig(t, Options{}, equal(1)...)
	q := g.prompt(8000)
	g.serve(q, 20)
	q.Model, q.Blocks = "lora", slices.Clone(q.Blocks)
	for i := range q.Blocks {
		q.Blocks[i].Hash++
	}
	between(t, "cached blocks", g.serve(q, 20).CachedBlocks, 0, 0)
}

func TestLengthChoosesPrecision(t *testing.T) {
	onEveryEngine(t, Options{}, pair(), func(t *testing.T, g *rig) {
		for range 20 {
			short, long := g.serve(g.prompt(200), 4), g.serve(g.prompt(30_000), 4)
			if short.Precision != BF16 || long.Precision != FP8 || short.Spilled || long.Spilled {
				t.Fatalf("short: %+v\nlong: %+v", short, long)
			}
		}
	})
}

func TestPinNeverYields(t *testing.T) {
	g := newRig(t, Options{}, pair()...)
	g.SetState(0, "bf16", Down)
	q := g.prompt(100)
	q.Pin = BF16
	if _, err := g.Submit(0, q); !errors.Is(err, ErrNoReplica) {
		t.Errorf("got %v", err)
	}
	if !g.serve(g.prompt(100), 4).Spilled {
		t.Error("an unpinned request on FP8 is not marked as spilled")
	}
}

func TestRequestGoesWhereItFits(t *testing.T) {
	fleet := equal(2)
	fleet[0].Models = []Model{{Name: "m", MaxLen: 8192}}
	onEveryEngine(t, Options{}, fleet, func(t *testing.T, g *rig) {
		for _, size := range [][2]int{{20_000, 10}, {100, 20_000}, {6000, 4000}, {8000, 100}, {500_000, 0}} {
			for range 8 {
				q := g.prompt(size[0])
				q.MaxTokens = size[1]
				if p := g.serve(q, 5); p.Replica != "1" || p.Roomier {
					t.Fatalf("%v: %+v", size, p)
				}
			}
		}
	})
}

func TestReplicaWithoutMetricsIsNotTakenForIdle(t *testing.T) {
	onEveryEngine(t, Options{}, equal(3), func(t *testing.T, g *rig) {
		for range 3 {
			g.Observe(g.now, "0", Signals{})
			g.Observe(g.now, "1", Signals{KVUsage: known(0.6), Running: known(40)})
			g.Observe(g.now, "2", Signals{KVUsage: known(0.6), Running: known(40)})
		}
		between(t, "the blind replica's share of 60", count(g.burst(g.prompts(60, 10)), "0"), 12, 28)
	})
}

func TestServesWithoutMetrics(t *testing.T) {
	onEveryEngine(t, Options{}, equal(2), func(t *testing.T, g *rig) {
		g.Observe(g.now, "0", Signals{})
		g.Observe(g.now, "1", Signals{})
		between(t, "a share of 40", count(g.burst(g.prompts(40, 10)), "0"), 17, 23)
	})
}

func TestSilentReplicaGetsNoMore(t *testing.T) {
	onEveryEngine(t, Options{}, equal(2), func(t *testing.T, g *rig) {
		silent := g.placed(g.submit(g.prompt(10))).Replica
		g.now += time.Minute
		between(t, "its share of 20", count(g.burst(g.prompts(20, 10)), silent), 0, 0)
	})
}

func TestReturningReplicaWarmsUp(t *testing.T) {
	g := newRig(t, Options{}, equal(2)...)
	g.SetState(0, "0", Down)
	for range 40 {
		g.stream(g.prompt(100))
	}
	g.now += time.Minute
	g.SetState(g.now, "0", Healthy)
	between(t, "its share at first", count(g.burst(g.prompts(20, 100)), "0"), 1, 2)
	g.now += warmUp
	between(t, "its share later", count(g.burst(g.prompts(20, 100)), "0"), 15, 20)
}

func TestReloadKeepsAffinity(t *testing.T) {
	onEveryEngine(t, Options{}, equal(3), func(t *testing.T, g *rig) {
		prompts := g.prompts(12, 8000)
		homes := g.burst(prompts)
		g.stream(g.prompt(2))
		if g.Configure(Options{Policy: "fastest"}) == nil || g.Configure(Options{TTFT: time.Minute}) != nil {
			t.Fatal("want the first refused and the second taken")
		}
		for _, p := range equal(3) {
			p.Pool = "renamed"
			g.Upsert(g.now, p)
		}
		for i, q := range prompts {
			if g.serve(q, 5).Replica != homes[i] {
				t.Fatal("a prompt lost its replica")
			}
		}
	})
}

func TestShadowLevelsOff(t *testing.T) {
	for _, tokens := range []int{2, 3000} {
		g := newRig(t, Options{}, equal(1)...)
		for range 3 * maxRuns {
			g.serve(g.prompt(tokens), 1)
		}
		s := g.replicas[0].cache.gpu
		between(t, "runs", len(s.runs), 1, maxRuns)
		between(t, "tokens", s.tokens, 1, 440_000)
	}
}

func TestShortFollowUpReturnsUnderLoad(t *testing.T) {
	onEveryEngine(t, Options{}, equal(2), func(t *testing.T, g *rig) {
		if g.engine.perToken == 0 {
			return // a hit saves nothing here
		}
		first := g.prompt(15)
		home := g.serve(first, 256).Replica
		for range 4 {
			q := g.prompt(100)
			q.Avoid = []string{map[string]string{"0": "1", "1": "0"}[home]}
			g.stream(q)
		}
		if p := g.serve(g.extend(first, 280), 256); p.Replica != home || p.CachedTokens < 256 {
			t.Errorf("it left %s: %+v", home, p)
		}
	})
}

func TestHotPrefixIsCopied(t *testing.T) {
	g := newRig(t, Options{}, equal(4)...)
	system := g.prompt(8000)
	for range 80 {
		g.stream(g.extend(system, 50))
	}
	for _, s := range g.Status(g.now) {
		between(t, "a share of 80", s.InFlight, 5, 45)
	}
}

func TestIndependentRoutersAgree(t *testing.T) {
	reversed := equal(8)
	slices.Reverse(reversed)
	a, b := newRig(t, Options{Seed: 1}, equal(8)...), newRig(t, Options{Seed: 2}, reversed...)
	for _, q := range a.prompts(20, 1000) {
		if a.serve(q, 10).Replica != b.serve(q, 10).Replica {
			t.Fatal("two routers sent one cold prompt to different replicas")
		}
	}
}

func TestRetryConstraints(t *testing.T) {
	fleet := pair()
	fleet[0].Models = []Model{{Name: "m", MaxLen: 8192}}
	for name, c := range map[string]struct {
		Request
		want string
	}{
		"plain":        {Request{}, "bf16"},
		"avoid":        {Request{Avoid: []string{"bf16"}}, "fp8"},
		"avoid all":    {Request{Avoid: []string{"bf16", "fp8"}}, "bf16"},
		"prefer":       {Request{Prefer: FP8}, "fp8"},
		"pin first":    {Request{Prefer: FP8, Pin: BF16}, "bf16"},
		"longer":       {Request{LongerThan: 8192}, "fp8"},
		"only adapter": {Request{Model: "lora"}, "fp8"},
	} {
		g := newRig(t, Options{}, fleet...)
		if p := g.serve(c.Request, 1); p.Replica != c.want || p.Roomier != (c.want == "bf16" && c.Pin == "") {
			t.Errorf("%s: %+v", name, p)
		}
	}
	if _, err := newRig(t, Options{}, fleet...).Submit(0, Request{Model: "absent"}); !errors.Is(err, ErrUnknownModel) {
		t.Errorf("got %v", err)
	}
}

func TestSpill(t *testing.T) {
	for _, noSpill := range []bool{false, true} {
		g := newRig(t, Options{NoSpill: noSpill, FP8MinTokens: 1000}, pair()...)
		if spilled := count(g.burst(g.prompts(60, 500)), "fp8"); (spilled == 0) != noSpill {
			t.Errorf("NoSpill %v: %d of 60 spilled", noSpill, spilled)
		}
	}
}

func TestUnstreamedPrefillAgesOut(t *testing.T) {
	g := newRig(t, Options{}, equal(1)...)
	q := g.prompt(20_000)
	q.Stream = false
	g.submit(q)
	p := g.replicas[0]
	p.settle(0)
	between(t, "prefilling at once", p.prefilling, 1, 1)
	p.settle(2 * time.Second)
	between(t, "prefilling later", p.prefilling, 0, 0)
}

func TestFailedAttemptLeavesNoPrefix(t *testing.T) {
	g := newRig(t, Options{}, equal(1)...)
	q := g.prompt(2000)
	g.Finish(0, g.submit(q), timing.Record{Outcome: timing.Failed})
	between(t, "cached blocks", g.serve(q, 1).CachedBlocks, 0, 0)
}

func TestPolicies(t *testing.T) {
	for _, policy := range Policies() {
		t.Run(policy, func(t *testing.T) {
			g := newRig(t, Options{Policy: policy}, equal(4)...)
			prompts := g.prompts(40, 2000)
			homes, stayed := g.burst(prompts), 0
			for _, p := range equal(4) {
				between(t, "a share of 40", count(homes, p.ID), 5, 14)
			}
			for i, q := range slices.Backward(prompts) {
				if g.serve(g.extend(q, 100), 10).Replica == homes[i] {
					stayed++
				}
			}
			if blind := policy == "round-robin" || policy == "least-requests"; blind != (stayed < 30) {
				t.Errorf("%d of 40 follow-ups found their replica", stayed)
			}
		})
	}
}

func TestRoutersThatSeeEachOthersLoadAgreeOnNewConversations(t *testing.T) {
	routers := []*rig{newRig(t, Options{}, equal(4)...), newRig(t, Options{}, equal(4)...)}
	for i, g := range routers {
		g.random = newRandom(uint64(10 + i))
		for _, q := range g.prompts(5+i, 300) { // unequal loads, so that no decision is a tie
			g.stream(q)
		}
		for range 10 {
			for _, p := range equal(4) {
				g.Observe(g.now, p.ID, Signals{Running: known(6), Waiting: known(0), KVUsage: known(0.02)})
			}
		}
	}
	var homes []string
	for range 40 {
		opening := routers[0].prompt(2000)
		first, second := routers[0].submit(opening), routers[1].submit(routers[1].extend(opening, 500))
		homes = append(homes, routers[0].placed(first).Replica)
		if got := routers[1].placed(second).Replica; got != homes[len(homes)-1] {
			t.Errorf("the second turn went to %s, the first to %s", got, homes[len(homes)-1])
		}
		routers[0].cancel(first)
		routers[1].cancel(second)
	}
	between(t, "one replica's share", count(homes, "0"), 3, 20)
}
