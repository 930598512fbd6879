package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
)

const (
	stretches  = 5
	soak       = 10 * time.Minute // from this length on, a run must show flat memory
	mostGrowth = 1.1
)

// sampleMemory returns the gateway's resident megabytes at each second until ctx ends.
func sampleMemory(ctx context.Context, gateway *rig.Gateway) (samples []int64) {
	for rig.Wait(ctx, time.Now().Add(time.Second)) {
		if usage, err := gateway.Usage(); err == nil {
			samples = append(samples, int64(usage.Resident/1e6))
		}
	}
	return samples
}

// checkMemory compares the last stretch of a run with the second. In the first, caches and records fill.
func checkMemory(samples []int64) error {
	if len(samples) < stretches {
		return nil
	}
	var medians []int64
	for stretch := range slices.Chunk(samples[len(samples)%stretches:], len(samples)/stretches) {
		medians = append(medians, rig.Percentile(stretch, 0.5))
	}
	rig.Note("  median resident MB in each fifth of the run: %v", medians)
	if last := medians[stretches-1]; len(samples) >= int(soak.Seconds()) && float64(last) > mostGrowth*float64(medians[1]) {
		return fmt.Errorf("router's memory grew from %d to %d MB", medians[1], last)
	}
	return nil
}
