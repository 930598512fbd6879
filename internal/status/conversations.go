package status

import (
	"cmp"
	"fmt"

	"github.com/kvrouter/kvrouter/routing"
)

// Conversations sums up the seats of the healthy replicas, and the conversations that wait for one.
type Conversations struct {
	Seats
	Waiting int `json:"waiting"`
}

// Seats is what conversations take of a cache.
type Seats struct {
	Seated     int  `json:"seated"` // running, or cached and expected back
	WorkingSet int  `json:"working_set_tokens"`
	Capacity   *int `json:"capacity_tokens"` // the working set up to which more are admitted
}

// Add counts another cache.
func (s *Seats) Add(more Seats) {
	s.Seated, s.WorkingSet = s.Seated+more.Seated, s.WorkingSet+more.WorkingSet
	if more.Capacity != nil {
		s.Capacity = new(*more.Capacity + *cmp.Or(s.Capacity, new(0)))
	}
}

// Misses counts the requests that found less than half of their prompt in a cache, by cause.
type Misses struct {
	New       int `json:"new"`
	Evicted   int `json:"evicted"`
	Elsewhere int `json:"elsewhere"`
}

// cacheStory is the sentences on a request's wait for room and on its miss, each after a space.
func (r *Request) cacheStory() (story string) {
	if r.Held > 0 {
		story = fmt.Sprintf(" It waited %s for room, since the caches were full of other conversations.", latency(&r.Held))
	}
	switch r.CacheMiss {
	case routing.MissNew:
		story += " Its prompt was new."
	case routing.MissEvicted:
		story += " Its earlier turns had been evicted."
	case routing.MissElsewhere:
		story += " Its prompt was cached on another replica, which could not take it or cost more."
	}
	return story
}
