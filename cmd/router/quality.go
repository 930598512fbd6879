package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/quality"
	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/report"
)

type qualityFlags struct {
	quality.Options
	baseline, candidate replay.Server
	model, apiKey       string
	dataset, dataDir    string
	resultJSON, html    string
}

func qualityCommand() *cobra.Command {
	var f qualityFlags
	command := &cobra.Command{
		Use:   "quality",
		Short: "Measure whether a replica, such as one with an FP8 cache, answers as well as another",
		Long: `Measure whether a replica, such as one with an FP8 cache, answers as well as another.

It forces the same tokens through both, and checks retrieval, tool calls, JSON and repeats, from short prompts to long ones.
Both replicas should be idle. The exit code is 3 unless the candidate is shown to be within the limits at every length.`,
		Example: `  router quality --baseline http://gpu-1:8000 --candidate http://gpu-2:8000 --html quality.html
  router quality --baseline http://gpu-1:8000 --candidate http://gpu-2:8000 --dataset requests.jsonl --max-context 131072`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := newResultOutput(cmd, f.resultJSON)
			if err := cmp.Or(f.check(), checkOutputs([]string{out.file, f.html}, f.dataset)); err != nil {
				return usageError(err)
			}
			return asUsage(f.run(cmd.Context(), out, cmd.ErrOrStderr()))
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.baseline.URL, "baseline", "", "the `URL` of the replica that you trust")
	flags.StringVar(&f.candidate.URL, "candidate", "", "the `URL` of the replica to judge")
	flags.StringVar(&f.model, "model", "", "the model (default: the first that each replica lists)")
	flags.StringVar(&f.apiKey, "api-key", "", "the API key (default: $OPENAI_API_KEY)")
	flags.StringVar(&f.dataset, "dataset", "mt-bench", "the prompts, as a `NAME|FILE`: mt-bench, sharegpt-dummy, or a file with text that replay reads")
	flags.StringVar(&f.dataDir, "data-dir", "", "where published data sets are kept (default: $ROUTER_DATA_DIR, or the user's cache)")
	flags.IntVar(&f.Prompts, "num-prompts", 80, "rows to take from the data set")
	flags.IntVar(&f.PaddedPrompts, "padded-prompts", 0, "prompts to pad to each length, each with a trial of every check (default: a quarter of --num-prompts)")
	flags.IntVar(&f.OutputTokens, "output-len", 256, "the most tokens in an answer")
	flags.IntVar(&f.MaxContext, "max-context", 0, fmt.Sprintf("the longest context to try (default %d, or the replicas' limit)", quality.DefaultContext))
	flags.IntVar(&f.Concurrency, "max-concurrency", 8, "questions to ask at once; scoring takes one at a time")
	flags.Float64Var(&f.Limits.ExtraLoss, "max-extra-loss", 0.02, "the candidate may lose this many `nats` a token; 0.02 is 2% in perplexity")
	flags.Float64Var(&f.Limits.Disagreement, "max-disagreement", 0.1, "the candidate may change this `share` of the top tokens")
	flags.Uint64Var(&f.Seed, "seed", 0, "of the padding and its tasks")
	flags.BoolVar(&f.AllowBusy, "allow-busy", false, "run even if a replica has other traffic")
	flags.StringVar(&f.resultJSON, "result-json", "", resultJSONUsage)
	flags.StringVar(&f.html, "html", "", "save a page with charts to this `FILE`")
	refuseRepeats(flags)
	return command
}

func (f *qualityFlags) check() error {
	if f.baseline.URL == "" || f.candidate.URL == "" {
		return errors.New("give both --baseline and --candidate")
	}
	if _, published := dataset.Lookup(f.dataset); f.dataDir != "" && !published {
		return errors.New("--data-dir applies only to a published data set")
	}
	for _, server := range []*replay.Server{&f.baseline, &f.candidate} {
		server.Model, server.APIKey = f.model, cmp.Or(f.apiKey, os.Getenv("OPENAI_API_KEY"))
		if _, err := replay.ParseURL(server.URL); err != nil {
			return err
		}
	}
	return f.Validate()
}

func (f *qualityFlags) openData(ctx context.Context) (*dataset.File, error) {
	published, isPublished := dataset.Lookup(f.dataset)
	if !isPublished {
		file, err := dataset.Open(f.dataset, dataset.TraceOptions{})
		if errors.Is(err, fs.ErrNotExist) {
			return nil, usageError(fmt.Errorf("%s is neither a file nor a data set with text, such as mt-bench", f.dataset))
		}
		return file, err
	}
	path, err := published.Fetch(ctx, f.dataDir)
	if err != nil {
		return nil, err
	}
	file, err := dataset.Open(path, dataset.TraceOptions{})
	if err == nil {
		file.Name = published.Name
	}
	return file, err
}

func (f *qualityFlags) run(ctx context.Context, out resultOutput, progress io.Writer) error {
	data, err := f.openData(ctx)
	if err != nil {
		return err
	}
	defer data.Close()
	f.Progress = func(stage string, steps int) (step, finish func()) {
		fmt.Fprintf(progress, "%s (%d steps)\n", stage, steps)
		return progressBar(steps, false)
	}
	result, err := quality.Run(ctx, f.baseline, f.candidate, data.Source, f.Options)
	if err != nil {
		return err
	}
	page := result.Page()
	err = errors.Join(
		out.save(func(w io.Writer) error { return json.NewEncoder(w).Encode(result) }),
		saveTo(out.text, f.html, func(w io.Writer) error { return page.Write(w, report.HTML) }),
		page.Write(out.text, report.Text))
	switch {
	case err != nil || result.Verdict == quality.Pass:
		return err
	case result.Verdict == quality.Fail:
		return exitError{errors.New("the candidate answers worse than the baseline"), exitMissed}
	case result.Stopped != "":
		return errors.New(result.Stopped)
	}
	return exitError{errors.New("the candidate is not shown to answer as well as the baseline"), exitMissed}
}
