package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// keptOff is how long a mark that is off is remembered, so that a gateway that was cut off cannot bring it back.
const keptOff = 24 * time.Hour

// Kind is what a Mark is about.
type Kind string

// The kinds.
const (
	Drain   Kind = "drain"   // of a replica or a pool
	Contain Kind = "contain" // an entry in quarantine
)

// Mark is a fact that any gateway may turn on or off. The latest word on it counts.
type Mark struct {
	Kind  Kind      `json:"kind"`
	Name  string    `json:"name"`
	On    bool      `json:"on"`
	Until time.Time `json:"until,omitzero"` // when it lapses, if it does
	At    time.Time `json:"at"`

	Entry *Contained `json:"entry,omitempty"`
}

// Contained is the rest of an entry in quarantine.
type Contained struct {
	Action   string   `json:"action"`
	Request  string   `json:"request"`
	Replicas []string `json:"replicas"`
	Hash     uint64   `json:"hash"`
	Depth    int      `json:"depth,omitempty"`
}

type markKey struct {
	kind Kind
	name string
}

// marks converges in every gateway, whatever the order in which they hear of each.
type marks struct {
	all    map[markKey]Mark
	latest time.Time
}

// set stamps m later than any mark known, also if another gateway's clock is ahead.
func (s *marks) set(now time.Time, m Mark) {
	if m.At = now.Round(0); !m.At.After(s.latest) {
		m.At = s.latest.Add(1)
	}
	s.merge(m)
}

// merge reports whether m is news.
func (s *marks) merge(m Mark) bool {
	key := markKey{m.Kind, m.Name}
	if old, known := s.all[key]; known && cmp.Or(m.At.Compare(old.At), count(m.On)-count(old.On)) <= 0 {
		return false
	}
	if s.all[key] = m; m.At.After(s.latest) {
		s.latest = m.At
	}
	return true
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// list returns the marks that still matter, the oldest first.
func (s *marks) list(now time.Time) []Mark {
	maps.DeleteFunc(s.all, func(_ markKey, m Mark) bool {
		if m.Until.IsZero() {
			return !m.On && now.Sub(m.At) > keptOff
		}
		return now.After(m.Until)
	})
	return oldestFirst(s.all)
}

func oldestFirst(all map[markKey]Mark) []Mark {
	return slices.SortedFunc(maps.Values(all), func(a, b Mark) int { return a.At.Compare(b.At) })
}
