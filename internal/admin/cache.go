package admin

import (
	"cmp"

	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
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

// transfersView is nil for a replica with neither a role nor a connector.
func transfersView(t dispatch.TransferState) *status.Transfers {
	if t.Role == "" && t.Connector == "" {
		return nil
	}
	return &status.Transfers{Role: cmp.Or(string(t.Role), "both"), Connector: string(t.Connector), Done: t.Done, Failed: t.Failed, Paused: t.Paused}
}

func splitView(s *routing.Split) *status.Legs {
	if s == nil {
		return nil
	}
	return &status.Legs{Cost: s.Cost, WholeCost: s.WholeCost, Transfer: status.Millis(s.Transfer)}
}
