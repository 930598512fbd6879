package main

import (
	"errors"
	"slices"

	"github.com/spf13/pflag"
)

var errRepeated = errors.New("the flag is given twice, and takes one value")

// refuseRepeats makes it an error to give a flag twice, unless it takes a list. The parser would keep the last value in silence.
func refuseRepeats(flags *pflag.FlagSet, lists ...string) {
	flags.VisitAll(func(flag *pflag.Flag) {
		if _, list := flag.Value.(pflag.SliceValue); !list && !slices.Contains(lists, flag.Name) {
			flag.Value = singleValue{flag.Value, flag}
		}
		if flag.DefValue == "0s" { // the help leaves out a zero default only if it can tell the type
			flag.DefValue = "0"
		}
	})
}

type singleValue struct {
	pflag.Value
	flag *pflag.Flag
}

func (v singleValue) Set(value string) error {
	if v.flag.Changed {
		return errRepeated
	}
	return v.Value.Set(value)
}
