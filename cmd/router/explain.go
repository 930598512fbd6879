package main

import (
	"errors"
	"io"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/internal/status"
)

func explainCommand() *cobra.Command {
	var admin adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain ID",
		Short: "Show where a recent request went, why, and how it fared",
		Long: `Show where a recent request went, why, and how it fared.

ID is the reply's X-Request-Id. A request can be explained once it has ended, and only
by the gateway that served it.`,
		Example: "  router explain my-request-17 --admin http://127.0.0.1:8081",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("explain needs one ID: a reply's X-Request-Id, or one from the status page's recent requests")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := callAdmin[status.Request](cmd.Context(), &admin, http.MethodGet, "/api/requests/"+pathSegment(args[0]))
			switch {
			case err != nil:
				return err
			case asJSON:
				return printJSON(cmd.OutOrStdout(), request)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), request.Text())
			return err
		},
	}
	admin.register(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the request's record as JSON")
	return cmd
}
