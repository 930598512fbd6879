package plan

import (
	"context"
	"fmt"
	"io"
	"math"
)

// SplitAdvice says whether splitting prefill from decode makes a fleet smaller. Its counts leave out the spares.
type SplitAdvice struct {
	Link       float64 `json:"transfer_gb_per_s"`
	Saved      int     `json:"saved_replicas"` // 0 if splitting does not pay; the rest is then left out
	BF16       int     `json:"bf16_replicas,omitempty"`
	FP8        int     `json:"fp8_replicas,omitempty"`
	Prefillers int     `json:"prefill_replicas,omitempty"` // of those; with none, all have the role both
}

// adviseSplit shrinks a fleet one replica at a time, for as long as some share of prefillers still meets the objectives.
func (s *Scenario) adviseSplit(ctx context.Context, fleet Result) (SplitAdvice, error) {
	advice, trial, whole := SplitAdvice{Link: s.link()}, *s, fleet.BF16+fleet.FP8
	trial.Splits, trial.Routing.Policy, trial.Routing.FP8MinTokens = true, fleet.Policy, fleet.threshold
	for size := whole - 1; size >= 2; size -= 1 + size/32 {
		trial.FP8 = int(math.Round(float64(size*fleet.FP8) / float64(whole)))
		trial.BF16 = size - trial.FP8
		if found, err := trial.findPrefillers(ctx, fleet.load); !found || err != nil {
			return advice, err
		}
		advice.Saved, advice.BF16, advice.FP8, advice.Prefillers = whole-size, trial.BF16, trial.FP8, trial.Prefillers
	}
	return advice, nil
}

// findPrefillers sets the fewest prefillers with which the fleet sustains the load, and reports whether there are such.
func (s *Scenario) findPrefillers(ctx context.Context, load float64) (bool, error) {
	const mostEighths = 6
	size, tried := s.BF16+s.FP8, -1
	for eighths := range mostEighths + 1 {
		s.Prefillers = size * eighths / 8
		if s.Prefillers == tried {
			continue
		}
		tried = s.Prefillers
		if ok, err := s.Sustains(ctx, load); ok || err != nil {
			return ok, err
		}
	}
	return false, nil
}

func (a SplitAdvice) sentence() string {
	if a.Saved == 0 {
		return fmt.Sprintf("Do not split prefill from decode: at %g GB/s it saves no replica.", a.Link)
	}
	roles := "all of the role both"
	if a.Prefillers > 0 {
		roles = fmt.Sprintf("%d to prefill and %d to decode", a.Prefillers, a.BF16+a.FP8-a.Prefillers)
	}
	return fmt.Sprintf("Splitting prefill from decode at %g GB/s saves %d: before spares, it takes %s, %s.", a.Link, a.Saved, replicas(a.BF16, a.FP8), roles)
}

// writeSplits says how much each run with connectors has split.
func writeSplits(w io.Writer, results []Result) {
	for i, x := range results {
		if x.Split == nil {
			return
		}
		if i == 0 {
			fmt.Fprintf(w, "\n%d of the replicas only prefill, and KV moves at %g GB/s.\n", x.Split.Prefillers, x.Split.Link)
		}
		fmt.Fprintf(w, "%s split %.0f%% of the requests.\n", x.Policy, 100*x.Split.Share)
	}
}
