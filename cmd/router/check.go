package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/internal/check"
)

func checkCommand() *cobra.Command {
	var flags configFlags
	var peer peerFlags
	var options check.Options
	var offline, asJSON bool
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Validate a configuration, probe its replicas and advise",
		Long: `Validate a configuration, probe its replicas and advise.

Each pool's file, DNS name or Kubernetes Service is read, and each replica is asked for its
health, models and metrics, and once or twice for one token. A cluster's Valkey is tried too.
The exit code is 2 if the configuration is wrong, 1 if there is a problem, and 0 if there
is at most advice.`,
		Example: `  router check --config router.yaml
  router check --backend http://gpu-1:8000 --backend http://gpu-2:8000`,
		Args: func(_ *cobra.Command, args []string) error { return peer.translate(&flags.Overrides, args) },
		RunE: func(cmd *cobra.Command, _ []string) error {
			if options.Timeout <= 0 {
				return usageError(errors.New("--timeout must be above 0"))
			}
			cfg, err := flags.load()
			if err == nil {
				err = check.Certificates(cfg)
			}
			if err != nil {
				return usageError(err)
			}
			out := cmd.OutOrStdout()
			if !asJSON {
				fmt.Fprintln(out, "The configuration is valid.")
			}
			if offline {
				return nil
			}
			report := check.Run(cmd.Context(), cfg, options)
			switch {
			case cmd.Context().Err() != nil:
				return errors.New("interrupted")
			case asJSON:
				err = printJSON(out, report)
			default:
				err = report.WriteText(out)
			}
			if err == nil && report.Count(check.Problem) > 0 {
				err = errors.New("the check found a problem")
			}
			return err
		},
	}
	flags.register(cmd)
	peer.register(cmd)
	cmd.Flags().BoolVar(&offline, "offline", false, "only validate the configuration")
	cmd.Flags().BoolVar(&options.ReadOnly, "read-only", false, "ask replicas for no token, and leave Valkey alone")
	cmd.Flags().DurationVar(&options.Timeout, "timeout", 10*time.Second, "how long to wait for each answer")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	for _, probing := range []string{"read-only", "timeout", "json"} {
		cmd.MarkFlagsMutuallyExclusive("offline", probing)
	}
	return cmd
}
