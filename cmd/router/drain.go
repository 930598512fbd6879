package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

const drainPoll = 100 * time.Millisecond

type replicaState struct {
	ID       string `json:"id"`
	URL      string `json:"url"`
	State    string `json:"state"`
	InFlight int    `json:"in_flight"`
}

func drainCommand() *cobra.Command {
	var admin adminClient
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "drain TARGET",
		Short: "Stop sending requests to a replica or a pool, and wait for those under way",
		Long: `Stop sending requests to a replica or a pool, and wait for those under way.

TARGET is a pool's name, or a replica's id or URL. The exit code is 0 once it is idle, and 1 if
it is not by the deadline. Either way it gets nothing new until 'router resume'.`,
		Example: "  router drain http://gpu-1:8000 --timeout 2m && ssh gpu-1 reboot",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			targets, err := setDrain(cmd, &admin, args[0], "drain")
			if err != nil {
				return err
			}
			return awaitIdle(cmd.Context(), cmd.OutOrStdout(), &admin, targets, timeout)
		},
	}
	admin.register(cmd)
	cmd.Flags().DurationVar(&timeout, "timeout", 10*time.Minute, "how long to wait")
	return cmd
}

func resumeCommand() *cobra.Command {
	var admin adminClient
	cmd := &cobra.Command{
		Use:   "resume TARGET",
		Short: "Send requests to a drained replica or pool again",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := setDrain(cmd, &admin, args[0], "resume")
			return err
		},
	}
	admin.register(cmd)
	return cmd
}

func setDrain(cmd *cobra.Command, admin *adminClient, target, verb string) ([]replicaState, error) {
	targets, err := callAdmin[[]replicaState](cmd.Context(), admin, http.MethodPost, "/api/replicas/"+url.PathEscape(target)+"/"+verb)
	for _, r := range targets {
		fmt.Fprintf(cmd.OutOrStdout(), "%s (%s) is %s, with %d in flight\n", r.ID, r.URL, r.State, r.InFlight)
	}
	return targets, err
}

func awaitIdle(ctx context.Context, out io.Writer, admin *adminClient, targets []replicaState, timeout time.Duration) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(drainPoll) {
		all, err := callAdmin[[]replicaState](ctx, admin, http.MethodGet, "/api/replicas")
		if ctx.Err() != nil {
			return errors.New("interrupted; the drain goes on")
		} else if err != nil {
			return err
		}
		left := 0
		for _, r := range all {
			if !slices.ContainsFunc(targets, func(target replicaState) bool { return target.ID == r.ID }) {
				continue
			}
			if left += r.InFlight; r.State != "draining" {
				return fmt.Errorf("%s was resumed meanwhile", r.ID)
			}
		}
		if left == 0 {
			fmt.Fprintln(out, "drained")
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%d still in flight after %v; the drain goes on", left, timeout)
		}
	}
}
