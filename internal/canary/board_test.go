package canary

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// verdictOn plays conversations of five turns, whose latencies differ far more between conversations than within one.
func verdictOn(random *rand.Rand, conversations int, slowdown, failing float64) status.Verdict {
	var b Board
	id := ID{Name: "next"}
	b.Configure(0, &config.Config{Pools: []config.Pool{{Name: id.Name, Share: new(0.2)}}})
	for c := range conversations {
		add, factor, failures := b.AddToRest, math.Exp(0.5*random.NormFloat64()), 0.0
		if c%5 == 0 {
			add, factor, failures = b.AddToCanary, factor*slowdown, failing
		}
		s := Sample{Arrival: time.Minute, Conversation: random.Uint64()}
		for turn := range 5 {
			ttft := time.Duration(factor * math.Exp(0.1*random.NormFloat64()) * float64(time.Second))
			s.Record = timing.Record{Outcome: timing.OK, Events: 9, Usage: timing.Usage{OutputTokens: 9}, TTFT: ttft, TPOT: 20 * time.Millisecond}
			s.FollowUp, s.Troubled = turn > 0, random.Float64() < failures
			add(id, &s)
		}
	}
	return b.Compare(2*time.Minute, func(ID) bool { return true })[0].Verdict
}

func TestVerdictsAreSeldomWrong(t *testing.T) {
	for name, c := range map[string]struct {
		conversations     int
		slowdown, failing float64
		verdict           status.Verdict
		least, most       int // of 100 trials
	}{
		"an equal canary is not called worse":       {100, 1, 0, status.Worse, 0, 1},
		"an equal canary passes":                    {1000, 1, 0, status.Pass, 95, 100},
		"a few conversations decide nothing":        {30, 1.5, 0, status.Undecided, 100, 100},
		"one just past the tolerance seldom passes": {500, 1.21, 0, status.Pass, 0, 6},
		"a slower canary is called worse":           {1000, 1.5, 0, status.Worse, 95, 100},
		"so is one that fails a tenth":              {300, 1, 0.1, status.Worse, 95, 100},
	} {
		random, count := rand.New(rand.NewPCG(1, 2)), 0
		for range 100 {
			if verdictOn(random, c.conversations, c.slowdown, c.failing) == c.verdict {
				count++
			}
		}
		if count < c.least || count > c.most {
			t.Errorf("%s: %d verdicts were %s", name, count, c.verdict)
		}
	}
}
