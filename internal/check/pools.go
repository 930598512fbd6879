package check

import (
	"maps"
	"slices"

	"github.com/kvrouter/kvrouter/config"
)

// declares reports whether requests for the model would wait for a pool. An empty model stands for any.
func declares(pools []config.Pool, model string) bool {
	return slices.ContainsFunc(pools, func(p config.Pool) bool {
		return p.Mirror == nil && (slices.Contains(p.Models, model) || model == "" && len(p.Models) > 0)
	})
}

// judgeModels finds the names of models in the configuration that are likely to be mistakes.
func (f *findings) judgeModels(cfg config.Config, replicas []Replica) {
	modelsOf := func(wanted func(pool config.Pool) bool) (models []string) {
		for _, r := range replicas {
			if wanted(r.pool) {
				models = append(models, r.Models...)
			}
		}
		return models
	}
	for _, pool := range cfg.Pools {
		own := modelsOf(func(p config.Pool) bool { return p.Name == pool.Name })
		others := modelsOf(func(p config.Pool) bool { return p.Name != pool.Name && p.Mirror == nil })
		for _, model := range pool.Models {
			if len(own) > 0 && !slices.Contains(own, model) {
				f.add(Problem, "model_unserved", "The pool %q declares the model %q, but its replicas serve %q.", pool.Name, model, own[0])
			}
		}
		shared := slices.ContainsFunc(own, func(model string) bool { return slices.Contains(others, model) })
		if (pool.Share != nil || pool.Mirror != nil) && len(own) > 0 && len(others) > 0 && !shared {
			f.add(Advice, "nothing_to_share", "No other pool serves %q, so the share or mirror of the pool %q has no effect. See vLLM's --served-model-name.", own[0], pool.Name)
		}
	}
	all := modelsOf(func(config.Pool) bool { return true })
	for _, model := range slices.Sorted(maps.Keys(cfg.ModelSLOs)) {
		if len(all) > 0 && !slices.Contains(all, model) && !declares(cfg.Pools, model) {
			f.add(Advice, "objectives_unused", "routing.slo.models names %q, which no replica serves.", model)
		}
	}
}
