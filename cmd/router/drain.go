package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
)

const (
	drainPoll  = 100 * time.Millisecond
	targetHelp = "a pool's name, a replica's id or URL, or a host for all its replicas"
)

func drainCommand() *cobra.Command {
	var admin adminClient
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "drain TARGET...",
		Short: "Stop sending requests to replicas, and wait for those under way",
		Long: `Stop sending requests to replicas, and wait for those under way.

TARGET is ` + targetHelp + `. The exit code is 0
once they are idle, and 1 if they are not by the deadline. Either way they get nothing new until
'router resume'.`,
		Example:           "  router drain gpu-1 --timeout 2m && ssh gpu-1 reboot",
		Args:              needs("a TARGET: " + targetHelp),
		ValidArgsFunction: completeTargets(&admin),
		RunE: func(cmd *cobra.Command, args []string) error {
			if timeout < 0 {
				return usageError(errors.New("--timeout cannot be negative"))
			}
			ids, err := setDrain(cmd, &admin, args, "drain")
			if err != nil {
				return err
			}
			return awaitIdle(cmd.Context(), cmd.OutOrStdout(), &admin, ids, timeout)
		},
	}
	admin.register(cmd)
	cmd.Flags().DurationVar(&timeout, "timeout", 10*time.Minute, "how long to wait")
	return cmd
}

func resumeCommand() *cobra.Command {
	var admin adminClient
	cmd := &cobra.Command{
		Use:               "resume TARGET...",
		Short:             "Send requests to drained replicas again",
		Long:              "Send requests to drained replicas again. TARGET is as for drain.",
		Args:              needs("a TARGET: " + targetHelp),
		ValidArgsFunction: completeTargets(&admin),
		RunE: func(cmd *cobra.Command, args []string) error {
			_, err := setDrain(cmd, &admin, args, "resume")
			return err
		},
	}
	admin.register(cmd)
	return cmd
}

func listReplicas(ctx context.Context, admin *adminClient) ([]status.Replica, error) {
	return callAdmin[[]status.Replica](ctx, admin, http.MethodGet, "/api/replicas")
}

// setDrain returns the ids of the replicas that were meant. If one target is unknown, it changes nothing.
func setDrain(cmd *cobra.Command, admin *adminClient, targets []string, verb string) (ids []string, err error) {
	all, err := listReplicas(cmd.Context(), admin)
	if err != nil {
		return nil, err
	}
	names, ids, err := resolveTargets(all, targets)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		_, err := callAdmin[[]status.Replica](cmd.Context(), admin, http.MethodPost, "/api/replicas/"+pathSegment(name)+"/"+verb)
		if refused, ok := errors.AsType[*refusal](err); err != nil && (!ok || refused.status != http.StatusNotFound) {
			return nil, err // One that is not found has been removed, and only finishes its requests.
		}
	}
	if all, err = listReplicas(cmd.Context(), admin); err != nil {
		return nil, err
	}
	var models []string
	for _, r := range all {
		if slices.Contains(ids, r.ID) {
			fmt.Fprintf(cmd.OutOrStdout(), "%s (%s) is %s, with %d in flight\n", r.ID, r.URL, r.State, r.InFlight+r.Elsewhere)
			models = append(models, r.Models...)
		}
	}
	slices.Sort(models)
	for _, model := range slices.Compact(models) {
		if !slices.ContainsFunc(all, func(r status.Replica) bool { return r.State == routing.Healthy && slices.Contains(r.Models, model) }) {
			fmt.Fprintf(cmd.ErrOrStderr(), "warning: no healthy replica serves %s now\n", status.Printable(model))
		}
	}
	return ids, nil
}

// resolveTargets returns the names to send, and the replicas that they cover.
// A pool goes by its own name, so that its drain covers replicas that join it.
func resolveTargets(all []status.Replica, targets []string) (names, ids []string, err error) {
	for _, target := range targets {
		address := strings.TrimSuffix(strings.TrimRight(target, "/"), "/v1")
		pool := slices.ContainsFunc(all, func(r status.Replica) bool { return r.Pool == target })
		if pool {
			names = append(names, target)
		}
		before := len(ids)
		for _, r := range all {
			switch {
			case pool && r.Pool == target:
				ids = append(ids, r.ID)
			case !pool && slices.ContainsFunc(replicaNames(r), func(name string) bool { return strings.EqualFold(name, address) }):
				names, ids = append(names, r.ID), append(ids, r.ID)
			}
		}
		if len(ids) == before {
			return nil, nil, fmt.Errorf("no pool, replica or host is called %q, so nothing has changed; 'router status' lists them", target)
		}
	}
	return names, ids, nil
}

func replicaNames(r status.Replica) []string {
	u, err := url.Parse(r.URL)
	if err != nil {
		return []string{r.ID}
	}
	return []string{r.ID, r.URL, u.Host, u.Hostname()}
}

func awaitIdle(ctx context.Context, out io.Writer, admin *adminClient, ids []string, timeout time.Duration) error {
	for deadline := time.Now().Add(timeout); ; {
		time.Sleep(drainPoll) // first, so that the other gateways of a cluster have heard
		all, err := listReplicas(ctx, admin)
		if ctx.Err() != nil {
			return errors.New("interrupted; the drain goes on")
		} else if err != nil {
			return err
		}
		left := 0
		for _, r := range all {
			if !slices.Contains(ids, r.ID) {
				continue
			}
			if left += r.InFlight + r.Elsewhere; r.State != routing.Draining {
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
