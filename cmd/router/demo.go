package main

import (
	"cmp"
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

const mostDemoAgents = 200

type demoFlags struct {
	duration time.Duration
	seed     uint64
	exit     bool
	agents   int

	listen, adminListen string
}

func demoCommand() *cobra.Command {
	var f demoFlags
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "See the gateway route traffic over a simulated fleet",
		Long: `Start a simulated fleet and the gateway, and compare it with round-robin on mixed traffic.
Then show how a fleet slows down once coding agents outgrow its caches, and how admitting
conversations cures that. The gateway then keeps serving a few agents, for you to watch and try.

It needs no GPU and no network. If ports 8080 and 8081 are taken, it uses others.`,
		Example: `  router demo
  router demo --agents 80 --admin-listen 127.0.0.1:9001   # watch conversations wait for room`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.duration <= 0 || f.duration > 10*time.Minute {
				return usageError(errors.New("--duration must be above 0 and at most 10m"))
			}
			if f.agents < 0 || f.agents > mostDemoAgents {
				return usageError(fmt.Errorf("--agents must be from 0 to %d", mostDemoAgents))
			}
			logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelWarn}))
			return f.run(cmd.Context(), cmd.OutOrStdout(), logger)
		},
	}
	cmd.Flags().DurationVar(&f.duration, "duration", 10*time.Second, "how long the mixed traffic arrives")
	cmd.Flags().Uint64Var(&f.seed, "seed", 1, "seed of the traffic")
	cmd.Flags().BoolVar(&f.exit, "exit", false, "exit after the comparisons")
	cmd.Flags().IntVar(&f.agents, "agents", 10, "coding agents that use the gateway afterwards")
	cmd.Flags().StringVar(&f.listen, "listen", "", "`ADDR` for clients (default "+config.Default().Listen+", or a free port)")
	cmd.Flags().StringVar(&f.adminListen, "admin-listen", "", "`ADDR` of the status page (default "+config.Default().Admin.Listen+", or a free port)")
	return cmd
}

func (f demoFlags) run(ctx context.Context, out io.Writer, logger *slog.Logger) error {
	ours, err := demo.Start(config.Default().Routing.Policy, f.listen, f.adminListen, logger)
	if err != nil {
		return err
	}
	defer ours.Close()
	fmt.Fprintf(out, "Status page:  %s/\n\n", ours.AdminURL)
	if err = f.compare(ctx, out, ours, logger); err == nil {
		err = f.showCliff(ctx, out)
	}
	if ctx.Err() != nil {
		fmt.Fprintln(out, "Interrupted.")
		return nil
	} else if err != nil || f.exit {
		return err
	}
	fmt.Fprintf(out, `
The gateway keeps serving %d agents until Ctrl-C. Its replicas write nonsense, at an H100's pace:

  curl -i %s/v1/chat/completions -H 'Content-Type: application/json' \
    -d '{"model": %q, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8, "stream": true}'

Status page:  %s/
Metrics:      %[4]s/metrics
`, f.agents, ours.URL, sim.Llama().Name, ours.AdminURL)
	if f.agents > 0 {
		if err := ours.KeepBusy(ctx, f.seed, f.agents); ctx.Err() == nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

func (f demoFlags) showCliff(ctx context.Context, out io.Writer) error {
	fmt.Fprint(out, `
Now coding agents on such a fleet, in virtual time. Once their conversations outgrow the caches, each
evicts another, and more agents get fewer turns. With admission, uncached turns wait for room instead.

`)
	crowds, err := demo.Cliff(ctx, f.seed, 20, 40, 60, 80)
	if err != nil {
		return err
	}
	return demo.PrintCliff(out, crowds)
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
	if err = cmp.Or(ctx.Err(), err); err != nil {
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
