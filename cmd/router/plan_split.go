package main

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/kvrouter/kvrouter/internal/plan"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/routing"
)

// splitFlags say how plan splits prefill from decode.
type splitFlags struct{ mode string }

func (f *splitFlags) register(flags *pflag.FlagSet, s *plan.Scenario) {
	flags.StringVar(&f.mode, "split", "", "split prefill from decode: auto, always or never (default: auto with --prefill, else never)")
	flags.IntVar(&s.Prefillers, "prefill", 0, "of the replicas, this many only prefill")
	flags.Float64Var(&s.Link, "transfer-speed", sim.DefaultLink, "at which KV moves between replicas, in `GB/s`")
}

func (f *splitFlags) resolve(given func(flag string) bool, s *plan.Scenario) error {
	switch f.mode {
	case "", "never":
		s.Splits = f.mode == "" && s.Prefillers != 0
	case "auto":
		s.Splits = true
	case "always":
		s.Splits, s.Routing.Split = true, routing.SplitAlways
	default:
		return errors.New("--split must be auto, always or never")
	}
	switch {
	case given("size") && (given("split") || given("prefill")):
		return errors.New("--size finds out whether to split: leave out --split and --prefill")
	case !s.Splits && (s.Prefillers != 0 || given("transfer-speed") && !given("size")):
		return errors.New("--prefill and --transfer-speed need --split auto or always")
	}
	return checkLink(s.Link)
}
