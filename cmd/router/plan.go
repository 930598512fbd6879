package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/internal/agents"
	"github.com/kvrouter/kvrouter/internal/plan"
	"github.com/kvrouter/kvrouter/routing"
)

// The objectives of plan, and of replay's closed loop, unless the user sets others.
const (
	defaultTTFT = 5 * time.Second
	defaultTPOT = 50 * time.Millisecond
)

type planFlags struct {
	dataFlags
	scenario   plan.Scenario // without its workload and its model
	profiles   modelProfiles
	policies   []string
	rate       float64
	agents     []string
	loads      []float64 // the rate, or each number of agents; none for a search
	size       bool
	splitting  splitFlags
	price      float64
	resultJSON string
}

func planCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Compare policies and size a fleet, in simulation",
		Long: `Plan runs the gateway's routing code on a simulated fleet in virtual time.

By default it finds each policy's capacity: the highest rate that meets the objectives.
With --request-rate or --agents it compares the policies at that load. With --size it recommends a fleet for it.
It takes its data as replay does, and plans each model in the data apart. The exit code is 3 if no result meets the objectives.`,
		Example: `  router plan --agents 60,120 --policy cost,cache-aware
  router plan --agents max --host-cache 3 --policy cost
  router plan --dataset mooncake --request-rate 9 --policy cost,cache-aware
  router plan --dataset capture.jsonl --size --gpu-price 2.50`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := newResultOutput(cmd, f.resultJSON)
			choice, err := f.choose("agents")
			if err = cmp.Or(err, f.resolve(choice), checkOutputs([]string{out.file}, append(f.profiles.paths(), choice.path)...)); err != nil {
				return usageError(err)
			}
			return f.run(cmd.Context(), choice, out, cmd.ErrOrStderr())
		},
	}
	flags, s := cmd.Flags(), &f.scenario
	flags.SortFlags = false
	flags.Float64Var(&f.rate, "request-rate", 0, "mean requests a second (default: search for the highest; with --size, the data set's own)")
	flags.StringSliceVar(&f.agents, "agents", nil, "run a closed loop of this many agents; a `list` sweeps, and max searches for the most")
	flags.DurationVar(&s.Duration, "duration", agents.DefaultDuration, "of a closed loop, whose first quarter is not measured")
	flags.DurationVar(&s.MaxPause, "max-pause", agents.DefaultMaxPause, "cut an agent's longer pauses to this")
	flags.BoolVar(&f.size, "size", false, "recommend how many replicas of each precision the load needs")
	flags.Float64Var(&f.price, "gpu-price", 0, "of one replica's GPUs for an hour; --size then gives the cost of a million tokens")
	flags.IntVar(&s.BF16, "bf16", 4, "replicas with a BF16 KV cache")
	flags.IntVar(&s.FP8, "fp8", 4, "replicas with an FP8 KV cache")
	f.splitting.register(flags, s)
	f.profiles.register(flags)
	flags.StringSliceVar(&f.selection.Models, "model", nil, "take only the rows of these models, and serve them from one fleet, as for adapters")
	flags.StringSliceVar(&f.policies, "policy", nil, "any of "+strings.Join(routing.Policies(), ", ")+" (default: all; with --size, cost)")
	flags.IntVar(&s.Routing.FP8MinTokens, "fp8-min-tokens", 0, "prompts from this length on prefer FP8 (default: as measured)")
	flags.BoolVar(&s.Routing.NoSpill, "no-spill", false, "keep to the length preference whatever the load")
	flags.DurationVar(&s.Routing.MaxWait, "max-wait", 0, "the longest that a conversation waits for room in a cache; 0 for none (default: 24 times --ttft)")
	flags.DurationVar(&s.Routing.TTFT, "ttft", defaultTTFT, "objective for the time to the first token")
	flags.DurationVar(&s.Routing.TPOT, "tpot", defaultTPOT, "objective for the time per output token")
	flags.Float64Var(&s.Attainment, "attainment", 0.9, "share of requests that must meet both objectives")
	flags.StringVar(&f.resultJSON, "result-json", "", resultJSONUsage)
	f.register(flags, "agents")
	refuseRepeats(flags)
	return cmd
}

