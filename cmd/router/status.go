package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kvrouter/kvrouter/internal/status"
)

const (
	watchInterval = time.Second
	clearScreen   = "\x1b[H\x1b[2J"
)

func statusCommand() *cobra.Command {
	var admin adminClient
	var verdict verdictFlags
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show a running gateway's pools and replicas",
		Long: `Show a running gateway's pools and replicas. Rates and latencies are of the last minute.

The admin port shows the same in a browser, with charts and recent requests.

With --canary it compares that canary or mirror with the rest, and exits with 0 if it
passes, 3 if it is worse, and 4 if the requests so far are too few to say.`,
		Example: `  router status --watch
  router status --canary next --timeout 30m
  router status --json | jq '.replicas[] | select(.state != "healthy")'`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := cmd.OutOrStdout()
			switch judges := cmd.Flags().Changed("canary"); {
			case judges && watch:
				return usageError(errors.New("--canary does not go with --watch; use --timeout"))
			case judges:
				return verdict.judge(cmd.Context(), &admin, out, asJSON)
			case verdict.wait != 0:
				return usageError(errors.New("--timeout needs --canary"))
			}
			show := func() error {
				s, err := callAdmin[status.Status](cmd.Context(), &admin, http.MethodGet, "/api/status")
				switch {
				case err != nil:
					return err
				case asJSON && watch:
					return json.NewEncoder(out).Encode(s)
				case asJSON:
					return printJSON(out, s)
				case watch && term.IsTerminal(int(os.Stdout.Fd())):
					_, err = io.WriteString(out, clearScreen+s.Text())
				case watch:
					_, err = fmt.Fprintf(out, "%s\n%s\n", s.Time.Format(time.RFC3339), s.Text())
				default:
					_, err = io.WriteString(out, s.Text())
				}
				return err
			}
			if err := show(); err != nil || !watch {
				return err
			}
			repeat(cmd.Context(), cmd.ErrOrStderr(), show)
			return nil
		},
	}
	admin.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON; with --watch, one line each time")
	cmd.Flags().BoolVar(&watch, "watch", false, "show it again every second, until Ctrl-C")
	cmd.Flags().StringVar(&verdict.canary, "canary", "", "judge the pool, or the model of a split, with this `NAME`")
	cmd.Flags().DurationVar(&verdict.wait, "timeout", 0, "with --canary, wait up to this `DURATION` for a verdict")
	return cmd
}

// repeat goes on after a failure, as a gateway that is being watched may well restart. It tells of each failure once.
func repeat(ctx context.Context, notes io.Writer, show func() error) {
	told := ""
	for ticks := time.Tick(watchInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if err := show(); err == nil {
			told = ""
		} else if ctx.Err() == nil && err.Error() != told {
			told = err.Error()
			fmt.Fprintf(notes, "router: %s; still trying\n", told)
		}
	}
}

func printJSON[Value any](out io.Writer, value Value) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
