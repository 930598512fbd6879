package cluster

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// offMarkLifetime is how long a drain that has ended, or any mark that is off, is remembered, so that a gateway that was cut off cannot bring it back.
const offMarkLifetime = 24 * time.Hour

// Kind is what a Mark is about.
type Kind string

// The kinds.
const (
	Drain   Kind = "drain"   // of a replica or a pool
	Contain Kind = "contain" // an entry in quarantine
)

// Mark is a fact that any gateway may turn on or off. The latest change wins.
type Mark struct {
	Kind  Kind      `json:"kind"`
	Name  string    `json:"name"`
	On    bool      `json:"on"`
	Until time.Time `json:"until,omitzero"` // when it expires, if it does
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

// marks ends up the same in every gateway, in whatever order the changes arrive.
type marks struct {
	all    map[markKey]Mark
	latest time.Time
}

// set stamps m later than any mark known, also if another gateway's clock is ahead.
func (s *marks) set(now time.Time, m Mark) {
	m.At = now.Round(0)
	if !m.At.After(s.latest) {
		m.At = s.latest.Add(1)
	}
	s.merge(m)
}

// merge keeps m and returns true if it is later than the known mark.
func (s *marks) merge(m Mark) bool {
	key := markKey{m.Kind, m.Name}
	if old, known := s.all[key]; known && cmp.Or(m.At.Compare(old.At), oneIf(m.On)-oneIf(old.On)) <= 0 {
		return false
	}
	s.all[key] = m
	if m.At.After(s.latest) {
		s.latest = m.At
	}
	return true
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// list returns the marks that still matter, the oldest first.
func (s *marks) list(now time.Time) []Mark {
	maps.DeleteFunc(s.all, func(_ markKey, m Mark) bool {
		if m.Until.IsZero() {
			return !m.On && now.Sub(m.At) > offMarkLifetime
		}
		return now.After(m.Until) && (m.Kind != Drain || now.Sub(m.Until) > offMarkLifetime)
	})
	return slices.DeleteFunc(oldestFirst(s.all), func(m Mark) bool { return !m.Until.IsZero() && now.After(m.Until) })
}

func oldestFirst(all map[markKey]Mark) []Mark {
	return slices.SortedFunc(maps.Values(all), func(a, b Mark) int { return a.At.Compare(b.At) })
}
