package record

import (
	"sync"
	"time"
)

// unmetMemory is longer than an autoscaler's polling interval.
const unmetMemory = 2 * time.Minute

// Unmet remembers when each pool last had no replica for a request. That is what wakes a pool. The zero value is empty.
type Unmet struct {
	mu   sync.Mutex
	last map[string]time.Duration
}

func (u *Unmet) note(now time.Duration, pool string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.last == nil {
		u.last = map[string]time.Duration{}
	}
	u.last[pool] = now
}

// Lately reports whether the pool was wanted a short time ago.
func (u *Unmet) Lately(now time.Duration, pool string) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	at, wanted := u.last[pool]
	return wanted && now-at < unmetMemory
}
