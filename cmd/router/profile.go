package main

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kvrouter/kvrouter/internal/sim"
)

// profileFlags choose the model that plan and sim simulate.
type profileFlags struct {
	name       string
	fp8Prefill float64
	hostCache  float64
}

func (f *profileFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.name, "profile", sim.ModelNames()[0], strings.Join(sim.ModelNames(), ", ")+", or a profile file")
	flags.Float64Var(&f.fp8Prefill, "fp8-prefill-factor", 1, "multiply the time of prefill on FP8 replicas")
	flags.Float64Var(&f.hostCache, "host-cache", 0, "give each replica a cache in host memory, this many `times` its own")
}

func (f *profileFlags) load() (sim.Model, error) {
	if !(f.fp8Prefill > 0) {
		return sim.Model{}, errors.New("--fp8-prefill-factor must be above 0")
	}
	if !(f.hostCache >= 0 && f.hostCache <= 1000) {
		return sim.Model{}, errors.New("--host-cache must be from 0 to 1000")
	}
	model, err := sim.LoadModel(f.name)
	if f.hostCache > 0 {
		model = model.WithHostCache(f.hostCache)
	}
	model.FP8 = model.FP8.SlowerPrefill(f.fp8Prefill)
	return model, err
}
