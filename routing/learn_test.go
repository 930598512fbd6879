package routing

import (
	"testing"
	"time"
)

func TestFitLearnsAnyEngine(t *testing.T) {
	for _, e := range []engine{gpu(), gpu().times(100), gpu().times(0.2), {0.02, 200e-6, 3e-3, 10e-9}} {
		for _, stream := range []bool{true, false} {
			g := newRig(t, Options{}, equal(2)...)
			g.engine = e
			for i := range 400 {
				q := g.prompt(100 << (i % 8))
				q.Stream = stream
				ticket := g.submit(q)
				r := g.record(ticket, 10<<(i%5))
				r.Events = (r.Events + 3) / 4
				if !stream { // four tokens a chunk
					r.Events, r.TTFT, r.TPOT = 0, 0, 0
				}
				g.complete(ticket, r)
			}
			f := g.Forecast()
			if !f.Trusted {
				t.Errorf("%v: %+v", e, f)
			}
			between(t, "prefill rate over the truth", f.Pools[0].PrefillTokensPerSecond*e.perToken, 0.85, 1.15)
			between(t, "step over the truth", f.Pools[0].Step.Seconds()/(e.gap+4096*e.perContext), 0.85, 1.15)
		}
	}
}

func TestBadFitLosesTrustAndRegainsIt(t *testing.T) {
	g := newRig(t, Options{}, equal(2)...)
	g.train(100)
	for i := range 100 {
		g.engine = gpu().times([]float64{0.1, 10}[i%2])
		g.train(1)
	}
	if g.Forecast().Trusted {
		t.Error("a fit of erratic latencies is trusted")
	}
	g.engine = gpu().times(3)
	if g.train(300); !g.Forecast().Trusted {
		t.Errorf("the fit did not recover: %+v", g.Forecast())
	}
}

func TestSlowReplicaGetsLess(t *testing.T) {
	g := newRig(t, Options{Policy: "round-robin"}, equal(2)...)
	for range 400 {
		ticket := g.submit(g.prompt(100 << g.random.IntN(6)))
		g.engine = gpu()
		if g.placed(ticket).Replica == "0" {
			g.engine = gpu().times(2)
		}
		g.complete(ticket, g.record(ticket, 100))
	}
	status := g.Status(g.now)
	between(t, "its slowdown", status[0].Slowdown/status[1].Slowdown, 1.5, 2.5)
	if err := g.Configure(Options{}); err != nil {
		t.Fatal(err)
	}
	between(t, "its share of 100", count(g.burst(g.prompts(100, 500)), "0"), 0, 38)
}

func TestBreakEvenFollowsTheFit(t *testing.T) {
	for name, c := range map[string]struct {
		fp8         engine
		least, most int
	}{
		"alike":          {gpu(), 7000, 7000},
		"always slower":  {gpu().times(1.3), 0, 0},
		"always faster":  {gpu().times(0.7), 1, 500},
		"wins when long": {engine{5e-3, 20e-6, 14e-3, 10e-9}, 10_000, 45_000},
	} {
		g := newRig(t, Options{}, pair()...)
		for i := range 1200 {
			q := g.prompt(100 << (i / 2 % 11))
			q.Pin, g.engine = BF16, gpu()
			if i%2 == 1 {
				q.Pin, g.engine = FP8, c.fp8
			}
			g.serve(q, 100)
		}
		f := g.Forecast()
		between(t, name, f.FP8MinTokens, c.least, c.most)
		if f.FP8Overflow != (c.most == 0) || f.FP8Overflow && g.serve(g.prompt(30_000), 4).Precision != BF16 {
			t.Errorf("%s: %+v", name, f)
		}
	}
}

func TestBytesPerTokenAreLearned(t *testing.T) {
	g := newRig(t, Options{}, equal(1)...)
	for i := range 40 {
		q := g.prompt(1000)
		q.Media = i % 2
		ticket := g.submit(q)
		r := g.record(ticket, 10)
		r.PromptTokens = 2000 + 9000*q.Media
		g.complete(ticket, r)
	}
	between(t, "prompt tokens", g.serve(g.prompt(5000), 1).PromptTokens, 9800, 10_200)
}

func TestMissedHitsCorrectTheShadow(t *testing.T) {
	for _, inReplies := range []bool{true, false} {
		g := newRig(t, Options{}, equal(1)...)
		q, queries, hits := g.prompt(4000), 0.0, 0.0
		repeat := func(cached int) (expected int) {
			for range 150 {
				ticket := g.submit(q)
				r := g.record(ticket, 10)
				if inReplies {
					r.CachedKnown, r.CachedTokens = true, cached
				}
				expected = g.complete(ticket, r).CachedTokens
				queries, hits, g.now = queries+4000, hits+float64(cached), g.now+time.Second
				g.Observe(g.now, "0", Signals{CacheQueries: known(queries), CacheHits: known(hits)})
			}
			return expected
		}
		between(t, "tokens expected of a replica that finds none", repeat(0), 0, 100)
		between(t, "and once it finds them", repeat(3984), 3900, 4000)
	}
}

func TestNoPrefixCache(t *testing.T) {
	fleet := equal(1)
	fleet[0].NoPrefixCache = true
	g := newRig(t, Options{}, fleet...)
	q := g.prompt(4000)
	g.serve(q, 1)
	between(t, "cached tokens", g.serve(q, 1).CachedTokens, 0, 0)
}

func twoModels() []Replica {
	fleet := pair()
	for _, p := range pair() {
		p.ID, p.Models = "other-"+p.ID, []Model{{Name: "other", MaxLen: 131_072}}
		fleet = append(fleet, p)
	}
	return fleet
}

func TestEachModelHasItsOwnBreakEven(t *testing.T) {
	g := newRig(t, Options{}, twoModels()...)
	for i := range 2400 {
		q := g.prompt(100 << (i / 4 % 11))
		q.Model, q.Pin, g.engine = []string{"m", "other"}[i/2%2], []Precision{BF16, FP8}[i%2], gpu()
		if q.Model == "m" && q.Pin == FP8 {
			g.engine = gpu().times(1.3)
		}
		g.serve(q, 100)
	}
	f := g.Forecast()
	if !f.FP8Overflow || f.FP8MinTokens != 0 {
		t.Errorf("the forecast is not the first model's: %+v", f)
	}
	for _, p := range f.Pools {
		if want := map[string]int{"m": 0, "other": 7000}[p.Model]; p.FP8MinTokens != want || p.FP8Overflow != (want == 0) {
			t.Errorf("want %d: %+v", want, p)
		}
	}
	for model, want := range map[string]Precision{"m": BF16, "lora": BF16, "other": FP8} {
		q := g.prompt(30_000)
		q.Model = model
		if got := g.serve(q, 4).Precision; got != want {
			t.Errorf("a long prompt for %s went to %s", model, got)
		}
	}
}
