package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kvrouter/kvrouter/internal/agents"
	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/plan"
	"github.com/kvrouter/kvrouter/internal/workload"
	"github.com/kvrouter/kvrouter/routing"
)

type planFlags struct {
	plan.Scenario
	source     plan.Source
	profile    profileFlags
	policies   []string
	rate       float64
	agents     []string
	loads      []float64 // the rate, or each number of agents; none for a search
	size       bool
	resultJSON string
}

func planCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Compare policies and size a fleet, in simulation",
		Long: `Plan runs the gateway's routing code on a simulated fleet in virtual time.

Without --request-rate it finds each policy's capacity: the highest rate that meets the objectives.
With it, it compares the policies at that rate. With --size it finds the smallest fleets for that rate.
The exit code is 3 if no result meets the objectives.`,
		Example: `  router plan --dataset agents
  router plan --dataset mooncake --request-rate 9 --policy cost,cache-aware
  router plan --dataset trace.jsonl --size --request-rate 20 --ttft 2s`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := newResultOutput(cmd, f.resultJSON)
			if err := cmp.Or(f.resolve(cmd.Flags().Changed), checkOutputs([]string{out.file}, f.source.Name, f.profile.name)); err != nil {
				return usageError(err)
			}
			return f.run(cmd.Context(), out, cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.source.Name, "dataset", "agents", strings.Join(dataset.WorkloadNames(), ", ")+", mooncake, azure, or a trace file or folder; coding is the default with --agents")
	flags.StringVar(&f.source.DataDir, "data-dir", "", "folder that holds the published traces (default: $ROUTER_DATA_DIR, or the user's cache)")
	flags.IntVar(&f.source.Requests, "num-prompts", 0, "requests to take from the data set (default: all)")
	flags.Uint64Var(&f.source.Seed, "seed", 0, "seed of a generated workload, and of tie-breaks")
	flags.Float64Var(&f.rate, "request-rate", 0, "mean requests a second (default: search for the highest; with --size, the data set's own)")
	flags.StringSliceVar(&f.agents, "agents", nil, "run a closed loop of this many agents; a `list` sweeps, and max searches for the most")
	flags.DurationVar(&f.Duration, "duration", agents.DefaultDuration, "of a closed loop, whose first quarter is not measured")
	flags.DurationVar(&f.MaxPause, "max-pause", agents.DefaultMaxPause, "cut an agent's longer pauses to this")
	flags.BoolVar(&f.size, "size", false, "find how many replicas of each precision the rate needs")
	flags.IntVar(&f.BF16, "bf16", 4, "replicas with a BF16 KV cache")
	flags.IntVar(&f.FP8, "fp8", 4, "replicas with an FP8 KV cache")
	f.profile.register(flags)
	flags.StringSliceVar(&f.policies, "policy", nil, "any of "+strings.Join(routing.Policies(), ", ")+" (default: all; with --size, cost)")
	flags.IntVar(&f.Routing.FP8MinTokens, "fp8-min-tokens", 0, "prompts from this length on prefer FP8 (default: as measured)")
	flags.BoolVar(&f.Routing.NoSpill, "no-spill", false, "keep to the length preference whatever the load")
	flags.DurationVar(&f.Routing.TTFT, "ttft", 5*time.Second, "objective for the time to the first token")
	flags.DurationVar(&f.Routing.TPOT, "tpot", 50*time.Millisecond, "objective for the time per output token")
	flags.Float64Var(&f.Attainment, "attainment", 0.9, "share of requests that must meet both objectives")
	flags.StringVar(&f.resultJSON, "result-json", "", resultJSONUsage)
	return cmd
}

