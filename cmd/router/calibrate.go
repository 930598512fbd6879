package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/calibrate"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/report"
)

type calibrateFlags struct {
	calibrate.Options
	bf16, fp8                 replay.Server
	config, model, apiKey     string
	resultJSON, profile, html string
}

func calibrateCommand() *cobra.Command {
	var f calibrateFlags
	command := &cobra.Command{
		Use:   "calibrate",
		Short: "Measure from which context length an FP8 KV cache beats BF16",
		Long: `Measure from which context length an FP8 KV cache beats BF16.

It sends long prompts to one replica of each kind for a few minutes. Both should be idle.`,
		Example: `  router calibrate --bf16 http://gpu-1:8000 --fp8 http://gpu-2:8000 --save-profile fleet.json
  router calibrate --config router.yaml --preset vllm-39106 --html fp8.html`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(cmd.Context()); err != nil {
				return usageError(err)
			}
			return asUsage(f.run(cmd.Context(), cmd.OutOrStdout()))
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.bf16.URL, "bf16", "", "the `URL` of a replica with a BF16 KV cache")
	flags.StringVar(&f.fp8.URL, "fp8", "", "the `URL` of a replica with an FP8 KV cache")
	flags.StringVar(&f.config, "config", "", "take the first replica of each kind from this gateway configuration `FILE`")
	flags.StringVar(&f.model, "model", "", "the model (default: the first that each replica lists)")
	flags.StringVar(&f.apiKey, "api-key", "", "the API key (default: the pool's, or $OPENAI_API_KEY)")
	flags.IntVar(&f.MaxContext, "max-context", 0, fmt.Sprintf("the longest context to try (default %d, or the replicas' limit)", calibrate.DefaultContext))
	flags.IntVar(&f.OutputTokens, "output-len", 128, "tokens in each answer")
	flags.IntVar(&f.Concurrency, "max-concurrency", 8, "requests at once in the sweep under load; 1 leaves it out")
	flags.IntVar(&f.Repeats, "repeats", 3, "times to run each case")
	flags.StringVar(&f.Preset, "preset", "", "also run "+calibrate.PresetName+": 8 at once, 20k tokens in and 2k out, ±15%")
	flags.StringVar(&f.resultJSON, "result-json", "", "save the result to this `FILE`")
	flags.StringVar(&f.profile, "save-profile", "", "save a profile for router plan and router sim to this `FILE`")
	flags.StringVar(&f.html, "html", "", "save a page with the curves to this `FILE`")
	return command
}

func (f *calibrateFlags) check(ctx context.Context) error {
	for _, name := range []string{f.resultJSON, f.profile, f.html} {
		if err := checkOutput(name, f.config); err != nil {
			return err
		}
	}
	switch {
	case f.config != "" && f.bf16.URL+f.fp8.URL != "":
		return errors.New("give --config, or --bf16 and --fp8, but not both")
	case f.config != "":
		if err := f.readConfig(ctx); err != nil {
			return err
		}
	case f.bf16.URL == "" || f.fp8.URL == "":
		return errors.New("give both --bf16 and --fp8, or --config")
	case f.bf16.URL == f.fp8.URL:
		return errors.New("--bf16 and --fp8 must be two replicas")
	}
	for _, server := range []*replay.Server{&f.bf16, &f.fp8} {
		server.Model = f.model
		if server.APIKey = cmp.Or(f.apiKey, server.APIKey); f.config == "" {
			server.APIKey = cmp.Or(server.APIKey, os.Getenv("OPENAI_API_KEY"))
		}
		if _, err := replay.ParseURL(server.URL); err != nil {
			return err
		}
	}
	return f.Validate()
}

func (f *calibrateFlags) readConfig(ctx context.Context) error {
	settings, err := config.Load(f.config, config.Overrides{})
	if err != nil {
		return err
	}
	wanted := map[string]*replay.Server{string(config.BF16): &f.bf16, string(config.FP8): &f.fp8}
	for _, pool := range settings.Pools {
		for _, backend := range pool.Backends {
			server := replay.Server{URL: backend, APIKey: cmp.Or(f.apiKey, string(pool.APIKey))}
			seen := calibrate.Look(ctx, server)
			precision := cmp.Or(string(pool.Precision), seen.Cache.Precision)
			serves := slices.ContainsFunc(seen.Models, func(m fleet.Model) bool { return f.model == "" || m.ID == f.model })
			if slot := wanted[precision]; slot != nil && serves {
				*slot = server
				if delete(wanted, precision); len(wanted) == 0 {
					return nil
				}
			}
		}
	}
	return fmt.Errorf("%s has no %s replica that answers, accepts the key and serves the model", f.config, strings.Join(slices.Sorted(maps.Keys(wanted)), " or "))
}

func (f *calibrateFlags) run(ctx context.Context, out io.Writer) error {
	step, finish := func() {}, func() {}
	f.Progress = func(done, total int) {
		if done > 0 {
			step()
			return
		}
		fmt.Fprintf(out, "Measuring %d cases %d times on each replica.\n\n", total/f.Repeats, f.Repeats)
		step, finish = progressBar(total, false)
	}
	result, err := calibrate.Run(ctx, f.bf16, f.fp8, f.Options)
	if finish(); err != nil {
		return err
	}
	printed := result.Page().Write(out, report.Text)
	fmt.Fprint(out, result.Advice())
	return errors.Join(printed,
		saveTo(f.resultJSON, func(w io.Writer) error { return json.NewEncoder(w).Encode(result) }),
		saveTo(f.html, func(w io.Writer) error { return result.Page().Write(w, report.HTML) }),
		saveTo(f.profile, func(w io.Writer) error {
			model, err := result.Profile()
			if err != nil {
				return fmt.Errorf("no profile was saved: %w", err)
			}
			return model.Save(w)
		}))
}
