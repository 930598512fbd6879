package main

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"text/tabwriter"
	"time"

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
				if method = http.MethodDelete; release != "all" {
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
			if len(entries) == 0 {
				fmt.Fprintln(cmd.OutOrStdout(), "Nothing is contained.")
				return nil
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "ID\tACTION\tUNTIL\tREQUEST\tREPLICAS LOST")
			for _, e := range entries {
				fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", e.ID, e.Action, e.Until.Format(time.RFC3339), e.Request, strings.Join(e.Replicas, " "))
			}
			return table.Flush()
		},
	}
	admin.register(cmd)
	cmd.Flags().StringVar(&release, "clear", "", "remove the entry with this `ID`, or all")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the entries as JSON")
	return cmd
}
