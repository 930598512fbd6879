package quality

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/quality/qualitytest"
	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/report"
)

type model = qualitytest.Model

func source(items ...dataset.Item) dataset.Source {
	return dataset.Source{Name: "rows", Format: dataset.Prompts, Items: func(yield func(dataset.Item, error) bool) {
		_ = slices.ContainsFunc(items, func(item dataset.Item) bool { return !yield(item, nil) })
	}}
}

func question(text string) dataset.Item { return dataset.Item{Turns: []string{text}} }

// compare tries prompts of up to 512 and 1,136 tokens. Without items, it has eight questions.
func compare(t *testing.T, baseline, candidate model, items ...dataset.Item) (*Result, error) {
	t.Helper()
	for i := 0; len(items) == i && i < 8; i++ {
		items = append(items, question(fmt.Sprint("Count to ", i)))
	}
	return Run(t.Context(), replay.Server{URL: baseline.Start(t)}, replay.Server{URL: candidate.Start(t)}, source(items...), Options{
		Prompts: 8, PaddedPrompts: 6, OutputTokens: 32, Concurrency: 4, Limits: Limits{ExtraLoss: 0.02, Disagreement: 0.1},
		Progress: func(string, int) (step, finish func()) { return func() {}, func() {} },
	})
}

func codes(r *Result) (list []string) {
	for _, w := range r.Warnings {
		list = append(list, w.Code)
	}
	return list
}

func TestVerdicts(t *testing.T) {
	for name, c := range map[string]struct {
		baseline, candidate model
		want, says          string // the verdict, the length that passed, whether it differs, and the warnings
	}{
		"equal":                     {model{}, model{}, "pass 1200 false []", "no difference was found"},
		"equal, with noise":         {model{Jitter: 0.02}, model{Jitter: 0.02}, "pass 1200 false []", "no difference was found"},
		"equal but for batches":     {model{}, model{BatchError: 3}, "pass 1200 false []", "no difference was found"},
		"a small error":             {model{}, model{FP8: true, Error: 0.1}, "pass 1200 true []", "--kv-cache-dtype fp8 --max-model-len 1200"},
		"a large error":             {model{}, model{Error: 3}, "fail 0 true []", "No setting is recommended"},
		"an error in long contexts": {model{}, model{Error: 3, ErrorFrom: 600}, "fail 576 true []", "--max-model-len 576"},
		"an error near the limit":   {model{}, model{Error: 0.8}, "undecided 0 true []", "narrow the intervals"},
		"prefill hides the error":   {model{}, model{Error: 3, ExactInPrefill: true}, "fail 0 true [hidden_gap]", "one at a time"},
		"it forgets":                {model{}, model{Forgets: true}, "fail 0 false []", "retrieval check passes 0 of 6 times"},
		"it repeats":                {model{}, model{Repeats: true}, "fail 0 false []", "no repeats check passes 0 of 14 times"},
		"it breaks JSON":            {model{}, model{BreaksJSON: true}, "fail 0 false []", "tool call check passes 0 of 6 times"},
		"it refuses tools":          {model{}, model{RefusesTools: true}, "fail 0 false [tool_calls_candidate_refused]", "no tool parser is set"},
		"both forget":               {model{Forgets: true}, model{Forgets: true}, "pass 1200 false [retrieval_not_shown]", "baseline fails"},
		"FP8 without a gap":         {model{}, model{FP8: true}, "pass 1200 false [no_gap]", "may hide the gap"},
		"it dies on long prompts":   {model{}, model{FailsFrom: 700}, "undecided 576 false [interrupted]", "the engine died"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, err := compare(t, c.baseline, c.candidate)
			if err != nil {
				t.Fatal(err)
			}
			var text strings.Builder
			if err := r.Page().Write(&text, report.Text); err != nil {
				t.Fatal(err)
			}
			if got := fmt.Sprintf("%s %d %t %v", r.Verdict, r.UpTo, r.Differs, codes(r)); got != c.want || !strings.Contains(text.String(), c.says) {
				t.Errorf("got %s, want %s and %q:\n%s", got, c.want, c.says, &text)
			}
			if (r.Control.Change > 0) != (c.baseline.Jitter > 0) {
				t.Errorf("the control is %+v", r.Control)
			}
		})
	}
}

func TestALengthCountsOnlyWhileTheSumsOfItsChecksPass(t *testing.T) {
	type length struct{ lost, kept int } // of the baseline's tool calls
	for want, lengths := range map[string][]length{
		"FAIL: with prompts of up to 400 tokens":          {{4, 16}, {4, 16}, {4, 16}, {20, 0}},
		"FAIL: over all lengths":                          {{4, 16}, {4, 16}, {4, 16}},
		"UNDECIDED: over all lengths":                     {{1, 0}, {1, 0}},
		"UNDECIDED: over all prompts of up to 200 tokens": {{1, 0}, {1, 0}, {0, 20}},
	} {
		var r Result
		var all []*trial
		for i, l := range lengths {
			calls := slices.Concat(slices.Repeat([]sides[bool]{{true, true, false}}, l.lost), slices.Repeat([]sides[bool]{{true, true, true}}, l.kept))
			all = append(all, &trial{passed: map[string][]sides[bool]{ToolCalls: calls}}, new(trial)) // An interval needs two prompts.
			figures := newFigures(all[2*i:])
			r.Lengths = append(r.Lengths, Length{PromptTokens: 100 * (i + 1), ContextTokens: 100 * (i + 1), Verdict: figures.Checks[0].verdict(), Figures: figures})
		}
		if r.conclude(all); r.UpTo != 100 || !strings.HasPrefix(r.Summary(), want) {
			t.Errorf("got %q, want %q and 100 tokens", r.Summary(), want)
		}
	}
}

func TestWhatCannotBeComparedIsRefused(t *testing.T) {
	for want, candidate := range map[string]model{
		"different tokenizers": {OtherTokenizer: true}, "busy with other requests": {Busy: true}, "there is no result": {FailsFrom: 100},
	} {
		if _, err := compare(t, model{}, candidate); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRowsThatAreLeftOutAreNamed(t *testing.T) {
	r, err := compare(t, model{}, model{}, question("one"), question("one"), question(strings.Repeat("long ", 2000)),
		dataset.Item{Turns: []string{"two", "three"}, Unused: []string{"topic"}})
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"1 with over 1136 tokens, 1 with the same prompt", `["later turns" "topic"]`, "the data has 2"} {
		if !strings.Contains(fmt.Sprint(r.Warnings), want) {
			t.Errorf("no %q in %v", want, r.Warnings)
		}
	}
}

// The tokens of one answer share an offset, so an interval that counted tokens would cover the truth far less often.
func TestIntervalsCoverTheTruth(t *testing.T) {
	const runs, truth = 1000, 0.01
	random, covered := rand.New(rand.NewPCG(1, 1)), 0
	for range runs {
		gaps := make([]gap, 20)
		for i := range gaps {
			offset := 0.05 * random.NormFloat64()
			for range 20 + random.IntN(40) {
				gaps[i].extraLoss.add(truth + offset + 0.1*random.NormFloat64())
			}
		}
		if i := estimateOf(gaps, extraLoss).interval(); i[0] <= truth && truth <= i[1] {
			covered++
		}
	}
	if covered < 925 || covered > 975 {
		t.Errorf("%d of %d intervals cover it", covered, runs)
	}
}
