package record

import (
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/canary"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Side is the part of a division by pool or by model that a request was meant for.
type Side struct {
	Name     string      // of the pool or the model
	Canary   canary.ID   // zero for the rest
	RestOf   []canary.ID // the canaries that the rest is compared with
	FellBack bool        // Another side served the request.
}

// Conversation is what a comparison needs to know of a request's conversation.
type Conversation struct {
	Hash     uint64
	FollowUp bool // The request is not its first turn.
}

func sampleOf(r *Request, c Conversation) canary.Sample {
	return canary.Sample{Record: r.Record, Arrival: r.Arrival, Conversation: c.Hash, FollowUp: c.FollowUp, Missed: r.Missed()}
}

// charge counts a request, and all its troubles, for the sides that it was meant for.
func (rec *Recorder) charge(r *Request, d *Details) {
	for _, side := range d.Sides {
		s := sampleOf(r, d.Conversation)
		s.Troubled = side.FellBack || slices.ContainsFunc(r.Attempts, func(a Attempt) bool { return a.Fault })
		if side.FellBack {
			r.MeantFor = side.Name
			rec.Metrics.Fallback(side.Name)
		}
		rec.Canaries.AddToCanary(side.Canary, &s)
		for _, id := range side.RestOf {
			rec.Canaries.AddToRest(id, &s)
		}
	}
}

// AddCopy records a copy that a mirror was sent. It shows only in that pool's own figures.
func (rec *Recorder) AddCopy(r *Request, c Conversation, gaps *metrics.Gaps) {
	pool := r.Labels.Pool
	rec.Metrics.Copy(pool, string(r.Outcome))
	rec.Metrics.TimeCopy(r.Labels, r.Record, gaps)
	rec.Timeline.Add(r.Arrival+r.Duration, status.Sample{Record: r.Record, Pool: pool, Met: r.Met, Missed: r.Missed(), Copy: true})
	rec.Canaries.AddToCanary(canary.ID{Name: pool}, new(sampleOf(r, c)))
}

// AddDroppedCopy records a copy that its mirror could not start at once. That is a failure only if the mirror is down.
func (rec *Recorder) AddDroppedCopy(pool string, c Conversation, at time.Duration, down bool) {
	rec.Metrics.Copy(pool, metrics.Dropped)
	if down {
		rec.Canaries.AddToCanary(canary.ID{Name: pool}, new(sampleOf(&Request{Record: timing.Record{Outcome: timing.Rejected}, Arrival: at}, c)))
	}
}
