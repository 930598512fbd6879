package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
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

// modelProfiles choose a profile for each model that data names.
type modelProfiles struct {
	profileFlags
	pairs []string // MODEL=PROFILE

	general sim.Model // of --profile
	given   bool      // The user chose it.
	byModel map[string]sim.Model
	builtIn []sim.Model
}

func (p *modelProfiles) register(flags *pflag.FlagSet) {
	p.profileFlags.register(flags)
	flags.StringArrayVar(&p.pairs, "model-profile", nil, "`MODEL=PROFILE` for one of the models in the data; repeatable")
}

func (p *modelProfiles) paths() []string {
	paths := []string{p.name}
	for _, pair := range p.pairs {
		_, path, _ := strings.Cut(pair, "=")
		paths = append(paths, path)
	}
	return paths
}

// resolve loads the profiles.
func (p *modelProfiles) resolve(given bool) (err error) {
	p.general, err = p.load()
	if err != nil {
		return err
	}
	p.given, p.byModel = given, map[string]sim.Model{}
	other := p.profileFlags
	for _, other.name = range sim.ModelNames() {
		model, _ := other.load() // Only the name differs from the load above, and it is built in.
		p.builtIn = append(p.builtIn, model)
	}
	for _, pair := range p.pairs {
		model, name, _ := strings.Cut(pair, "=")
		if _, twice := p.byModel[model]; twice || name == "" {
			return fmt.Errorf("--model-profile %q: want MODEL=PROFILE, once for each model", pair)
		}
		other.name = name
		p.byModel[model], err = other.load()
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *modelProfiles) checkUsed(models []string) error {
	for _, model := range slices.Sorted(maps.Keys(p.byModel)) {
		if !slices.Contains(models, model) {
			return fmt.Errorf("--model-profile: no row names the model %q", model)
		}
	}
	return nil
}

// of returns the profile for a model, or for a list of models that share a fleet. It is assumed if nothing says that it fits.
func (p *modelProfiles) of(models string) (profile sim.Model, assumed bool) {
	for _, model := range append(strings.Split(models, ","), models) {
		if profile, ok := p.byModel[model]; ok {
			return profile, false
		}
	}
	for _, profile := range p.builtIn {
		if !p.given && strings.Contains(strings.ToLower(models), profile.Name) {
			return profile, false
		}
	}
	return p.general, !p.given && models != ""
}

func checkLink(speed float64) error {
	if !(speed >= 0.01 && speed <= 10_000) {
		return errors.New("--transfer-speed must be from 0.01 to 10000 gigabytes a second")
	}
	return nil
}
