package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/demo"
	"github.com/kvrouter/kvrouter/internal/sim"
)

type demoFlags struct {
	duration time.Duration
	seed     uint64
	exit     bool
}

func demoCommand() *cobra.Command {
	var f demoFlags
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "See the gateway route traffic over a simulated fleet",
		Long: `Start a simulated fleet and the gateway, send mixed traffic, and compare the result with
round-robin on the same traffic and an equal fleet. Then keep serving, for you to try.

It needs no GPU and no network. If ports 8080 and 8081 are taken, it uses others.`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.duration <= 0 || f.duration > 10*time.Minute {
				return usageError(errors.New("--duration must be above 0 and at most 10m"))
			}
			logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
			return f.run(cmd.Context(), cmd.OutOrStdout(), logger)
		},
	}
	cmd.Flags().DurationVar(&f.duration, "duration", 10*time.Second, "how long traffic arrives")
	cmd.Flags().Uint64Var(&f.seed, "seed", 1, "seed of the traffic")
	cmd.Flags().BoolVar(&f.exit, "exit", false, "exit after the comparison")
	return cmd
}

func (f demoFlags) run(ctx context.Context, out io.Writer, logger *slog.Logger) error {
	defaults := config.Default()
	ours, err := demo.Start(defaults.Routing.Policy, defaults.Listen, defaults.Admin.Listen, logger)
	if err != nil {
		return err
	}
	defer ours.Close()
	if err := f.compare(ctx, out, ours, logger); err != nil || f.exit || ctx.Err() != nil {
		return err
	}
	fmt.Fprintf(out, `
The gateway keeps serving until Ctrl-C. Its replicas write nonsense, at an H100's pace:

  curl -i %s/v1/chat/completions -H 'Content-Type: application/json' \
    -d '{"model": %q, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8, "stream": true}'

Status page:  %s/
Metrics:      %[3]s/metrics
`, ours.URL, sim.Llama().Name, ours.AdminURL)
	<-ctx.Done()
	return nil
}

func (f demoFlags) compare(ctx context.Context, out io.Writer, ours *demo.Stack, logger *slog.Logger) error {
	rows, err := demo.Traffic(f.seed, f.duration)
	if err != nil {
		return err
	}
	baseline, err := demo.Start("round-robin", demo.AnyPort, demo.AnyPort, logger)
	if err != nil {
		return err
	}
	defer baseline.Close()
	fmt.Fprintf(out, "Two gateways, each before %d BF16 and %[1]d FP8 replicas of %s on simulated H100s.\n", demo.ReplicasPerPool, sim.Llama().Name)
	fmt.Fprintf(out, "Sending both the same %d requests over %v: chats, agents' turns and long documents.\n\n", len(rows), f.duration)
	runs, err := demo.Compare(ctx, rows, ours, baseline)
	if ctx.Err() != nil {
		fmt.Fprintln(out, "Interrupted.")
		return nil
	} else if err != nil {
		return err
	}
	if err := demo.Print(out, runs); err != nil {
		return err
	}
	for _, run := range runs {
		if run.Failed > 0 {
			return fmt.Errorf("%d requests failed under %s", run.Failed, run.Policy)
		}
	}
	return nil
}
