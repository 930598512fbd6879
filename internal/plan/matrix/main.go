// Matrix prints the capacity tables of docs/benchmarks.md: every policy on every workload and fleet.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"log"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/plan"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/routing"
)

const (
	own      = "cost"
	baseline = "round-robin"
	tailLoad = 0.8 // of a peer's capacity, at which tails are compared
)

// measured is one policy in one cell.
type measured struct {
	Capacity float64 // 0 if no rate meets the objectives
	Tail     float64 // p99 TTFT at tailLoad
}

type cell struct {
	name     string
	scenario plan.Scenario
	policies map[string]measured
}

func main() {
	engine := flag.String("engine", "llama", "llama, gpt-oss, slow-fp8-prefill or slow")
	workloads := flag.String("workloads", "mooncake,azure,chat,agents,tenants,documents", "workloads, as for router plan")
	fleets := flag.String("fleets", "4+4,8+0,16+16", "fleets, as BF16+FP8")
	seed := flag.Uint64("seed", 0, "seed of the generated workloads")
	store := flag.String("store", "", "JSON file that keeps the other policies' results between runs")
	flag.Parse()
	if err := run(*engine, strings.Split(*workloads, ","), strings.Split(*fleets, ","), *seed, *store); err != nil {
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

func run(engine string, workloads, fleets []string, seed uint64, path string) error {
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
			if s.Rows, _, err = (plan.Source{Name: name, Seed: seed}).Load(ctx, s.BF16+s.FP8); err != nil {
				return err
			}
			if err := s.Validate(); err != nil {
				return err
			}
			c := cell{name + " | " + fleet, s, map[string]measured{}}
			for _, policy := range routing.Policies() {
				if c.policies[policy], err = kept.measure(ctx, fmt.Sprint(engine, " ", seed, " ", c.name, " ", policy), s, policy); err != nil {
					return err
				}
			}
			cells = append(cells, c)
		}
	}
	return report(ctx, cells)
}

type store struct {
	path    string
	results map[string]measured
}

func openStore(path string) (*store, error) {
	s := &store{path, map[string]measured{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return nil, err
	}
	return s, json.Unmarshal(data, &s.results)
}

func (s *store) measure(ctx context.Context, key string, scenario plan.Scenario, policy string) (measured, error) {
	if m, ok := s.results[key]; ok {
		return m, nil
	}
	scenario.Routing.Policy = policy
	r, ok, err := scenario.Capacity(ctx)
	if err != nil {
		return measured{}, err
	}
	var m measured
	if ok {
		m.Capacity = r.Rate
		if r, err = scenario.Run(ctx, tailLoad*m.Capacity); err != nil {
			return m, err
		}
		m.Tail = r.P99TTFT
	}
	if s.path == "" || policy == own {
		return m, nil
	}
	s.results[key] = m
	data, err := json.Marshal(s.results)
	if err != nil {
		return m, err
	}
	return m, os.WriteFile(s.path, data, 0o600)
}

// lead is the geometric mean of own capacity over a policy's, in the cells where both have one.
func lead(cells []cell, policy string) float64 {
	sum, n := 0.0, 0.0
	for _, c := range cells {
		if ours, theirs := c.policies[own].Capacity, c.policies[policy].Capacity; ours > 0 && theirs > 0 {
			sum, n = sum+math.Log(ours/theirs), n+1
		}
	}
	return math.Exp(sum / n)
}

// tailRatio is own p99 TTFT over a peer's, at tailLoad of the peer's capacity.
func (c cell) tailRatio(ctx context.Context, peer string) (float64, error) {
	m := c.policies[peer]
	if m.Capacity == 0 {
		return math.NaN(), nil
	}
	r, err := c.scenario.Run(ctx, tailLoad*m.Capacity)
	return r.P99TTFT / m.Tail, err
}

func report(ctx context.Context, cells []cell) error {
	policies := routing.Policies()
	peers := policies[1:]
	strongest := slices.MinFunc(peers, func(a, b string) int { return int(1e6 * (lead(cells, a) - lead(cells, b))) })
	fmt.Printf("| Workload | Fleet | %s | cost ÷ best | p99 ÷ best's | p99 ÷ %s's |\n", strings.Join(policies, " | "), strongest)
	fmt.Println("|---|---|" + strings.Repeat("--:|", len(policies)+3))
	for _, c := range cells {
		best := slices.MaxFunc(peers, func(a, b string) int { return int(1e6 * (c.policies[a].Capacity - c.policies[b].Capacity)) })
		againstBest, err := c.tailRatio(ctx, best)
		if err != nil {
			return err
		}
		againstStrongest, err := c.tailRatio(ctx, strongest)
		if err != nil {
			return err
		}
		fmt.Printf("| %s |", c.name)
		for _, policy := range policies {
			capacity := c.policies[policy].Capacity
			fmt.Printf(" %.*f |", max(0, 2-int(math.Log10(max(capacity, 1)))), capacity)
		}
		fmt.Printf(" %.2f | %.2f | %.2f |\n", c.policies[own].Capacity/c.policies[best].Capacity, againstBest, againstStrongest)
	}
	fmt.Print("| cost ÷ policy, geometric mean | |")
	for _, policy := range policies {
		fmt.Printf(" %.2f |", lead(cells, policy))
	}
	fmt.Println(" | | |")
	return nil
}
