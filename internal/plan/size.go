package plan

import (
	"cmp"
	"context"
	"math"
	"slices"
)

// Size returns the smallest fleet that reaches the attainment at a load, for each of several shares of FP8 replicas,
// the smallest first. A share that cannot reach it is left out. The scenario's own fleet is not used.
func (s *Scenario) Size(ctx context.Context, load float64) ([]Result, error) {
	var fleets []Result
	for _, share := range []float64{0, 0.25, 0.5, 0.75, 1} {
		best, ok, err := s.smallest(ctx, load, share)
		if err != nil {
			return nil, err
		}
		if ok && !slices.ContainsFunc(fleets, func(r Result) bool { return r.BF16 == best.BF16 && r.FP8 == best.FP8 }) {
			fleets = append(fleets, best)
		}
	}
	slices.SortStableFunc(fleets, func(a, b Result) int { return a.BF16 + a.FP8 - b.BF16 - b.FP8 })
	return fleets, nil
}

// smallest searches with the scenario's threshold. If that is automatic, it then tries to shrink a mixed fleet with fixed ones.
func (s *Scenario) smallest(ctx context.Context, load, share float64) (best Result, found bool, err error) {
	passes := func(size, threshold int) bool {
		trial := *s
		trial.FP8 = int(math.Round(share * float64(size)))
		trial.BF16, trial.Routing.FP8MinTokens = size-trial.FP8, threshold
		if err != nil {
			return false
		}
		var r Result
		if r, err = trial.run(ctx, load, s.Attainment); err != nil || r.Met < s.Attainment {
			return false
		}
		best = r
		return true
	}
	low, high := 0, 1
	for ; !passes(high, s.Routing.FP8MinTokens); low, high = high, 2*high {
		if high >= MaxReplicas || err != nil {
			return best, false, err
		}
	}
	for high-low > 1 {
		if middle := (low + high) / 2; passes(middle, s.Routing.FP8MinTokens) {
			high = middle
		} else {
			low = middle
		}
	}
	if s.Routing.FP8MinTokens == 0 && best.BF16 > 0 && best.FP8 > 0 {
		for threshold := 500; threshold <= 64_000; threshold *= 2 {
			for high > 2 && passes(high-1, threshold) {
				high--
			}
		}
	}
	return best, true, err
}

// Recommendation is the one fleet to run. It still reaches the attainment when any one of its replicas is lost.
type Recommendation struct {
	Policy       string `json:"policy"`
	BF16         int    `json:"bf16_replicas"` // with the spares
	FP8          int    `json:"fp8_replicas"`
	SpareBF16    int    `json:"spare_bf16_replicas"`
	SpareFP8     int    `json:"spare_fp8_replicas"`
	FP8MinTokens int    `json:"fp8_min_tokens,omitempty"` // the threshold to set; 0 leaves it to the gateway

	Split SplitAdvice `json:"split"`

	// Costs include the spares, and are in the currency of the price. They are left out if no price was given.
	HourlyCost       float64 `json:"cost_per_hour,omitempty"`
	MillionTokens    float64 `json:"cost_per_million_tokens,omitempty"` // input and output together
	MillionOutTokens float64 `json:"cost_per_million_output_tokens,omitempty"`
}

// Recommend chooses among fleets that Size found, and adds a spare. The price is that of a replica for an hour, or 0.
//
// Of equally small fleets it takes one without FP8, whose answers need no check, and otherwise the one with the fewest misses.
func (s *Scenario) Recommend(ctx context.Context, fleets []Result, price float64) (*Recommendation, error) {
	best := slices.MinFunc(fleets, func(a, b Result) int {
		return cmp.Or(a.BF16+a.FP8-b.BF16-b.FP8, min(a.FP8, 1)-min(b.FP8, 1), cmp.Compare(b.Met, a.Met))
	})
	r := &Recommendation{Policy: best.Policy, FP8MinTokens: best.threshold}
	var err error
	r.SpareBF16, r.SpareFP8, err = s.spares(ctx, best)
	if err != nil {
		return nil, err
	}
	r.Split, err = s.adviseSplit(ctx, best)
	if err != nil {
		return nil, err
	}
	r.BF16, r.FP8 = best.BF16+r.SpareBF16, best.FP8+r.SpareFP8
	r.HourlyCost = price * float64(r.BF16+r.FP8)
	perMillion := func(tokensPerSecond float64) float64 { return r.HourlyCost / (tokensPerSecond * 3600 / 1e6) }
	r.MillionTokens, r.MillionOutTokens = perMillion(best.InputRate+best.OutputRate), perMillion(best.OutputRate)
	return r, nil
}

// spares returns one replica if it can stand in for either precision, and otherwise one of each.
func (s *Scenario) spares(ctx context.Context, fleet Result) (bf16, fp8 int, err error) {
	if fleet.BF16 == 0 || fleet.FP8 == 0 {
		return min(fleet.BF16, 1), min(fleet.FP8, 1), nil
	}
	trial := *s
	trial.Routing.Policy, trial.Routing.FP8MinTokens = fleet.Policy, fleet.threshold
	for _, spare := range []struct{ bf16, fp8 int }{{0, 1}, {1, 0}} {
		trial.BF16, trial.FP8 = fleet.BF16+spare.bf16-spare.fp8, fleet.FP8+spare.fp8-spare.bf16
		if ok, err := trial.Sustains(ctx, fleet.load); ok || err != nil {
			return spare.bf16, spare.fp8, err
		}
	}
	return 1, 1, nil
}
