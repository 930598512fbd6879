package main

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"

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
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" {
				return usageError(errors.New("the ID is empty"))
			}
			id := strings.ReplaceAll(url.PathEscape(args[0]), ".", "%2E") // "." and ".." are ids too
			request, err := callAdmin[status.Request](cmd.Context(), &admin, http.MethodGet, "/api/requests/"+id)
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
