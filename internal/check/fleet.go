package check

import (
	"maps"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/config"
)

// checkFleet compares the configuration with what all the replicas reported.
func checkFleet(cfg config.Config, replicas []Replica) []Finding {
	f := findings{}
	// A replica that has not answered may have the missing model or precision.
	lacks := func(could func(Replica) bool) bool { return len(replicas) > 0 && !slices.ContainsFunc(replicas, could) }
	judgeAlias := func(alias, model string) {
		mayServe := func(r Replica) bool {
			return r.pool.Mirror == nil && (len(r.Models) == 0 || slices.Contains(r.Models, model))
		}
		if lacks(mayServe) && !declares(cfg.Pools, model) {
			f.add(Problem, "alias_unserved", "The alias %q stands for %q, which no replica serves.", alias, model)
		}
	}
	for _, alias := range slices.Sorted(maps.Keys(cfg.Aliases)) {
		if model := cfg.Aliases.Resolve(alias); cfg.Splits[model] == nil {
			judgeAlias(alias, model)
		}
	}
	for _, alias := range slices.Sorted(maps.Keys(cfg.Splits)) {
		for _, share := range cfg.Splits[alias] {
			if share.Weight > 0 {
				judgeAlias(alias, cfg.Aliases.Resolve(share.Model))
			}
		}
	}
	for _, t := range cfg.Tenants {
		if t.Precision != "" && lacks(func(r Replica) bool { return r.Precision == "" || r.Precision == t.Precision }) {
			f.add(Problem, "pin_unserved", "The tenant %q is pinned to %s, which no replica has.", t.Name, t.Precision)
		}
	}
	for _, pool := range cfg.Pools {
		precisions := map[string]bool{}
		for _, r := range replicas {
			if r.Pool == pool.Name && r.Precision != "" {
				precisions[strings.ToUpper(string(r.Precision))] = true
			}
		}
		if pool.Name != "" && len(precisions) > 1 {
			f.add(Advice, "mixed_pool", "The pool %q has %s replicas, so its figures blend them. Split it.",
				pool.Name, strings.Join(slices.Sorted(maps.Keys(precisions)), " and "))
		}
	}
	f.judgeModels(cfg, replicas)
	f.judgePublishers(replicas)
	f.judgePairs(replicas)
	return f
}
