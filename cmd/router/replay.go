package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/replay"
)

func replayCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "replay",
		Short: "Benchmark an OpenAI-compatible server with a data set or a trace",
		Long: `Benchmark an OpenAI-compatible server with a data set or a trace.

The flags of vllm bench serve that apply to text keep their names. Caches are cold unless
you ask, latency counts from when a request was due, and no flag or row is ignored in silence.`,
		Example: `  router replay --url localhost:8080 --dataset mt-bench --turns 2 --max-concurrency 8
  router replay --url localhost:8080 --dataset chat --request-rate 2,4,8 --duration 1m
  router replay --url localhost:8080 --dataset trace.jsonl.gz --speed 2 --result-json run.json
  router replay --url localhost:8080 --agents 60,120 --duration 10m
  router replay --url localhost:8000 --dataset random --goodput ttft:500 tpot:50 --find-rate`,
	}
	f := newReplayFlags(command)
	command.RunE = func(cmd *cobra.Command, args []string) error {
		p, err := f.plan(args)
		if err != nil {
			return usageError(err)
		}
		return asUsage(p.run(cmd.Context(), newResultOutput(cmd, f.resultJSON)))
	}
	return command
}

// asUsage gives the exit code of wrong usage to a fault that only the data or the server could reveal.
func asUsage(err error) error {
	if _, wrong := errors.AsType[replay.UsageError](err); wrong {
		return usageError(err)
	}
	return err
}

// replayPlan is a command line that has been understood.
type replayPlan struct {
	*replayFlags
	data     dataChoice
	loads    []replay.Load
	metadata map[string]string
}

func (p *replayPlan) run(ctx context.Context, output resultOutput) error {
	out := output.text
	if err := checkOutputs([]string{p.resultPath(output, nil)}, p.data.path); err != nil {
		return usageError(err)
	}
	data, err := p.open(ctx, p.data)
	if err != nil {
		return err
	}
	defer data.close()
	if err := p.adapt(data.Source); err != nil {
		return usageError(err)
	}
	client, err := replay.Connect(ctx, p.server)
	if err != nil {
		return err
	}
	defer client.Close()
	source, err := p.source(data, client.MaxModelLen)
	if err != nil {
		return usageError(err)
	}
	p.options.Metrics, err = metrics.NewReplay()
	if err != nil {
		return usageError(err)
	}
	defer func() {
		if err := p.options.Metrics.Shutdown(context.WithoutCancel(ctx)); err != nil {
			fmt.Fprintln(os.Stderr, "router: the last metrics were not sent:", err)
		}
	}()
	bench, err := replay.Prepare(ctx, client, source, p.options)
	if err != nil {
		return err
	}
	if err := bench.Describe(out); err != nil {
		return err
	}

	var runs []*replay.Result
	measure := func(load replay.Load) (*replay.Result, error) {
		fmt.Fprintf(out, "%-15s%v\n", "Load:", load)
		progress, finish := progressBar(bench.Planned(load), p.quiet)
		result, err := bench.Run(ctx, load, progress)
		if finish(); err != nil {
			return nil, err
		}
		result.Label, result.Metadata, result.Model = p.label, p.metadata, cmp.Or(p.model, result.Model)
		runs = append(runs, result)
		return result, cmp.Or(result.Print(out, p.metrics), ctx.Err())
	}
	var maxRate *float64
	if p.findRate {
		maxRate, err = p.search(out, measure)
	} else {
		for i := 0; i < len(p.loads) && err == nil; i++ {
			_, err = measure(p.loads[i])
		}
	}
	if runs == nil {
		return err
	}
	if ctx.Err() != nil {
		if err = nil; p.Changed("attainment") && !p.findRate { // each result says that it was cut short
			err = errors.New("the run was interrupted, so --attainment is not judged")
		}
	}
	return cmp.Or(p.save(output, runs, maxRate), err, p.verdict(runs))
}

// search finds the highest rate at which enough requests meet the objectives.
func (p *replayPlan) search(out io.Writer, measure func(replay.Load) (*replay.Result, error)) (*float64, error) {
	load := p.loads[0]
	low, high, err := replay.Search(load.Rate, func(rate float64) (bool, error) {
		load.Rate = rate
		result, err := measure(load)
		return err == nil && *result.Attainment >= p.attainment, err
	})
	switch {
	case low == 0:
		return nil, cmp.Or[error](err, exitError{fmt.Errorf("the objectives were missed even at %.4g requests/s", high), exitMissed})
	case math.IsInf(high, 1):
		fmt.Fprintf(out, "\nEvery rate up to %.4g requests/s met the objectives, so the limit is unknown: make the runs longer.\n", low)
	default:
		fmt.Fprintf(out, "\nHighest rate at which %g%% of requests met the objectives: %.4g requests/s (%.4g did not).\n", 100*p.attainment, low, high)
	}
	return &low, err
}

// verdict chooses the exit code. A search overloads the server on purpose, so its failures are only misses.
func (p *replayPlan) verdict(runs []*replay.Result) error {
	for _, r := range runs {
		switch {
		case p.findRate:
		case r.Failed > 0:
			return fmt.Errorf("%d of %d requests failed", r.Failed, r.Failed+r.Completed)
		case p.Changed("attainment") && *r.Attainment < p.attainment:
			return exitError{fmt.Errorf("%.1f%% of requests met the objectives, not %g%%", 100**r.Attainment, 100*p.attainment), exitMissed}
		}
	}
	return nil
}
