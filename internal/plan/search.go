package plan

import (
	"context"
	"math"

	"github.com/kvrouter/kvrouter/internal/agents"
)

const (
	precision  = 1.01     // of a capacity
	lowestRate = 1.0 / 64 // of the rows' own rate: what fails there fails for another reason than load
)

// Answer answers a question for the scenario's policy. AskCapacity needs no rate.
func (s *Scenario) Answer(ctx context.Context, q Question, rate float64) ([]Result, error) {
	var r Result
	var err error
	switch q {
	case AskSize:
		return s.Size(ctx, rate)
	case AskCapacity:
		r, _, err = s.Capacity(ctx)
	case AskCompare:
		r, err = s.Run(ctx, rate)
	}
	return []Result{r}, err
}

// Capacity returns the run at the highest load that reaches the attainment. If none does, it returns the run at the
// lowest load tried, and false.
func (s *Scenario) Capacity(ctx context.Context) (Result, bool, error) {
	if s.closed() {
		return s.mostAgents(ctx)
	}
	return s.search(ctx, s.OwnRate(), 2)
}

// mostAgents doubles the agents until they miss the attainment, and then bisects to one agent or 2%.
func (s *Scenario) mostAgents(ctx context.Context) (best Result, found bool, err error) {
	const firstGuess = 8 // for each replica
	low, high, n := 0, agents.MaxAgents+1, firstGuess*(s.BF16+s.FP8)
	for ; high-low > max(1, low/50); n = min(2*n, (low+high)/2) {
		r, err := s.Run(ctx, float64(n))
		if err != nil {
			return r, false, err
		}
		if r.Met >= s.Attainment {
			best, found, low = r, true, n
		} else if high = n; !found {
			best = r
		}
	}
	return best, found, nil
}

// CapacityNear is Capacity in fewer runs, given a good guess.
func (s *Scenario) CapacityNear(ctx context.Context, guess float64) (Result, bool, error) {
	return s.search(ctx, guess, math.Pow(precision, 4))
}

// Sustains reports whether the attainment is reached at a load.
func (s *Scenario) Sustains(ctx context.Context, rate float64) (bool, error) {
	r, err := s.run(ctx, rate, s.Attainment)
	return r.Met >= s.Attainment, err
}

// search brackets the capacity in growing steps, and then bisects.
func (s *Scenario) search(ctx context.Context, rate, step float64) (Result, bool, error) {
	var best Result
	for low, high := 0.0, math.Inf(1); high > low*precision*(1+1e-9); step *= step {
		r, err := s.run(ctx, rate, s.Attainment)
		if err != nil {
			return r, false, err
		}
		if r.Met >= s.Attainment {
			best, low = r, rate
		} else {
			high = rate
		}
		switch {
		case math.IsInf(high, 1):
			rate *= min(step, 2)
		case low > 0:
			rate = math.Sqrt(low * high)
		case rate > s.OwnRate()*lowestRate:
			rate /= min(step, 4)
		default:
			r, err := s.Run(ctx, rate)
			return r, false, err
		}
	}
	return best, true, nil
}
