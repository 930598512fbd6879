package sim

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/workload"
)

const forever = 1000 * time.Hour

// plain takes 10 ms a step and 1 ms a prompt token.
func plain() Profile {
	return Profile{Step: 10, Prefill: 1, KVTokens: 1000, MaxModelLen: 1000, StepTokens: 100}
}

func submit(t testing.TB, e *Engine, now time.Duration, r Request) *Request {
	t.Helper()
	if err := e.Submit(now, &r); err != nil {
		t.Fatal(err)
	}
	return &r
}

// serve runs one request to its end, and returns its TTFT and TPOT in milliseconds.
func serve(t *testing.T, e *Engine, r Request) (_ *Request, ttft, tpot float64) {
	t.Helper()
	start := e.now
	served := submit(t, e, start, r)
	events := slices.Collect(e.Advance(start + forever))
	first, last := events[0].At, events[len(events)-1].At
	return served, (first - start).Seconds() * 1e3, (last - first).Seconds() * 1e3 / float64(served.Output-1)
}

func near(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance*want) {
		t.Errorf("%s is %.4g, want %.4g", what, got, want)
	}
}

func TestPrefillIsChunkedAndDelaysDecoders(t *testing.T) {
	e := NewEngine(plain())
	a := submit(t, e, 0, Request{Prompt: 10, Output: 10})
	b := submit(t, e, 25*time.Millisecond, Request{Prompt: 150, Output: 1})
	// a's second token ends at 30. Then b's prompt takes two steps, of 99 and 51 tokens.
	want := []Event{{20 * time.Millisecond, a, true, false}, {200 * time.Millisecond, b, true, true}, {260 * time.Millisecond, a, false, true}}
	if got := slices.Collect(e.Advance(forever)); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPublishedBreakEvens(t *testing.T) {
	for tokens, m := range map[int]Model{7_010: Llama(), 22_109: GPTOSS()} {
		gain := func(prompt int) float64 {
			_, _, bf16 := serve(t, NewEngine(m.BF16), Request{Prompt: prompt, Output: 10})
			_, _, fp8 := serve(t, NewEngine(m.FP8), Request{Prompt: prompt, Output: 10})
			return bf16 - fp8
		}
		if below, above := gain(tokens*98/100), gain(tokens*102/100); below >= 0 || above <= 0 {
			t.Errorf("%s: FP8 gains %v ms below %d tokens and %v above", m.Name, below, tokens, above)
		}
	}
}

func TestPublishedGapsUnderLoad(t *testing.T) {
	for want, p := range map[float64]Profile{15.18: Llama().BF16, 12.93: Llama().FP8, 8.09: GPTOSS().BF16, 7.90: GPTOSS().FP8} {
		e := NewEngine(p)
		var r *Request
		for range 8 {
			r = submit(t, e, 0, Request{Prompt: 20_000, Output: 2_000})
		}
		e.Advance(15 * time.Second)
		_, last := e.Progress(r)
		next, _ := e.NextStep()
		near(t, "ITL", (next-last).Seconds()*1e3, want, 0.03)
	}
}

func TestSlower(t *testing.T) {
	r := Request{Prompt: 20_000, Output: 100}
	_, ttft, tpot := serve(t, NewEngine(Llama().FP8), r)
	_, slowTTFT, slowTPOT := serve(t, NewEngine(Llama().Slower(4).FP8), r)
	near(t, "TTFT, all slower", slowTTFT, 4*ttft, 1e-6)
	near(t, "TPOT, all slower", slowTPOT, 4*tpot, 1e-6)
	_, slowTTFT, slowTPOT = serve(t, NewEngine(Llama().FP8.SlowerPrefill(1.5)), r)
	near(t, "TTFT, prefill slower", slowTTFT, 1.5*ttft, 0.02)
	near(t, "TPOT, prefill slower", slowTPOT, tpot, 1e-6)
}

func TestCacheEvictsTheEndOfTheOldestPrefix(t *testing.T) {
	e := NewEngine(plain())
	cached := func(ids ...uint64) int {
		r, _, _ := serve(t, e, Request{Prompt: 100 * len(ids), Output: 1, Blocks: ids, BlockSize: 100})
		return r.Cached
	}
	got := []int{cached(1, 2, 3, 4), cached(1, 2, 3, 4), cached(5, 6, 7, 8), cached(9, 10, 11, 12), cached(1, 2, 3, 4)}
	if want := []int{0, 300, 0, 0, 200}; !slices.Equal(got, want) {
		t.Errorf("cached %v, want %v", got, want)
	}
	if want := (Stats{CacheQueries: 2000, CacheHits: 500}); e.Stats() != want {
		t.Errorf("got %+v, want %+v", e.Stats(), want)
	}
}

func TestOutputIsCachedUnlessCachingIsOff(t *testing.T) {
	for off, want := range map[bool]int{false: 200, true: 0} {
		p := plain()
		p.NoPrefixCache = off
		e := NewEngine(p)
		serve(t, e, Request{Prompt: 50, Output: 200, Blocks: []uint64{1, 2}, BlockSize: 100})
		if r, _, _ := serve(t, e, Request{Prompt: 260, Output: 1, Blocks: []uint64{1, 2}, BlockSize: 100}); r.Cached != want {
			t.Errorf("caching off %v: %d tokens cached", off, r.Cached)
		}
	}
}

func TestFullCachePreemptsTheNewest(t *testing.T) {
	e := NewEngine(plain())
	older, newer := submit(t, e, 0, Request{Prompt: 300, Output: 400}), submit(t, e, 0, Request{Prompt: 300, Output: 400})
	e.Advance(4 * time.Second)
	a, _ := e.Progress(older)
	b, _ := e.Progress(newer)
	if s := e.Stats(); s.Preemptions != 1 || s.Waiting != 1 || a < 300 || b > 201 {
		t.Errorf("%+v after %d and %d tokens", s, a, b)
	}
	if events := slices.Collect(e.Advance(forever)); len(events) != 4 {
		t.Errorf("events: %v", events)
	}
}

func TestContextLimit(t *testing.T) {
	e := NewEngine(plain())
	if err := e.Submit(0, &Request{Prompt: 1000, Output: 1}); !errors.Is(err, ErrTooLong) {
		t.Errorf("a full context: %v", err)
	}
	if r, _, _ := serve(t, e, Request{Prompt: 990, Output: 500}); r.Output != 10 {
		t.Errorf("%d tokens came", r.Output)
	}
}

// churn drives a small engine through arrivals, aborts and slowdowns. look runs before each, and may advance the engine.
func churn(t *testing.T, seed uint64, look func(e *Engine, until time.Duration)) (ends []time.Duration) {
	t.Helper()
	rows, err := workload.Generate("chat", workload.Options{Seed: seed, Requests: 200, Rate: 3, MaxContext: 1000})
	if err != nil {
		t.Fatal(err)
	}
	e := NewEngine(Profile{Step: 5, Context: 1e-3, Sequence: 0.1, Prefill: 0.1, Request: 7, KVTokens: 1500, MaxModelLen: 1000, StepTokens: 128,
		HostTokens: int(seed%2) * 20_000, Restore: 0.2})
	random, requests, aborted := rand.New(rand.NewPCG(seed, 0)), []*Request{}, map[*Request]bool{}
	for i, row := range rows {
		look(e, row.Arrival)
		requests = append(requests, submit(t, e, row.Arrival, Request{Prompt: row.Prompt, Output: row.Output, Blocks: row.Blocks, BlockSize: row.BlockSize}))
		switch r := requests[max(0, i-random.IntN(4))]; random.IntN(8) {
		case 0:
			e.Abort(row.Arrival, r)
			aborted[r] = true
		case 1:
			e.SetSlowdown(row.Arrival, 0.5+random.Float64())
		}
		if usage := e.Stats().KVUsage; usage < 0 || usage > 1 {
			t.Fatalf("seed %d: KV usage %v", seed, usage)
		}
	}
	look(e, forever)
	e.Advance(forever)
	for _, r := range requests {
		tokens, last := e.Progress(r)
		if ends = append(ends, last); tokens != r.Output && !aborted[r] {
			t.Fatalf("seed %d: %d of %d tokens", seed, tokens, r.Output)
		}
	}
	if s := e.Stats(); s.Running+s.Waiting != 0 || s.KVUsage != 0 || s.Preemptions == 0 || s.CacheHits == 0 {
		t.Fatalf("seed %d ends with %+v", seed, s)
	}
	return ends
}

func TestRunsEqualSingleSteps(t *testing.T) {
	for seed := range uint64(20) {
		skipped := churn(t, seed, func(*Engine, time.Duration) {})
		stepped := churn(t, seed, func(e *Engine, until time.Duration) {
			for next, busy := e.NextStep(); busy && next <= until; next, busy = e.NextStep() {
				e.run.endAfter(e.now)
				e.Advance(next)
			}
		})
		for i := range skipped {
			if (skipped[i] - stepped[i]).Abs() > 100*time.Microsecond { // each run rounds to a nanosecond
				t.Fatalf("seed %d: request %d ends at %v in runs and at %v in steps", seed, i, skipped[i], stepped[i])
			}
		}
	}
}

func BenchmarkAgents(b *testing.B) {
	rows, err := workload.Generate("agents", workload.Options{Requests: 12_000})
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		engines := make([]*Engine, 8)
		for i := range engines {
			engines[i] = NewEngine(Llama().BF16)
		}
		for i, row := range rows {
			submit(b, engines[i%len(engines)], row.Arrival, Request{Prompt: row.Prompt, Output: row.Output, Blocks: row.Blocks, BlockSize: row.BlockSize})
		}
		for _, e := range engines {
			e.Advance(forever)
		}
	}
}
