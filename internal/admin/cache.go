package admin

import (
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/status"
)

func cacheIndexView(p *dispatch.ReplicaState) status.CacheIndex {
	v := status.CacheIndex{Source: "estimate", Losses: p.Cache.Losses}
	if p.Cache.Followed && p.Cache.Untagged {
		v.Source = "untagged_events"
	} else if p.Cache.Followed {
		v.Source = "events"
	}
	if p.Cache.Problem != nil {
		v.Problem = p.Cache.Problem.Error()
	}
	for _, engine := range p.Engines {
		if e := engine.CacheError; e.Known && (v.Error == nil || e.Value > *v.Error) {
			v.Error = &e.Value
		}
	}
	return v
}
