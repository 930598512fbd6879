package replay

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
	"github.com/kvrouter/kvrouter/internal/workload"
)

func starts(r *Result) string {
	return fmt.Sprint(collect(r.Requests, func(q Request) float64 { return q.Start }))
}

func TestLatencyCountsFromWhenARequestWasDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := scripted(t, slow(2*time.Second))
		bench := prepare(t, server, prompts(t, 3), Options{Detailed: true})
		queued := mustRun(t, bench, Load{Rate: 1, Burstiness: math.Inf(1), Concurrency: 1})
		near(t, "TTFT behind a queue", queued.Latency["ttft"].Mean, 3000, 0)
		wantWarnings(t, queued, "client_queue")
		closed := mustRun(t, bench, Load{Concurrency: 1})
		near(t, "TTFT in a closed loop", closed.Latency["ttft"].Mean, 2000, 0)
		wantWarnings(t, closed)
		if got := starts(queued) + starts(closed); got != "[1 2 3][0 2 4]" {
			t.Errorf("due at %s", got)
		}
	})
}

func TestATraceKeepsItsTimingAndItsSharing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := file(t, `{"timestamp": 1000, "input_length": 600, "output_length": 2, "hash_ids": [0, 1]}
			{"timestamp": 2000, "input_length": 5000, "output_length": 2}
			{"timestamp": 9000, "input_length": 700, "output_length": 3, "hash_ids": [0, 2]}`)
		r := mustRun(t, prepare(t, simulated(t, replica.Options{}), source, Options{Detailed: true, IgnoreEOS: true}), Load{Speed: 4})
		if got := fmt.Sprint(starts(r), r.InputTokens, r.OutputTokens, r.CachedTokens); got != "[0 2]1300 5 512" {
			t.Errorf("got %s", got)
		}
		wantWarnings(t, r, "rows_skipped")
	})
}

func TestAGeneratedTurnWaitsForTheOneBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		row := workload.Row{Prompt: 100, Output: 99, Session: 7}
		source := dataset.FromRows("chat", []workload.Row{row, {Prompt: 100, Output: 1}, row})
		r := mustRun(t, prepare(t, simulated(t, replica.Options{}), source, Options{Detailed: true, IgnoreEOS: true}), Load{})
		first, second := r.Requests[0], r.Requests[1]
		if second.Conversation != 0 || second.Turn != 2 {
			t.Errorf("got %+v", r.Requests)
		}
		near(t, "the second turn's start", second.Start, first.E2EL/1000, 1e-6)
	})
}

func TestShareGPTIsChosenAndSizedByTheTokenizer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := file(t, `[{"conversations": [{"from": "human", "value": "hi"}, {"from": "gpt", "value": "one two three four five"}]},
			{"conversations": [{"from": "human", "value": "one two three four"}, {"from": "gpt", "value": "one two three four five six"}]}]`)
		r := mustRun(t, prepare(t, simulated(t, replica.Options{}), source, Options{IgnoreEOS: true}), Load{})
		if got := fmt.Sprint(r.Completed, r.Data.Skipped, r.InputTokens, r.OutputTokens); got != "1 1 5 7" { // each with a token that opens the text
			t.Errorf("got %s", got)
		}
	})
}

func TestADurationRepeatsTheDataUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := scripted(t, slow(time.Second))
		r := mustRun(t, prepare(t, server, prompts(t, 3), Options{}), Load{Concurrency: 2, Duration: 4500 * time.Millisecond})
		if r.Completed != 10 || r.Repeated != 7 || r.Duration != 5 {
			t.Errorf("got %+v", r)
		}
	})
}

func TestArrivalsHaveTheirRateAndBurstiness(t *testing.T) {
	const n = 20_000
	for _, burstiness := range []float64{0.25, 1, 4} {
		next, gaps, last := Load{Rate: 10, Burstiness: burstiness}.schedule(1, n), distribution{}, time.Duration(0)
		for range n {
			at := next(0)
			gaps.add(ms(at - last))
			last = at
		}
		near(t, "the mean gap", gaps.mean, 100, 1e-3)
		near(t, "the gaps' deviation", gaps.stats(nil).Std, 100/math.Sqrt(burstiness), 5/math.Sqrt(burstiness))
	}
}

func TestDistributionsMatchNumPyAndStayBounded(t *testing.T) {
	var d distribution
	for _, value := range []float64{4, 1, 3, 2} {
		d.add(value)
	}
	if got := fmt.Sprintf("%.4f", []float64{d.stats(nil).Median, d.stats(nil).Std, d.percentiles(99)[0]}); got != "[2.5000 1.1180 3.9700]" {
		t.Errorf("got %s", got)
	}
	d = distribution{}
	for i := range 4 * exactSamples {
		d.add(float64(i) / exactSamples)
	}
	near(t, "the sampled p99", d.percentiles(99)[0], 3.96, 0.005)
	near(t, "values kept", float64(len(d.kept)), exactSamples, 0)
}

func TestSearchBracketsTheHighestRate(t *testing.T) {
	for _, capacity := range []float64{0, 0.3, 37, math.Inf(1)} {
		low, high, _ := Search(1, func(rate float64) (bool, error) { return rate <= capacity, nil })
		if bounded := capacity > 0 && capacity < 100; low > capacity || high < capacity || bounded && high > 1.05*low {
			t.Errorf("capacity %v: got %v to %v", capacity, low, high)
		}
	}
}

func TestAPauseBeforeTheEndCountsInTheThroughput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := scripted(t, (*call).answer)
		bench := prepare(t, server, prompts(t, 5), Options{})
		load := Load{Rate: 0.1, Burstiness: math.Inf(1), Duration: 16 * time.Second}
		near(t, "requests a second", mustRun(t, bench, load).RequestThroughput, 1.0/16, 0)
		load.Duration = time.Second
		if _, err := bench.Run(t.Context(), load, nil); err == nil || !strings.Contains(err.Error(), "no request fell due") {
			t.Errorf("a run without requests: %v", err)
		}
	})
}
