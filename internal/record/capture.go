package record

import (
	"github.com/kvrouter/kvrouter/internal/capture"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// capture records the demand on the fleet: what it answered, and what a larger one would have answered.
func (rec *Recorder) capture(r *Request, d Details) {
	row := capture.Request{
		Arrival: rec.Clock.Time(r.Arrival), Duration: r.Duration, Model: r.Model, Batch: d.Batch, Blocks: d.Blocks,
	}
	switch {
	case r.Outcome == timing.OK && r.OutputTokens > 0:
		row.PromptTokens, row.OutputTokens = r.PromptTokens, r.OutputTokens
	case r.lackedRoom() && !d.Light:
		row.Refused = true
	default:
		return
	}
	rec.Capture.Record(row)
}

// lackedRoom reports whether the gateway refused the request for want of a replica with room, or its client tired of waiting for one.
// A tenant's own limits are no lack of room.
func (r *Request) lackedRoom() bool {
	return r.Reason == "queue_full" || r.Reason == "queue_timeout" || r.Reason == "no_replica" ||
		r.Outcome == timing.Cancelled && r.Queued > 0 && r.Placement.Replica == ""
}
