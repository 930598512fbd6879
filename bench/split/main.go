// Split compares, in simulation, deciding for each request with always and never splitting prefill from decode.
// Each gets the same GPUs, and its best number of replicas that only prefill.
package main

import (
	"context"
	"fmt"
	"log"
	"runtime/debug"
	"strings"
	"time"

	flag "github.com/spf13/pflag"

	"github.com/kvrouter/kvrouter/internal/plan"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/routing"
)

func main() {
	s := plan.Scenario{Model: sim.Llama(), Attainment: 0.9, Routing: routing.Options{TTFT: 5 * time.Second}}
	workloads := flag.String("workloads", "documents,mooncake", "workloads, as for router plan")
	flag.IntVar(&s.BF16, "bf16", 8, "replicas with a BF16 KV cache")
	flag.IntVar(&s.FP8, "fp8", 0, "replicas with an FP8 KV cache")
	flag.DurationVar(&s.Routing.TPOT, "tpot", 20*time.Millisecond, "objective for the time per output token")
	flag.Float64Var(&s.Link, "transfer-speed", sim.DefaultLink, "gigabytes a second between replicas")
	flag.Uint64Var(&s.Routing.Seed, "seed", 0, "seed of the generated workloads")
	prefillers := flag.IntSlice("prefillers", []int{0, 1, 2, 3, 4, 5}, "numbers of replicas that only prefill")
	flag.Parse()
	debug.SetGCPercent(400)
	for name := range strings.SplitSeq(*workloads, ",") {
		if err := compare(context.Background(), s, name, *prefillers); err != nil {
			log.Fatal(err)
		}
	}
}

func compare(ctx context.Context, s plan.Scenario, workload string, prefillers []int) (err error) {
	replicas := s.BF16 + s.FP8
	s.Rows, _, err = (plan.Source{Name: workload, Seed: s.Routing.Seed}).Load(ctx, replicas)
	if err != nil {
		return err
	}
	never, _, err := s.Capacity(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("%s: never %.2f", workload, never.Rate)
	best := map[routing.Splitting]float64{}
	for _, s.Routing.Split = range []routing.Splitting{routing.SplitAlways, ""} {
		s.Splits = true
		for _, s.Prefillers = range prefillers {
			// A layout is searched only if it beats the best so far, and comes near to never splitting.
			// Replicas of both roles that decide for each request are always searched.
			guess := max(best[s.Routing.Split], 0.95*never.Rate)
			if better, err := s.Sustains(ctx, guess); err != nil {
				return err
			} else if !better && (s.Prefillers > 0 || s.Routing.Split != "") {
				continue
			}
			r, _, err := s.CapacityNear(ctx, guess)
			if err != nil {
				return err
			}
			fmt.Printf("\n  %s with %d prefillers: %.2f, %.0f%% split, %.0f%% cache hits", r.Split.Mode, s.Prefillers, r.Rate, 100*r.Split.Share, 100*r.HitRate)
			best[s.Routing.Split] = max(best[s.Routing.Split], r.Rate)
		}
	}
	fmt.Printf("\n  auto over the better of the two: %.3f\n", best[""]/max(never.Rate, best[routing.SplitAlways]))
	return nil
}
