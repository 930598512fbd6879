package calibrate

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/replay/replaytest"
	"github.com/kvrouter/kvrouter/internal/report"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

func start(t *testing.T, model sim.Model, fp8 bool, perChunk int) replay.Server {
	t.Helper()
	return replay.Server{URL: replaytest.URL, Dial: replaytest.Replica(t, replica.Options{Model: model, FP8: fp8, TokensPerChunk: perChunk}).Dial}
}

func calibrate(t *testing.T, model sim.Model, perChunk int, o Options) (result *Result) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		var err error
		if result, err = Run(t.Context(), start(t, model, false, perChunk), start(t, model, true, perChunk), o); err != nil {
			t.Fatal(err)
		}
	})
	return result
}

func within(t *testing.T, what string, got, want, share float64) {
	t.Helper()
	if !(math.Abs(got-want) <= share*want) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func TestRecoversThePublishedProfiles(t *testing.T) {
	for _, model := range []sim.Model{sim.Llama(), sim.GPTOSS()} {
		r := calibrate(t, model, 1, Options{OutputTokens: 64, Concurrency: 8, Repeats: 2, MaxContext: 40_000})
		if r.BreakEven == nil {
			t.Fatal(r.Verdict())
		}
		within(t, "the break-even", float64(*r.BreakEven), (model.FP8.Step-model.BF16.Step)/(model.BF16.Context-model.FP8.Context), 0.02)
		fitted, err := r.Profile()
		if err != nil {
			t.Fatal(err)
		}
		got, want := fitted.FP8, model.FP8
		within(t, "step", got.Step, want.Step, 0.01)
		within(t, "context", got.Context, want.Context, 0.01)
		within(t, "loaded context", got.LoadedContext, max(want.LoadedContext, want.Context), 0.05)
		within(t, "prefill", got.Prefill, want.Prefill, 0.05)
		within(t, "prefill squared", got.PrefillSquare, want.PrefillSquare, 0.15)
		within(t, "KV tokens", float64(got.KVTokens), float64(want.KVTokens), 0)

		data, _ := json.Marshal(r)
		saved, err := Parse(data)
		var page strings.Builder
		if err != nil || saved.Page().Write(&page, report.HTML) != nil || strings.Count(page.String(), "<svg") != 4 {
			t.Errorf("%v; the page has %d charts", err, strings.Count(page.String(), "<svg"))
		}
		if want := fmt.Sprint("fp8_min_tokens: ", *r.BreakEven); !strings.Contains(saved.Advice(), want) {
			t.Errorf("no %q in %q", want, saved.Advice())
		}
	}
}

func TestT10_SlowerFP8HasNoBreakEven(t *testing.T) {
	model := sim.Llama()
	model.FP8 = model.BF16.Slower(1.1)
	r := calibrate(t, model, 1, Options{OutputTokens: 16, Concurrency: 1, Repeats: 2, MaxContext: 16_000})
	data, _ := json.Marshal(r)
	if !strings.Contains(string(data), `"break_even_tokens":null`) || !strings.Contains(r.Verdict(), "slower at every length") || strings.Contains(r.Advice(), "fp8_min_tokens") {
		t.Errorf("%s\n%s\n%s", r.Verdict(), r.Advice(), data)
	}
}

func TestRefusesWhatCannotBeMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		model, o := sim.Llama(), Options{OutputTokens: 16, Concurrency: 1, Repeats: 2, Preset: PresetName}
		model.FP8.MaxModelLen = 8192
		bf16, fp8 := start(t, model, false, 1), start(t, model, true, 1)
		if _, err := Run(t.Context(), fp8, bf16, o); !strings.Contains(fmt.Sprint(err), "swap") {
			t.Errorf("swapped replicas: %v", err)
		}
		if _, err := Run(t.Context(), bf16, fp8, o); !strings.Contains(fmt.Sprint(err), "limit is 8192") {
			t.Errorf("the preset on a short context: %v", err)
		}
	})
}

func TestNoiseRarelyInventsOrHidesABreakEven(t *testing.T) {
	random, invented, covered := rand.New(rand.NewPCG(1, 2)), 0, 0
	noisy := func(loss Line) *Result {
		r := &Result{}
		for _, input := range []int{256, 2800, 10_000, 23_000, 41_000, 63_000} {
			c := Case{Concurrency: 1, Input: input}
			for range 3 {
				c.BF16 = append(c.BF16, Figures{TTFT: 1, ITL: 6 + 0.03*random.NormFloat64()})
				c.FP8 = append(c.FP8, Figures{TTFT: 1, ITL: 6 + loss.at(c.context()) + 0.03*random.NormFloat64()})
			}
			r.Cases = append(r.Cases, c)
		}
		r.analyse()
		return r
	}
	for range 20 {
		if noisy(Line{}).BreakEven != nil {
			invented++
		}
		if interval := noisy(Line{0.14, -2e-5}).Interval; interval != nil && interval[0] <= 7000 && 7000 <= interval[1] {
			covered++
		}
	}
	if invented > 1 || covered < 17 {
		t.Errorf("of 20, %d equal pools got a break-even, and %d intervals held the true one", invented, covered)
	}
}

func TestThePresetShowsALossThatOneRequestHides(t *testing.T) {
	model := sim.Llama()
	model.FP8.LoadedContext = 1.4 * model.BF16.LoadedContext
	r := calibrate(t, model, 16, Options{OutputTokens: 17, Concurrency: 1, Repeats: 2, MaxContext: 16_000, Preset: PresetName})
	within(t, "BF16's ITL under the preset", r.Cases[len(r.Cases)-1].median(0, itl), 15.18, 0.03) // as published
	if r.BreakEven == nil || len(r.Warnings) != 1 || r.Warnings[0].Code != "fp8_slower_under_load" {
		t.Errorf("%s %v", r.Verdict(), r.Warnings)
	}
}
