package rig

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/workload"
)

// The fleet of the benchmarks that load one, its requests, and their objectives, which are router's defaults.
const (
	BF16Replicas  = 2
	FP8Replicas   = 2
	PromptTokens  = 2000
	OutputTokens  = 100
	TTFTObjective = 5 * time.Second
	TPOTObjective = 50 * time.Millisecond
	Patience      = 20 * time.Second // then a client hangs up
)

// Body is the request numbered i, which shares no prefix with any other.
func Body(i int) []byte { return BodyOf(workload.Row{Prompt: PromptTokens, Output: OutputTokens}, i) }

// BodyOf is the streamed chat request for a workload's row. Prose needs no escapes.
func BodyOf(row workload.Row, i int) []byte {
	return fmt.Appendf(nil, `{"model":%q,"messages":[{"role":"user","content":"%s"}],"max_tokens":%d,"stream":true}`,
		sim.Llama().Name, workload.Prose{}.Text(row, i), row.Output)
}

// Arrivals is a Poisson process, the same one for a seed.
func Arrivals(seed uint64, rate float64, length time.Duration) iter.Seq2[int, time.Duration] {
	return func(yield func(int, time.Duration) bool) {
		random := rand.New(rand.NewPCG(seed, 1))
		for i, at := 0, time.Duration(0); at < length && yield(i, at); i++ {
			at += time.Duration(random.ExpFloat64() / rate * float64(time.Second))
		}
	}
}

// Capacity is the highest rate at which 90% of requests meet the objectives, in virtual time.
// The requests are all alike, so they are dealt to the replicas in turn.
func Capacity() float64 {
	low, high := 1.0, 200.0
	for high-low > 0.05 {
		if rate := (low + high) / 2; shareMet(rate) >= 0.9 {
			low = rate
		} else {
			high = rate
		}
	}
	return low
}

func shareMet(rate float64) float64 {
	var engines []*sim.Engine
	for _, profile := range append(slices.Repeat([]sim.Profile{sim.Llama().BF16}, BF16Replicas), slices.Repeat([]sim.Profile{sim.Llama().FP8}, FP8Replicas)...) {
		engines = append(engines, sim.NewEngine(profile))
	}
	var arrived []time.Duration
	for i, at := range Arrivals(1, rate, 5*time.Minute) {
		arrived = append(arrived, at)
		_ = engines[i%len(engines)].Submit(at, &sim.Request{ID: i, Prompt: PromptTokens, Output: OutputTokens}) // It fits.
	}
	met, first := 0, make([]time.Duration, len(arrived))
	for _, engine := range engines {
		for event := range engine.Advance(24 * time.Hour) {
			if i := event.Request.ID; event.First {
				first[i] = event.At
			} else if first[i]-arrived[i] <= TTFTObjective && event.At-first[i] <= (OutputTokens-1)*TPOTObjective {
				met++
			}
		}
	}
	return float64(met) / float64(len(arrived))
}
