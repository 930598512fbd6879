package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/calibrate"
	"github.com/kvrouter/kvrouter/internal/certs"
	"github.com/kvrouter/kvrouter/internal/discovery"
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
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := newResultOutput(cmd, f.resultJSON)
			if err := checkOutputs([]string{out.file, f.profile, f.html}, f.config); err != nil {
				return usageError(err)
			}
			if err := f.check(cmd.Context()); err != nil {
				return usageError(err)
			}
			return asUsage(f.run(cmd.Context(), out))
		},
	}
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.bf16.URL, "bf16", "", "the `URL` of a replica with a BF16 KV cache")
	flags.StringVar(&f.fp8.URL, "fp8", "", "the `URL` of a replica with an FP8 KV cache")
	flags.StringVar(&f.config, "config", "", "take the first two replicas of one model from this gateway configuration `FILE`")
	flags.StringVar(&f.model, "model", "", "the model (default: the first that each replica lists)")
	flags.StringVar(&f.apiKey, "api-key", "", "the API key (default: the pool's, or $OPENAI_API_KEY)")
	flags.IntVar(&f.MaxContext, "max-context", 0, fmt.Sprintf("the longest context to try (default %d, or the replicas' limit)", calibrate.DefaultContext))
	flags.IntVar(&f.OutputTokens, "output-len", 128, "tokens in each answer")
	flags.IntVar(&f.Concurrency, "max-concurrency", 8, "requests at once in the sweep under load; 1 leaves it out")
	flags.IntVar(&f.Repeats, "repeats", 3, "times to run each case")
	flags.StringVar(&f.Preset, "preset", "", "also run "+calibrate.PresetName+": 8 at once, 20k tokens in and 2k out, ±15%")
	flags.StringVar(&f.resultJSON, "result-json", "", resultJSONUsage)
	flags.StringVar(&f.profile, "save-profile", "", "save a profile for router plan and router sim to this `FILE`")
	flags.StringVar(&f.html, "html", "", "save a page with the curves to this `FILE`")
	refuseRepeats(flags)
	return command
}

func (f *calibrateFlags) check(ctx context.Context) error {
	switch {
	case f.config != "" && f.bf16.URL+f.fp8.URL != "":
		return errors.New("give --config, or --bf16 and --fp8, but not both")
	case f.config != "":
		if err := f.readConfig(ctx); err != nil {
			return err
		}
	case f.bf16.URL == "" || f.fp8.URL == "":
		return errors.New("give both --bf16 and --fp8, or --config")
	}
	for _, server := range []*replay.Server{&f.bf16, &f.fp8} {
		server.Model = cmp.Or(server.Model, f.model)
		server.APIKey = cmp.Or(f.apiKey, server.APIKey)
		if f.config == "" {
			server.APIKey = cmp.Or(server.APIKey, os.Getenv("OPENAI_API_KEY"))
		}
	}
	bf16, bf16Err := replay.ParseURL(f.bf16.URL)
	fp8, fp8Err := replay.ParseURL(f.fp8.URL)
	if err := cmp.Or(bf16Err, fp8Err); err != nil {
		return err
	}
	if f.config == "" && bf16.String() == fp8.String() { // a discovered pair may share a name
		return errors.New("--bf16 and --fp8 must be two replicas")
	}
	return f.Validate()
}

// readConfig takes the first two replicas that serve one model in both precisions.
func (f *calibrateFlags) readConfig(ctx context.Context) error {
	settings, err := config.Load(f.config, config.Overrides{})
	if err != nil {
		return err
	}
	found := map[string]map[config.Precision]replay.Server{} // by model
	for _, pool := range settings.Pools {
		secure, err := certs.Client(pool.TLS, slog.New(slog.DiscardHandler))
		if err != nil {
			return err
		}
		endpoints, err := discovery.Once(ctx, pool, 10*time.Second)
		if err != nil {
			return fmt.Errorf("the %s gives no replicas: %w", discovery.Describe(pool), err)
		}
		for _, e := range endpoints {
			if e.Standing != discovery.Ready {
				continue
			}
			server := replay.Server{URL: e.Origin().String(), APIKey: cmp.Or(f.apiKey, string(pool.APIKey)), Dial: e.Pin(new(net.Dialer).DialContext), TLS: secure}
			seen := calibrate.Look(ctx, server)
			precision := cmp.Or(pool.Precision, config.Precision(seen.Cache.Precision))
			for _, model := range seen.Models {
				server.Model = model.ID
				if found[model.ID] == nil {
					found[model.ID] = map[config.Precision]replay.Server{}
				}
				pair := found[model.ID]
				if pair[precision].URL == "" {
					pair[precision] = server
				}
				f.bf16, f.fp8 = pair[config.BF16], pair[config.FP8]
				if f.bf16.URL != "" && f.fp8.URL != "" && cmp.Or(f.model, model.ID) == model.ID {
					return nil
				}
			}
		}
	}
	return fmt.Errorf("%s has no BF16 and FP8 replica that both answer, accept the key and serve %s: name two with --bf16 and --fp8",
		f.config, cmp.Or(f.model, "one model"))
}

func (f *calibrateFlags) run(ctx context.Context, out resultOutput) error {
	step, finish := func() {}, func() {}
	f.Step = func() { step() }
	f.Begin = func(cases int, warnings []replay.Warning) {
		for _, warning := range warnings {
			fmt.Fprintln(out.text, warning)
		}
		fmt.Fprintf(out.text, "Measuring %d cases %d times on each replica.\n\n", cases, f.Repeats)
		step, finish = progressBar(cases*f.Repeats, false)
	}
	result, err := calibrate.Run(ctx, f.bf16, f.fp8, f.Options)
	if finish(); err != nil {
		return err
	}
	printed := result.Page().Write(out.text, report.Text)
	return errors.Join(printed,
		out.save(func(w io.Writer) error { return json.NewEncoder(w).Encode(result) }),
		saveTo(out.text, f.html, func(w io.Writer) error { return result.Page().Write(w, report.HTML) }),
		saveTo(out.text, f.profile, func(w io.Writer) error {
			model, err := result.Profile()
			if err != nil {
				return fmt.Errorf("no profile was saved: %w", err)
			}
			return model.Save(w)
		}))
}
