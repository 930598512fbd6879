package check

import (
	"context"
	"slices"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/routing"
)

// checkConnector finds out with which replicas r could exchange KV.
func (f *findings) checkConnector(ctx context.Context, r *Replica, pages fleet.Pages, seen *fleet.Report, options Options) {
	connector := seen.Cache.Connector(r.pool)
	if connector == "" {
		if r.pool.Role != "" {
			f.add(Problem, "no_connector", "Its pool has the role %s, but its metrics show no NixlConnector. "+
				"Start vLLM with --kv-transfer-config, or set the pool's kv_connector.", r.pool.Role)
		}
		return
	}
	version, _ := pages.Version() // The pairing then says that it is unknown.
	r.Connector, r.pairing = string(connector), seen.Pairing(r.pool, version)
	if connector == config.Mooncake && r.pool.Role == routing.Prefill {
		address := fleet.MooncakeBootstrap(r.endpoint.Address(), r.pool)
		bootstrap := fleet.PagesOf(ctx, fleet.Target{URL: "http://" + address}, fleet.Options{Dial: options.Dial, Timeout: options.Timeout})
		if _, err := bootstrap.MooncakeEngine(0); err != nil {
			f.add(Problem, "no_bootstrap", "Mooncake's bootstrap server at %s cannot be used: %v.", address, err)
		}
	}
}

// judgePairs finds replicas with a connector that no other replica can exchange KV with.
func (f *findings) judgePairs(replicas []Replica) {
	for _, r := range replicas {
		if r.pairing == "" {
			continue
		}
		partners := slices.DeleteFunc(slices.Clone(replicas), func(other Replica) bool {
			return other.pairing == "" || other.URL == r.URL || r.pool.Role != "" && other.pool.Role == r.pool.Role || other.Models[0] != r.Models[0]
		})
		level := Problem
		if r.pool.Role == "" {
			level = Advice // It serves whole requests all the same.
		}
		if len(partners) == 0 && level == Problem {
			f.add(Problem, "no_partner", "%s has the role %s, but no replica of its model with a connector takes the other leg.", r.URL, r.pool.Role)
		} else if len(partners) > 0 && !slices.ContainsFunc(partners, func(other Replica) bool { return other.pairing == r.pairing }) {
			f.add(level, "mismatched_pair", "%s matches no replica that takes the other leg. It has %s; %s has %s.", r.URL, r.pairing, partners[0].URL, partners[0].pairing)
		}
	}
}
