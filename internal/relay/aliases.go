package relay

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/fleet"
)

// split is what else an alias stands for, beside the model that a conversation was given. It is zero for a plain name.
type split struct {
	alias  string
	others []string // the models with a weight, in order
	isRest bool     // The conversation has the first model, which the others are compared with.
}

// resolveModel returns the model behind a name. A split always gives one conversation the same model.
func resolveModel(cfg *config.Config, name string, conversation uint64) (model string, s split) {
	name = cfg.Aliases.Resolve(name)
	shares := cfg.Splits[name]
	if len(shares) == 0 {
		return name, s
	}
	total := 0
	for _, share := range shares {
		total += share.Weight
	}
	// The shares lie side by side on one line, so a change of weights moves no more conversations than it must.
	left := point(conversation^xxh3.HashString(name)) * float64(total)
	s.alias = name
	for _, share := range shares {
		left -= float64(share.Weight)
		if target := cfg.Aliases.Resolve(share.Model); left < 0 && model == "" {
			model, s.isRest = target, len(s.others) == 0
		} else if share.Weight > 0 {
			s.others = append(s.others, target)
		}
	}
	return model, s
}

// WarnOfLostAliases logs the aliases whose requests would get 404. It says nothing while no replica has listed a model.
func (rl *Relay) WarnOfLostAliases(cfg *config.Config) {
	models, _ := rl.Dispatcher.Models()
	check := func(alias, target string) {
		model := cfg.Aliases.Resolve(target)
		listed := slices.ContainsFunc(models, func(m fleet.Model) bool { return m.ID == model })
		if len(models) > 0 && !listed && (cfg.Splits[model] == nil || model == alias) {
			rl.Logger.Warn("an alias leads to a model that no replica lists", "alias", alias, "model", model)
		}
	}
	for alias, target := range cfg.Aliases {
		check(alias, target)
	}
	for alias, shares := range cfg.Splits {
		for _, share := range shares {
			if share.Weight > 0 {
				check(alias, share.Model)
			}
		}
	}
}
