// Matrix prints the capacity tables of docs/benchmarks.md: every policy on every workload and fleet.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"runtime/debug"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/plan"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/routing"
)

func main() {
	engine := flag.String("engine", "llama", "llama, gpt-oss, slow-fp8-prefill or slow")
	workloads := flag.String("workloads", "mooncake,azure,chat,agents,tenants,documents", "workloads, as for router plan")
	fleets := flag.String("fleets", "4+4,8+0,16+16", "fleets, as BF16+FP8")
	seed := flag.Uint64("seed", 0, "seed of the generated workloads")
	store := flag.String("store", "", "JSON file that keeps the other policies' results between runs")
	searched := flag.String("peers", strings.Join(routing.Policies()[1:], ","), "policies whose capacity is found; the others' only where it is the best")
	flag.Parse()
	debug.SetGCPercent(400)
	if err := run(*engine, strings.Split(*workloads, ","), strings.Split(*fleets, ","), strings.Split(*searched, ","), *seed, *store); err != nil {
		log.Fatal(err)
	}
}

func engineNamed(name string) (sim.Model, error) {
	m := sim.Llama()
	switch name {
	case "llama":
	case "gpt-oss":
		m = sim.GPTOSS()
	case "slow-fp8-prefill":
		m.FP8 = m.FP8.SlowerPrefill(1.5)
	case "slow":
		m = m.Slower(4)
	default:
		return m, fmt.Errorf("unknown engine %q", name)
	}
	return m, nil
}

func run(engine string, workloads, fleets, searched []string, seed uint64, path string) error {
	ctx := context.Background()
	model, err := engineNamed(engine)
	if err != nil {
		return err
	}
	kept, err := openStore(path)
	if err != nil {
		return err
	}
	var cells []cell
	for _, name := range workloads {
		for _, fleet := range fleets {
			s := plan.Scenario{Model: model, Attainment: 0.9, Routing: routing.Options{TTFT: 5 * time.Second, TPOT: 50 * time.Millisecond}}
			if _, err := fmt.Sscanf(fleet, "%d+%d", &s.BF16, &s.FP8); err != nil {
				return fmt.Errorf("fleet %q: %w", fleet, err)
			}
			s.Rows, _, err = (plan.Source{Name: name, Seed: seed}).Load(ctx, s.BF16+s.FP8)
			if err != nil {
				return err
			}
			if err := s.Validate(); err != nil {
				return err
			}
			c := cell{name + " | " + fleet, s, map[string]measured{}}
			if err := c.fill(ctx, kept, fmt.Sprint(engine, " ", seed), searched); err != nil {
				return err
			}
			cells = append(cells, c)
		}
	}
	return report(ctx, cells, searched)
}
