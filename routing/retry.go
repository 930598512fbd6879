package routing

import (
	"math"
	"time"
)

// RetryAfter estimates how long a request for a model that is refused now should stay away.
//
// The queue turns over in about the time that its oldest ticket has waited, and no replica starts a prompt before its
// backlog is done. An outage is expected to last as long again as it has so far.
func (r *Router) RetryAfter(now time.Duration, model string) time.Duration {
	name := r.names[model]
	if name == nil || len(name.listings) == 0 {
		return 0
	}
	backlog, outage := math.Inf(1), time.Duration(math.MaxInt64)
	for _, h := range name.listings {
		if p := h.replica; p.state == Healthy {
			p.settle(now)
			backlog = min(backlog, p.backlog(now))
		} else {
			outage = min(outage, now-p.stateSince)
		}
	}
	if math.IsInf(backlog, 1) {
		return outage
	}
	wait := duration(backlog)
	for _, line := range [...][]*Ticket{r.queue.timely, r.queue.deferred, r.queue.held} {
		for _, t := range line[:min(len(line), lookahead)] { // The oldest are at the front.
			if t.model == name.model && t.class == interactiveClass {
				wait = max(wait, now-t.request.Arrival)
			}
		}
	}
	return wait
}
