// Router is an OpenAI-compatible gateway for vLLM replicas, with its benchmark and planning tools.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() { os.Exit(run()) }

func run() int {
	// The first signal asks the command to wind down; the second ends the process.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)

	return execute(ctx, rootCommand())
}

// execute runs the command line, reports its error, and returns the exit code.
func execute(ctx context.Context, root *cobra.Command) int {
	started := false
	for _, command := range root.Commands() {
		if action := command.RunE; action != nil {
			command.RunE = func(cmd *cobra.Command, args []string) error {
				started = true
				return action(cmd, args)
			}
		}
	}
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if !started {
		fmt.Fprintf(root.ErrOrStderr(), "router: %v\nSee '%s --help'.\n", clarifyFlagError(command, err), command.CommandPath())
		return exitUsage
	}
	if !errors.As(err, new(loggedError)) {
		fmt.Fprintln(root.ErrOrStderr(), "router:", err)
	}
	if exit, ok := errors.AsType[exitError](err); ok {
		return exit.code
	}
	return exitFailed
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "router",
		Short:         "An OpenAI-compatible gateway for vLLM replicas",
		Example:       "  router demo\n  router serve --backend http://gpu-1:8000 --backend http://gpu-2:8000",
		Version:       versionLine(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		serveCommand(),
		checkCommand(),
		healthCommand(),
		statusCommand(),
		explainCommand(),
		drainCommand(),
		resumeCommand(),
		quarantineCommand(),
		usageCommand(),
		simCommand(),
		demoCommand(),
		replayCommand(),
		calibrateCommand(),
		qualityCommand(),
		planCommand(),
		reportCommand(),
		versionCommand(),
		completionCommand(),
	)
	root.Flags().Bool("version", false, "print the version") // or cobra would claim -v
	root.SetVersionTemplate("{{.Version}}\n")
	for _, command := range root.Commands() {
		registerCompletions(command)
	}
	return root
}
