package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"go.opentelemetry.io/otel"
	"k8s.io/klog/v2"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/capture"
	"github.com/kvrouter/kvrouter/internal/logqueue"
	"github.com/kvrouter/kvrouter/internal/reload"
	"github.com/kvrouter/kvrouter/internal/resources"
	"github.com/kvrouter/kvrouter/proxy"
	"github.com/kvrouter/kvrouter/routing"
)

// configFlags are the flags that make a configuration.
type configFlags struct {
	path string
	config.Overrides
}

func (f *configFlags) register(cmd *cobra.Command) {
	flags, defaults := cmd.Flags(), config.Default()
	flags.StringVar(&f.path, "config", os.Getenv("ROUTER_CONFIG"), "YAML `FILE` with the settings")
	flags.StringArrayVar(&f.Backends, "backend", nil, "`URL` of a replica; repeat it for each")
	flags.StringVar((*string)(&f.APIKey), "api-key", "", "`KEY` for those replicas; ROUTER_API_KEY keeps it out of the process list")
	flags.StringVar(&f.Listen, "listen", "", "`ADDR` for clients (default "+defaults.Listen+")")
	flags.StringVar(&f.AdminListen, "admin-listen", "", "`ADDR` for operators and Prometheus (default "+defaults.Admin.Listen+")")
	flags.StringVar(&f.Policy, "policy", "", "`NAME` of the routing policy: "+strings.Join(routing.Policies(), ", ")+" (default "+defaults.Routing.Policy+")")
}

func (f *configFlags) load() (config.Config, error) { return config.Load(f.path, f.Overrides) }

func serveCommand() *cobra.Command {
	var flags configFlags
	var peer peerFlags
	var options proxy.Options
	var profiles bool
	var logFormat, logLevel string
	var captureMiB uint32
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway in front of vLLM replicas",
		Long: `Run the gateway in front of vLLM replicas. It starts even while they are down.

Flags override ROUTER_* variables, which override the file. SIGHUP or a change of the
file reloads it. SIGTERM lets requests finish; a second signal ends the process at once.`,
		Example: `  router serve --backend http://gpu-1:8000 --backend http://gpu-2:8000
  router serve --config router.yaml`,
		Args: func(_ *cobra.Command, args []string) error { return peer.translate(&flags.Overrides, args) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("capture-mib") && (options.CaptureFile == "" || captureMiB == 0) {
				return usageError(errors.New("--capture-mib needs --capture, and a size above 0"))
			}
			logger, err := newLogger(cmd.ErrOrStderr(), logFormat, logLevel)
			if err != nil {
				return err
			}
			signal.Ignore(syscall.SIGPIPE) // A log whose reader has gone would otherwise end the process.
			log := logqueue.Wrap(logger)
			defer log.Flush()
			logger = log.Logger
			options.Logger, options.CaptureLimit = logger, int64(captureMiB)<<20
			otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { logger.Warn("telemetry was not sent", "error", err) }))
			klog.SetSlogLogger(logger) // client-go's
			resources.LimitMemory(logger)
			go resources.ScaleThreads(cmd.Context())
			return serve(cmd.Context(), options, flags.path, func() (config.Config, error) {
				cfg, err := flags.load()
				cfg.Admin.Pprof = cfg.Admin.Pprof || profiles
				return cfg, err
			})
		},
	}
	flags.register(cmd)
	peer.register(cmd)
	cmd.Flags().BoolVar(&profiles, "pprof", false, "serve Go profiles at /debug/pprof/ on the admin port")
	cmd.Flags().StringVar(&logFormat, "log-format", "text", "`FORMAT` of the log: text or json")
	cmd.Flags().StringVar(&logLevel, "log-level", "info", "the lowest `LEVEL` logged: debug, info, warn or error")
	cmd.Flags().BoolVar(&options.LogRequests, "log-requests", false, "log a line for each request, with no prompt or key")
	cmd.Flags().StringVar(&options.CaptureFile, "capture", "", "record arrivals, lengths and prefix hashes in `FILE`, for replay and plan")
	cmd.Flags().Uint32Var(&captureMiB, "capture-mib", capture.DefaultLimit>>20, "stop the capture when its file has `N` MiB")
	return cmd
}

func newLogger(out io.Writer, format, level string) (*slog.Logger, error) {
	var lowest slog.Level
	if lowest.UnmarshalText([]byte(strings.TrimSuffix(strings.ToLower(level), "ing"))) != nil {
		return nil, usageError(fmt.Errorf("--log-level is %q; use debug, info, warn or error", level))
	}
	options := &slog.HandlerOptions{Level: lowest}
	switch strings.ToLower(format) {
	case "text":
		return slog.New(slog.NewTextHandler(out, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(out, options)), nil
	}
	return nil, usageError(fmt.Errorf("--log-format is %q; use text or json", format))
}

func serve(ctx context.Context, options proxy.Options, path string, load func() (config.Config, error)) error {
	logger := options.Logger
	changes, stopWatching := reload.Watch(path, logger)
	defer stopWatching()
	cfg, err := load()
	if err != nil {
		return usageError(err)
	}
	clients, err := net.Listen("tcp", cfg.Listen)
	if err != nil {
		return fmt.Errorf("%w (choose another address with --listen)", err)
	}
	defer clients.Close()
	admin, err := net.Listen("tcp", cfg.Admin.Listen)
	if err != nil {
		return fmt.Errorf("%w (choose another address with --admin-listen; a gateway that is shutting down keeps this port until its requests have finished)", err)
	}
	defer admin.Close()
	options.Load = load
	gateway, err := proxy.New(cfg, options)
	if err != nil {
		return usageError(err)
	}
	failed := make(chan error, 1)
	go func() { failed <- gateway.Serve(clients, admin) }()
	logger.Info("serving", "listen", clients.Addr().String(), "admin", admin.Addr().String(), "policy", cfg.Routing.Policy, "version", version())

	go reloadOnChange(ctx, gateway, changes, load)

	select {
	case err = <-failed:
	case <-ctx.Done():
		logger.Info("shutting down once the requests under way have finished")
	}
	if err = errors.Join(err, gateway.Shutdown(context.Background())); err != nil {
		logger.Error("the gateway did not stop cleanly", "error", err)
		return loggedError{err}
	}
	return nil
}

// reloadOnChange has a goroutine of its own, so that a shutdown never waits for the files.
func reloadOnChange(ctx context.Context, gateway *proxy.Gateway, changes <-chan struct{}, load func() (config.Config, error)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-changes:
		}
		_ = gateway.ReloadFrom(load) // The gateway logs the result.
	}
}
