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

	root := rootCommand()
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
	fmt.Fprintln(os.Stderr, "router:", err)
	if !started {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", command.CommandPath())
		return exitUsage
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
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(
		serveCommand(),
		checkCommand(),
		statusCommand(),
		explainCommand(),
		drainCommand(),
		resumeCommand(),
		quarantineCommand(),
		simCommand(),
		demoCommand(),
		replayCommand(),
		calibrateCommand(),
		planCommand(),
		reportCommand(),
		versionCommand(),
	)
	return root
}
