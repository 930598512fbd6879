package routing

import (
	"cmp"
	"math"
	"time"
)

// RetryAfter estimates how long a request for a model that is refused now should stay away. With places above 0 it
// needs one of so many requests to end, and otherwise any of the model's.
//
// The queue turns over in about the time that its oldest ticket has waited, no replica starts a prompt before its
// backlog is done, and a place is given up when a usual answer ends.
// An outage is expected to last as long again as it has so far.
func (r *Router) RetryAfter(now time.Duration, model string, places int) time.Duration {
	name := r.names[model]
	if name == nil || len(name.listings) == 0 {
		return 0
	}
	backlog, outage, step, running := math.Inf(1), time.Duration(math.MaxInt64), 0.0, 0
	for _, h := range name.listings {
		if p := h.replica; p.state == Healthy {
			p.settle(now)
			backlog, step, running = min(backlog, p.backlog(now)), max(step, p.curve.step(p.batch())), running+len(p.tickets)
		} else {
			outage = min(outage, now-p.stateSince)
		}
	}
	if math.IsInf(backlog, 1) {
		return outage
	}
	wait := duration(max(backlog, name.traffic.output.value*step/float64(cmp.Or(places, running, 1))))
	for _, line := range [...][]*Ticket{r.queue.timely, r.queue.deferred, r.queue.held} {
		for _, t := range line[:min(len(line), lookahead)] { // The oldest are at the front.
			if t.model == name.model && t.class == interactiveClass {
				wait = max(wait, now-t.request.Arrival)
			}
		}
	}
	return wait
}
