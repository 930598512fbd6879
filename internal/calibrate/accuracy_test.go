//go:build !race

// These tests send millions of tokens, which the race detector makes twenty times dearer. The others take the same paths.

package calibrate

import (
	"encoding/json"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/report"
	"github.com/kvrouter/kvrouter/internal/sim"
)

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
		if err != nil || saved.Page().Write(&page, report.HTML) != nil || strings.Count(page.String(), "<figure>") != 4 {
			t.Errorf("%v; the page has %d charts", err, strings.Count(page.String(), "<figure>"))
		}
		if want := fmt.Sprint("fp8_min_tokens: ", *r.BreakEven); !strings.Contains(saved.Advice(), want) {
			t.Errorf("no %q in %q", want, saved.Advice())
		}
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
