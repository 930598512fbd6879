// Package quarantine contains requests that kill replicas, and blames no other.
//
// A request that was on a replica when it died is a suspect. It is tried again alone and with a fresh cache_salt.
// If replicas die of it regardless, its prompt is refused. If replicas die whenever one prefix is found in their
// cache, requests with that prefix are salted, so that it never is. Only hashes are kept.
package quarantine

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

// Action is what to do with a request.
type Action string

// The actions.
const (
	Allow  Action = ""
	Trial  Action = "trial" // salt it, and let no other suspect start beside it
	Salt   Action = "salt"
	Refuse Action = "refuse"
)

const maxEntries = 1024

// Prompt identifies a request. One without blocks is never contained.
type Prompt struct {
	Fingerprint uint64 // of the whole request, under any cache_salt, seed or length
	Blocks      []routing.Block
}

// Entry is a contained prompt or prefix.
type Entry struct {
	ID       string
	Action   Action // Salt or Refuse
	Request  string // the id of the request that led to it
	Replicas []string
	Until    time.Duration

	Hash  uint64 // a fingerprint, or that of a prefix's last block
	Depth int    // of a prefix, in blocks
}

// Store keeps the evidence and the entries. It is safe for concurrent use, and costs one atomic read while it has neither.
// An instant is a time.Duration since the caller's origin.
type Store struct {
	active atomic.Bool

	mu      sync.Mutex
	term    time.Duration
	deaths  []*Death
	entries []Entry
}

// SetTerm sets how long entries and evidence last. Zero turns containment off.
func (q *Store) SetTerm(term time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.term = term
	if term == 0 {
		q.deaths, q.entries = nil, nil
	}
}

// Check says what to do with a request. An Entry comes with Refuse.
func (q *Store) Check(now time.Duration, p Prompt) (Action, Entry) {
	if !q.active.Load() || len(p.Blocks) == 0 {
		return Allow, Entry{}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.expire(now)
	salted := false
	for _, e := range q.entries {
		if e.Action == Refuse && e.Hash == p.Fingerprint {
			return Refuse, e
		}
		salted = salted || e.Action == Salt && e.Depth <= len(p.Blocks) && p.Blocks[e.Depth-1].Hash == e.Hash
	}
	switch {
	case slices.ContainsFunc(q.deaths, func(d *Death) bool { return d.suspects[p.Fingerprint].stage.starting() }):
		return Trial, Entry{}
	case salted || q.mustAvoidHit(now, p):
		return Salt, Entry{}
	}
	return Allow, Entry{}
}

// Entries lists what is contained.
func (q *Store) Entries(now time.Duration) []Entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.expire(now)
	return slices.Clone(q.entries)
}

// Clear removes the entry with this id, or all if id is empty, and returns what it removed.
func (q *Store) Clear(id string) (cleared []Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.entries = slices.DeleteFunc(q.entries, func(e Entry) bool {
		if id != "" && e.ID != id {
			return false
		}
		cleared = append(cleared, e)
		return true
	})
	return cleared
}

// Adopt takes an entry that another gateway has made, unless containment is off or the entry makes no sense.
func (q *Store) Adopt(e Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.term > 0 && (e.Action == Refuse || e.Action == Salt && e.Depth > 0) {
		q.add(e)
	}
}

func (q *Store) add(e Entry) {
	q.entries = slices.DeleteFunc(q.entries, func(old Entry) bool { return old.ID == e.ID })
	q.entries = append(q.entries[max(0, len(q.entries)+1-maxEntries):], e)
	q.active.Store(true)
}

func (q *Store) expire(now time.Duration) {
	q.entries = slices.DeleteFunc(q.entries, func(e Entry) bool { return now >= e.Until })
	q.deaths = slices.DeleteFunc(q.deaths, func(d *Death) bool {
		return now >= d.at+q.term || len(d.suspects)+len(d.hits) == 0 && now > d.at+unexplainedFor
	})
	q.active.Store(len(q.entries)+len(q.deaths) > 0)
}

// contain makes an entry of e, which explains these deaths.
func (q *Store) contain(now time.Duration, e Entry, deaths []*Death) Entry {
	e.ID, e.Until = fmt.Sprintf("%s-%016x", e.Action, e.Hash), now+q.term
	for _, d := range deaths {
		e.Replicas, d.explained, d.hits = append(e.Replicas, d.replica), true, nil
		clear(d.suspects)
	}
	q.add(e)
	return e
}
