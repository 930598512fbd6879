package main

import (
	"context"
	"encoding/json"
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
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show a running gateway's pools and replicas",
		Long: `Show a running gateway's pools and replicas. Rates and latencies are of the last minute.

The admin port shows the same in a browser, with charts and recent requests.`,
		Example: `  router status --watch
  router status --json | jq '.replicas[] | select(.state != "healthy")'`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := cmd.OutOrStdout()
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
