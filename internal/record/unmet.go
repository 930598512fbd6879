package record

import (
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

const (
	// unmetMemory is longer than an autoscaler's polling interval.
	unmetMemory = 2 * time.Minute
	// Clients name the models, so both the number of names and their length are bounded.
	maxNeeds, maxNeedName = 1024, 512
)

// Need is what a request asks of a pool. An empty field stands for any value.
type Need struct {
	Model     string
	Precision routing.Precision
}

// Unmet remembers when each need last found no replica. That is what wakes a pool that has none. The zero value is empty.
type Unmet struct {
	mu   sync.Mutex
	last map[Need]time.Duration
}

// note adds what r would have used, had there been a replica for it.
func (u *Unmet) note(now time.Duration, r *Request, asked Need) {
	switch {
	case r.Reason == "no_replica", r.Reason == "model_not_found":
		if len(asked.Model) <= maxNeedName {
			u.add(now, asked)
		}
	case r.Placement.Spilled && r.Placement.Precision == routing.FP8:
		u.add(now, Need{r.Labels.Model, routing.BF16})
	case r.Placement.Spilled:
		u.add(now, Need{r.Labels.Model, routing.FP8})
	}
}

func (u *Unmet) add(now time.Duration, n Need) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.last == nil || len(u.last) > maxNeeds {
		u.last = map[Need]time.Duration{}
	}
	u.last[n] = now
}

// Lately returns the needs that went unmet a short time ago.
func (u *Unmet) Lately(now time.Duration) (needs []Need) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for n, at := range u.last {
		if now-at < unmetMemory {
			needs = append(needs, n)
		}
	}
	return needs
}
