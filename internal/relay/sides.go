package relay

import (
	"slices"

	"github.com/kvrouter/kvrouter/internal/canary"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/routing"
)

// point places a conversation from 0 to 1, the same on every gateway.
func point(hash uint64) float64 { return float64(hash>>11) / (1 << 53) }

func (j *job) conversation() record.Conversation {
	const firstTurn = 2 // messages: the system's and the user's
	return record.Conversation{Hash: j.session, FollowUp: j.body.Messages > firstTurn}
}

// sides says which canaries a request that has ended is charged to, and whether they served it themselves.
func (r *request) sides(rec *record.Request) (sides []record.Side) {
	j, assigned, servedBy := &r.job, &r.assigned, r.answer.source
	ownModel := servedBy == nil || servedBy.Fallback == ""
	if len(assigned.Own) > 0 && ownModel {
		side := record.Side{Name: assigned.Own[0], FellBack: servedBy != nil && !slices.Contains(assigned.Own, rec.Placement.Pool)}
		if assigned.Canary != "" {
			side.Canary = canary.ID{Name: assigned.Canary}
		}
		for _, name := range assigned.Baseline {
			side.RestOf = append(side.RestOf, canary.ID{Name: name})
		}
		sides = append(sides, side)
	}
	if len(j.split.others) > 0 {
		side := record.Side{Name: j.model, FellBack: !ownModel}
		if j.split.isRest {
			for _, model := range j.split.others {
				side.RestOf = append(side.RestOf, canary.ID{Alias: j.split.alias, Name: model})
			}
		} else {
			side.Canary = canary.ID{Alias: j.split.alias, Name: j.model}
		}
		sides = append(sides, side)
	}
	return sides
}

// unserved returns the pools that the request would have used, had they had a replica.
func (r *request) unserved(rec *record.Request, sides []record.Side) []string {
	pin := r.job.pin
	switch {
	case rec.Reason == "no_replica", rec.Reason == "model_not_found", slices.ContainsFunc(sides, func(s record.Side) bool { return s.FellBack }):
	case rec.Placement.Spilled && rec.Placement.Precision == routing.FP8:
		pin = routing.BF16
	case rec.Placement.Spilled:
		pin = routing.FP8
	default:
		return nil
	}
	need := r.job.need()
	need.Pin = pin
	return r.relay.Dispatcher.Catalog().Unserved(need)
}
