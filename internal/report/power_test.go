//go:build !race

// The race detector would make these 400 runs take minutes.

package report

import (
	"encoding/json"
	"flag"
	"testing"
	"testing/synctest"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/replay/replaytest"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

var everyLoad = flag.Bool("every-load", false, "measure the error rates of comparisons at every load, which takes minutes")

type experiment struct {
	name  string
	shape dataset.Shape
	load  replay.Load
	// At saturation, 100 requests of other data differ by too much for a slowdown of 20% to stand out every time.
	saturated bool
}

func varied(input, output int) dataset.Shape {
	return dataset.Shape{Input: input, Output: output, Spread: dataset.Spread{Input: 0.8, Output: 0.8}}
}

// simulate replays 100 requests on a simulated replica. The seed draws their lengths and arrivals.
func (e experiment) simulate(t *testing.T, seed uint64, slowdown float64) (runs []Run) {
	synctest.Test(t, func(t *testing.T) {
		model := sim.Llama()
		model.BF16 = model.BF16.Slower(slowdown)
		client, err := replay.Connect(t.Context(), replay.Server{URL: replaytest.URL, Dial: replaytest.Replica(t, replica.Options{Model: model}).Dial})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		source, _ := e.shape.Generate("random", 100, seed)
		bench, err := replay.Prepare(t.Context(), client, source, replay.Options{Seed: seed, IgnoreEOS: true, Percentiles: []float64{99}})
		if err != nil {
			t.Fatal(err)
		}
		result, err := bench.Run(t.Context(), e.load, nil)
		if err != nil {
			t.Fatal(err)
		}
		data, _ := json.Marshal(result)
		runs = mustParse(t, string(data))
	})
	return runs
}

func regressed(t *testing.T, before, after []Run) int {
	t.Helper()
	c, err := Compare(before, after, 0.05)
	if err != nil {
		t.Fatal(err)
	}
	return min(1, len(c.Regressions))
}

// Every run has other data, which is the hardest case.
func TestComparisonsRarelyInventOrMissARegression(t *testing.T) {
	const pairs = 200
	experiments := []experiment{{"short answers, 8 at once", varied(200, 8), replay.Load{Concurrency: 8}, false}}
	if shape := varied(1024, 32); *everyLoad {
		experiments = append(experiments, []experiment{
			{"1 at once", shape, replay.Load{Concurrency: 1}, false},
			{"8 at once", shape, replay.Load{Concurrency: 8}, false},
			{"32 at once", shape, replay.Load{Concurrency: 32}, true},
			{"all at once", shape, replay.Load{}, true},
			{"4 a second", shape, replay.Load{Rate: 4}, false},
			{"10 a second", shape, replay.Load{Rate: 10}, false},
			{"20 a second", shape, replay.Load{Rate: 20}, true},
		}...)
	}
	for _, e := range experiments {
		t.Run(e.name, func(t *testing.T) {
			invented, caught, caughtOnSameData, before := 0, 0, 0, e.simulate(t, 0, 1)
			for seed := range uint64(pairs) {
				equal, slower := e.simulate(t, seed+1, 1), e.simulate(t, seed+1, 1.2)
				invented, caught = invented+regressed(t, before, equal), caught+regressed(t, before, slower)
				caughtOnSameData, before = caughtOnSameData+regressed(t, equal, slower), equal
			}
			t.Logf("of %d pairs, %d equal ones are regressions, and %d slower ones; %d on the same data", pairs, invented, caught, caughtOnSameData)
			if invented > pairs*5/100 || caughtOnSameData < pairs*95/100 || caught < pairs*95/100 && !e.saturated {
				t.Error("want at most 5% of the equal pairs, and at least 95% of the slower ones")
			}
		})
	}
}

func TestRunsOfTheSameDataAreComparedRequestByRequest(t *testing.T) {
	e := experiment{shape: varied(1024, 32), load: replay.Load{Concurrency: 32}}
	before := e.simulate(t, 1, 1)
	if regressed(t, before, e.simulate(t, 1, 1.08)) != 1 || regressed(t, before, e.simulate(t, 1, 1.02)) != 0 {
		t.Error("want a regression at 8% slower, and none within the tolerance")
	}
}
