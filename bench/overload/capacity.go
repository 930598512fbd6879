package main

import (
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim"
)

// arrivals is a Poisson process, the same one for every gateway.
func arrivals(rate float64, length time.Duration) iter.Seq2[int, time.Duration] {
	return func(yield func(int, time.Duration) bool) {
		random := rand.New(rand.NewPCG(1, 1))
		for i, at := 0, time.Duration(0); at < length && yield(i, at); i++ {
			at += time.Duration(random.ExpFloat64() / rate * float64(time.Second))
		}
	}
}

// capacity is the highest rate at which 90% of requests meet the objectives, in virtual time.
// The requests are all alike, so they are dealt to the replicas in turn.
func capacity() float64 {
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
	for _, profile := range append(slices.Repeat([]sim.Profile{sim.Llama().BF16}, bf16Replicas), slices.Repeat([]sim.Profile{sim.Llama().FP8}, fp8Replicas)...) {
		engines = append(engines, sim.NewEngine(profile))
	}
	var arrived []time.Duration
	for i, at := range arrivals(rate, 5*time.Minute) {
		arrived = append(arrived, at)
		_ = engines[i%len(engines)].Submit(at, &sim.Request{ID: i, Prompt: promptTokens, Output: outputTokens}) // It fits.
	}
	met, first := 0, make([]time.Duration, len(arrived))
	for _, engine := range engines {
		for event := range engine.Advance(24 * time.Hour) {
			if i := event.Request.ID; event.First {
				first[i] = event.At
			} else if first[i]-arrived[i] <= ttftObjective && event.At-first[i] <= (outputTokens-1)*tpotObjective {
				met++
			}
		}
	}
	return float64(met) / float64(len(arrived))
}
