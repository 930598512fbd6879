package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvrouter/kvrouter/internal/spelling"
)

func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return fmt.Errorf("unexpected argument %q%s", args[0], didYouMean(cmd, args[0]))
}

// needs demands at least one argument, and that none is empty, as an unset shell variable leaves it.
func needs(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 || slices.Contains(args, "") {
			return fmt.Errorf("%s needs %s", cmd.Name(), what)
		}
		return nil
	}
}

// clarifyFlagError adds to the parser's error what was likely meant.
func clarifyFlagError(cmd *cobra.Command, err error) error {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		name := unknown.GetSpecifiedName()
		if letters := unknown.GetSpecifiedShortnames(); letters != "" {
			name, _, _ = strings.Cut(letters, "=")
		}
		return fmt.Errorf("%w%s", err, didYouMean(cmd, name))
	}
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		flag := invalid.GetFlag()
		if errors.Is(err, errRepeated) {
			return fmt.Errorf("--%s is given twice, and takes one value", flag.Name)
		}
		if want := map[string]string{
			"duration": "a duration with a unit, such as 30s or 5m",
			"int":      "a whole number",
			"uint32":   "a whole number from 0",
			"uint64":   "a whole number from 0",
			"float64":  "a number",
			"bool":     "true or false",
		}[flag.Value.Type()]; want != "" {
			return fmt.Errorf("--%s is %q; it must be %s", flag.Name, invalid.GetValue(), want)
		}
	}
	return err
}

// didYouMean returns a clause that names the flag near word, or nothing.
func didYouMean(cmd *cobra.Command, word string) string {
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Name) })
	if name := spelling.Guess(word, names); name != "" {
		return "; did you mean --" + name + "?"
	}
	return ""
}
