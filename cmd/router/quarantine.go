package main

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/kvrouter/kvrouter/internal/status"
)

func quarantineCommand() *cobra.Command {
	var admin adminClient
	var release string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "quarantine",
		Short:   "List or clear the prompts and prefixes that are contained for killing replicas",
		Example: "  router quarantine\n  router quarantine --clear all",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			method, path := http.MethodGet, "/api/quarantine"
			if cmd.Flags().Changed("clear") {
				if release == "" {
					return usageError(errors.New("--clear needs an entry's ID, or all"))
				}
				method = http.MethodDelete
				if release != "all" {
					path += "/" + pathSegment(release)
				}
			}
			entries, err := callAdmin[[]status.Entry](cmd.Context(), &admin, method, path)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), entries)
			}
			// A gateway of the first release has no such route, and its entries are still worth printing.
			suspects, err := callAdmin[[]status.Entry](cmd.Context(), &admin, http.MethodGet, "/api/quarantine/suspects")
			if err != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "The suspects cannot be listed:", err)
			}
			fmt.Fprint(cmd.OutOrStdout(), status.QuarantineText(entries, suspects))
			return nil
		},
	}
	admin.register(cmd)
	cmd.Flags().StringVar(&release, "clear", "", "remove the entry with this `ID`, or all")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the entries as JSON")
	return cmd
}