// resolve checks the flags and fills in what follows from them.
func (f *planFlags) resolve(given func(flag string) bool) (err error) {
	if len(f.policies) == 0 {
		if f.policies = routing.Policies(); f.size {
			f.policies = f.policies[:1]
		}
	}
	if given("agents") && !given("dataset") {
		f.source.Name = workload.CodingName
	}
	if given("request-rate") {
		f.loads = []float64{f.rate}
	}
	for _, word := range f.agents {
		if n, err := strconv.Atoi(word); err == nil && n >= 1 && n <= agents.MaxAgents {
			f.loads = append(f.loads, float64(n))
		} else if word != "max" || len(f.agents) > 1 || f.size {
			return fmt.Errorf("--agents takes numbers from 1 to %d or, without --size, the word max", agents.MaxAgents)
		}
	}
	_, published := dataset.Lookup(f.source.Name)
	mixed := f.size || f.BF16 > 0 && f.FP8 > 0
	switch {
	case given("request-rate") && (!(f.rate > 0) || math.IsInf(f.rate, 0)):
		return errors.New("--request-rate must be a number above 0")
	case given("agents") && given("request-rate"):
		return errors.New("--agents and --request-rate cannot be used together")
	case !given("agents") && (given("duration") || given("max-pause")):
		return errors.New("--duration and --max-pause need --agents")
	case given("num-prompts") && f.source.Requests < 2:
		return errors.New("--num-prompts must be at least 2")
	case f.size && (given("bf16") || given("fp8")):
		return errors.New("--size finds the numbers of replicas: leave out --bf16 and --fp8")
	case given("data-dir") && !published:
		return errors.New("--data-dir applies only to a published trace")
	case given("fp8-prefill-factor") && f.FP8 == 0:
		return errors.New("--fp8-prefill-factor needs FP8 replicas")
	case !mixed && (given("fp8-min-tokens") || f.Routing.NoSpill):
		return errors.New("--fp8-min-tokens and --no-spill need replicas of both precisions")
	case given("fp8-min-tokens") && !f.Routing.NoSpill && !slices.Contains(f.policies, routing.Policies()[0]):
		return errors.New("--fp8-min-tokens applies to these policies only with --no-spill")
	}
	for _, policy := range f.policies {
		if _, err := routing.New(routing.Options{Policy: policy}); err != nil {
			return err
		}
	}
	if f.Model, err = f.profile.load(); err != nil {
		return err
	}
	f.Routing.Seed = f.source.Seed
	return nil
}

func (f *planFlags) run(ctx context.Context, out resultOutput, notes io.Writer) error {
	traffic, err := f.source.Traffic(ctx, f.BF16+f.FP8, f.ContextLimit())
	if _, published := dataset.Lookup(f.source.Name); err != nil && published {
		return err
	} else if err != nil {
		return usageError(err)
	}
	if f.agents != nil {
		err = traffic.Converse(f.ContextLimit())
	} else if traffic.Rows == nil {
		err = fmt.Errorf("%s holds agents' conversations: give --agents N, or --agents max", f.source.Name)
	}
	if err != nil {
		return usageError(err)
	}
	for _, note := range traffic.Notes {
		fmt.Fprintln(notes, "warning:", note)
	}
	f.Rows, f.Conversations = traffic.Rows, traffic.Conversations
	if err := f.Validate(); err != nil {
		return usageError(err)
	}
	report, err := f.answer(ctx, notes)
	if err != nil {
		return err
	}
	if err := errors.Join(report.WriteTable(out.text), out.save(report.WriteJSON)); err != nil {
		return err
	}
	if !report.Reached() {
		return exitError{errors.New("no result meets the objectives"), exitMissed}
	}
	return nil
}

func (f *planFlags) answer(ctx context.Context, notes io.Writer) (*plan.Report, error) {
	question := plan.AskCapacity
	if f.size {
		question = plan.AskSize
	} else if f.loads != nil {
		question = plan.AskCompare
	}
	if f.loads == nil {
		f.loads = []float64{f.OwnRate()}
	}
	file, isFile := notes.(*os.File)
	bar := progressbar.NewOptions(len(f.loads)*len(f.policies), progressbar.OptionSetWriter(notes), progressbar.OptionShowCount(),
		progressbar.OptionClearOnFinish(), progressbar.OptionSetVisibility(isFile && term.IsTerminal(int(file.Fd()))))
	defer bar.Close()
	f.OnRun = func(r plan.Result) {
		bar.Describe(fmt.Sprintf("%s, %d+%d replicas, %.4g req/s", r.Policy, r.BF16, r.FP8, r.Rate))
	}

	report := plan.NewReport(question, f.source.Name, &f.Scenario)
	for _, load := range f.loads {
		for _, f.Routing.Policy = range f.policies {
			results, err := f.Answer(ctx, question, load)
			if err != nil {
				return nil, err
			}
			report.Results = append(report.Results, results...)
			_ = bar.Add(1) // a bar that cannot be drawn is no reason to stop
		}
	}
	return report, nil
}