// resolve checks the flags and fills in what follows from them.
func (f *planFlags) resolve(choice dataChoice) error {
	if len(f.policies) == 0 {
		f.policies = routing.Policies()
		if f.size {
			f.policies = f.policies[:1]
		}
	}
	for _, policy := range f.policies {
		if _, err := routing.New(routing.Options{Policy: policy}); err != nil {
			return err
		}
	}
	if f.Changed("request-rate") {
		f.loads = []float64{f.rate}
	}
	for _, word := range f.agents {
		if n, err := strconv.Atoi(word); err == nil && n >= 1 && n <= agents.MaxAgents {
			f.loads = append(f.loads, float64(n))
		} else if word != "max" || len(f.agents) > 1 || f.size {
			return fmt.Errorf("--agents takes numbers from 1 to %d or, without --size, the word max", agents.MaxAgents)
		}
	}
	f.scenario.Routing.NoAdmission = f.Changed("max-wait") && f.scenario.Routing.MaxWait == 0
	f.scenario.Routing.Seed = f.selection.Seed
	return cmp.Or(f.check(choice), f.splitting.resolve(f.Changed, &f.scenario), f.profiles.resolve(f.Changed("profile")))
}

// check refuses a value that is out of range, and a flag that the others leave without effect.
func (f *planFlags) check(choice dataChoice) error {
	given, s := f.Changed, &f.scenario
	positive := func(v float64) bool { return v > 0 && !math.IsInf(v, 0) }
	mixed := f.size || s.BF16 > 0 && s.FP8 > 0
	switch {
	case given("request-rate") && !positive(f.rate):
		return errors.New("--request-rate must be a number above 0")
	case s.Routing.MaxWait < 0:
		return errors.New("--max-wait must not be negative")
	case given("max-wait") && len(f.policies) > 0 && !slices.Contains(f.policies, routing.Policies()[0]):
		return errors.New("--max-wait applies only to the policy cost")
	case given("gpu-price") && (!positive(f.price) || !f.size):
		return errors.New("--gpu-price must be a number above 0, and needs --size")
	case given("agents") && len(f.agents) == 0:
		return errors.New("--agents needs a number")
	case given("agents") && given("request-rate"):
		return errors.New("--agents and --request-rate cannot be used together")
	case !given("agents") && (given("duration") || given("max-pause")):
		return errors.New("--duration and --max-pause need --agents")
	case !given("agents") && given("num-prompts") && f.selection.Rows < 2:
		return errors.New("--num-prompts must be at least 2")
	case f.size && len(f.loads) > 1:
		return errors.New("--size takes one number of agents")
	case f.size && (given("bf16") || given("fp8")):
		return errors.New("--size finds the numbers of replicas: leave out --bf16 and --fp8")
	case given("data-dir") && choice.published == nil:
		return errors.New("--data-dir applies only to a published data set")
	case given("fp8-prefill-factor") && s.FP8 == 0:
		return errors.New("--fp8-prefill-factor needs FP8 replicas")
	case !mixed && (given("fp8-min-tokens") || s.Routing.NoSpill):
		return errors.New("--fp8-min-tokens and --no-spill need replicas of both precisions")
	case given("fp8-min-tokens") && !s.Routing.NoSpill && !slices.Contains(f.policies, routing.Policies()[0]):
		return errors.New("--fp8-min-tokens applies to these policies only with --no-spill")
	}
	return nil
}

func (f *planFlags) question() plan.Question {
	switch {
	case f.size:
		return plan.AskSize
	case f.loads != nil:
		return plan.AskCompare
	}
	return plan.AskCapacity
}
