package calibrate

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/replay/replaytest"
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

func TestSlowerFP8HasNoBreakEven(t *testing.T) {
	model := sim.Llama()
	model.FP8 = model.BF16.Slower(1.1)
	r := calibrate(t, model, 1, Options{OutputTokens: 16, Concurrency: 2, Repeats: 2, MaxContext: 4000})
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

func TestACurvedLossIsStillALoss(t *testing.T) {
	r := &Result{}
	for input, loss := range []float64{5, 2.5, 1.2, 0.6, 0.35, 0.3} {
		bf16, fp8 := Figures{TTFT: 1, ITL: 6}, Figures{TTFT: 1, ITL: 6 + loss}
		r.Cases = append(r.Cases, Case{Concurrency: 1, Input: 256 + 1000*input*input, BF16: []Figures{bf16, bf16, bf16}, FP8: []Figures{fp8, fp8, fp8}})
	}
	if r.analyse(); r.BreakEven != nil || !strings.Contains(r.Verdict(), "slower at every length") {
		t.Error(r.Verdict())
	}
}
