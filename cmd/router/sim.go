package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

const maxSimReplicas = 1024

type simFlags struct {
	bf16, fp8, port             int
	host, control, name         string
	link                        float64
	maxModelLen                 int
	profile                     profileFlags
	noPrefixCache, printProfile bool
	replica.Options
}

func simCommand() *cobra.Command {
	var f simFlags
	cmd := &cobra.Command{
		Use:   "sim",
		Short: "Serve simulated vLLM replicas over HTTP",
		Long: `Serve simulated vLLM replicas, which need no GPU, and print each one's URL and precision.

With --control, POST /replicas/N/ACTION there injects a fault into replica N, counted from 0.
The actions are crash, fail, hang, pause, sleep, freeze, slow?factor=4, drop-events, heal and restart.`,
		Example: `  router sim --bf16 4 --fp8 4 --profile gpt-oss-20b
  router sim --control 127.0.0.1:8099 --restart-after 10s
  curl -X POST 127.0.0.1:8099/replicas/0/crash`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.resolve(); err != nil {
				return usageError(err)
			}
			if f.printProfile {
				return f.Model.Save(cmd.OutOrStdout())
			}
			return f.serve(cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&f.bf16, "bf16", 2, "replicas with a BF16 KV cache")
	flags.IntVar(&f.fp8, "fp8", 2, "replicas with an FP8 KV cache")
	flags.StringVar(&f.host, "host", "127.0.0.1", "address to listen on")
	flags.IntVar(&f.port, "port", 8100, "the first replica's port; 0 takes any free ports")
	f.profile.register(flags)
	flags.BoolVar(&f.printProfile, "print-profile", false, "print the profile as a file to edit, and exit")
	flags.StringVar(&f.name, "model", "", "model name to serve (default: the profile's)")
	flags.StringVar(&f.Version, "vllm-version", replica.Versions()[0], "whose errors and metrics to give: "+strings.Join(replica.Versions(), " or "))
	flags.IntVar(&f.maxModelLen, "max-model-len", 0, "context limit in tokens (default: the profile's)")
	flags.Float64Var(&f.Speed, "speed", 1, "run this many times faster than the profile")
	flags.IntVar(&f.TokensPerChunk, "tokens-per-chunk", 1, "tokens in each streamed chunk after the first")
	flags.BoolVar(&f.noPrefixCache, "no-prefix-cache", false, "switch prefix caching off")
	flags.BoolVar(&f.NoCachedTokens, "no-cached-tokens", false, "leave cached_tokens out of usage")
	flags.BoolVar(&f.KVEvents, "kv-events", false, "publish KV events, on ports that /kv_event_sources lists")
	flags.Float64Var(&f.link, "transfer-speed", 0, "give the replicas a connector, over which KV moves at this many `GB/s`")
	flags.StringVar(&f.APIKey, "api-key", "", "key to demand under /v1")
	flags.StringVar(&f.control, "control", "", "`address` of the routes that inject faults")
	flags.StringVar(&f.CrashOnPrompt, "crash-on-prompt", "", "a prompt with this `text` kills the engine")
	flags.StringVar(&f.CrashOnHit, "crash-on-hit", "", "a prompt with this `text` kills the engine if it hits the prefix cache")
	flags.DurationVar(&f.RestartAfter, "restart-after", 0, "restart a dead replica after this long (default: never)")
	return cmd
}

// resolve checks the flags, and applies those that change the profile.
func (f *simFlags) resolve() (err error) {
	switch {
	case min(f.bf16, f.fp8) < 0 || max(f.bf16, f.fp8, f.bf16+f.fp8) > maxSimReplicas || f.bf16+f.fp8 == 0:
		return fmt.Errorf("--bf16 and --fp8 must add up to between 1 and %d replicas, neither being negative", maxSimReplicas)
	case f.port < 0 || f.port > math.MaxUint16+1-f.bf16-f.fp8:
		return fmt.Errorf("--port %d leaves no room for %d consecutive ports", f.port, f.bf16+f.fp8)
	case !(f.Speed >= 0.001 && f.Speed <= 10_000):
		return errors.New("--speed must be between 0.001 and 10000")
	case f.TokensPerChunk < 1 || f.TokensPerChunk > math.MaxInt32:
		return errors.New("--tokens-per-chunk must be a count from 1")
	case f.link != 0 && checkLink(f.link) != nil:
		return checkLink(f.link)
	case f.RestartAfter < 0:
		return errors.New("--restart-after cannot be negative")
	case f.noPrefixCache && f.CrashOnHit != "":
		return errors.New("--crash-on-hit needs the cache that --no-prefix-cache switches off")
	}
	f.Model, err = f.profile.load()
	if err != nil {
		return err
	}
	if f.link > 0 {
		f.Model, f.Link = f.Model.WithLink(f.link), new(replica.Link)
	}
	f.Model.Name = cmp.Or(f.name, f.Model.Name)
	for _, p := range []*sim.Profile{&f.Model.BF16, &f.Model.FP8} {
		p.MaxModelLen = cmp.Or(f.maxModelLen, p.MaxModelLen)
		p.NoPrefixCache = p.NoPrefixCache || f.noPrefixCache
	}
	return cmp.Or(replica.CheckVersion(f.Version), f.Model.Validate())
}

func (f *simFlags) serve(ctx context.Context, out, notes io.Writer) error {
	fleet, err := replica.StartFleet(f.host, f.port, f.bf16, f.fp8, f.Options)
	if err != nil {
		return fmt.Errorf("%w (--port 0 takes any free ports)", err)
	}
	defer fleet.Close()
	if f.control != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.control)
		if err != nil {
			return fmt.Errorf("--control: %w", err)
		}
		server := &http.Server{Handler: fleet.Control(), ReadHeaderTimeout: time.Minute}
		defer server.Close()
		go func() { _ = server.Serve(listener) }() // It ends when the server is closed.
		fmt.Fprintf(notes, "Inject a fault:  curl -X POST http://%s/replicas/0/crash\n", listener.Addr())
	}
	for _, r := range fleet {
		fmt.Fprintln(out, r.URL(), r.Precision())
	}
	fmt.Fprintf(notes, "Simulating %s until Ctrl-C.\n", f.Model.Name)
	if f.APIKey == "" {
		fmt.Fprintln(notes, "Put a gateway in front:  router serve --backend", strings.Join(fleet.URLs(), " --backend "))
	}
	<-ctx.Done()
	return nil
}
