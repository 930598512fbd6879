package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvrouter/kvrouter/internal/calibrate"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
	"github.com/kvrouter/kvrouter/routing"
)

// completionCommand replaces cobra's, which answers a mistyped shell with its help and exit code 0.
func completionCommand() *cobra.Command {
	shells := []string{"bash", "zsh", "fish"}
	return &cobra.Command{
		Use:       "completion SHELL",
		Short:     "Print the completion script for bash, zsh or fish",
		Example:   "  source <(router completion bash)\n  router completion fish > ~/.config/fish/completions/router.fish",
		ValidArgs: shells,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || !slices.Contains(shells, args[0]) {
				return fmt.Errorf("completion needs one of: %s", strings.Join(shells, ", "))
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			default:
				return root.GenBashCompletionV2(out, true)
			}
		},
	}
}

// flagValues returns the names that a flag takes, and whether it takes a path.
func flagValues(cmd *cobra.Command, flag *pflag.Flag) (names []string, path bool) {
	names = map[string][]string{
		"serve --policy":     routing.Policies(),
		"check --policy":     routing.Policies(),
		"plan --policy":      routing.Policies(),
		"serve --log-format": {"text", "json"},
		"serve --log-level":  {"debug", "info", "warn", "error"},
		"replay --dataset":   strings.Split(dataNames(), ", "),
		"replay --backend":   {"openai", "openai-chat"},
		"plan --dataset":     strings.Split(dataNames(), ", "),
		"plan --profile":     sim.ModelNames(),
		"sim --vllm-version": replica.Versions(),
		"sim --profile":      sim.ModelNames(),
		"calibrate --preset": {calibrate.PresetName},
		"report --format":    {"table", "csv", "markdown", "html"},
		"usage --format":     {"table", "csv", "json"},
	}[cmd.Name()+" --"+flag.Name]
	kind, _ := pflag.UnquoteUsage(flag)
	return names, strings.Contains(strings.ToUpper(kind), "FILE") || slices.Contains([]string{"dataset", "profile", "data-dir", "result-dir", "dir"}, flag.Name)
}

// registerCompletions has the shell offer files only where one is wanted, and there only when no name fits.
func registerCompletions(cmd *cobra.Command) {
	if cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil && !strings.Contains(cmd.Use, "FILE") {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		_ = cmd.RegisterFlagCompletionFunc(flag.Name, func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			names, path := flagValues(cmd, flag)
			names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, typed) })
			if path {
				return names, cobra.ShellCompDirectiveDefault
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		}) // It fails only for a flag that is unknown, or registered twice.
	})
}

// completeTargets offers the running gateway's pools and replicas.
func completeTargets(admin *adminClient) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		all, _ := listReplicas(cmd.Context(), admin)
		for _, r := range all {
			names = append(names, r.Pool, cobra.CompletionWithDesc(r.ID, r.URL))
		}
		slices.Sort(names)
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}
