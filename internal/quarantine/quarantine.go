// Package quarantine holds the rules that contain requests which kill replicas, and that blame no other.
//
//  1. A request is a suspect if its replica dies before its output is under way, or if two replicas die under it.
//  2. A suspect is tried again once replicas have stopped dying, with a fresh cache_salt and beside no other suspect.
//  3. If that replica dies too, alone and in the same way, the prompt is refused. A whole answer clears it.
//  4. A cached prefix that a suspect was reading is tried likewise. If it is convicted, its requests are salted and never refused.
//
// Only hashes are kept. The package has no clock: an instant is a time.Duration since the caller's origin.
package quarantine

import (
	"fmt"
	"maps"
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
	Trial  Action = "trial" // Its prompt is a suspect, so it is salted and waits for its turn.
	Test   Action = "test"  // It would hit a suspect prefix, so it waits for its turn.
	Salt   Action = "salt"
	Refuse Action = "refuse"
)

const maxEntries = 1024

// Prompt identifies a request. One without blocks is never contained.
type Prompt struct {
	Fingerprint uint64 // of the whole request, under any cache_salt, seed or length
	Blocks      []routing.Block
}

// Entry is a prompt or a prefix that is contained or under suspicion.
type Entry struct {
	ID       string
	Action   Action
	Request  string // the id of the request that led to it
	Replicas []string
	Until    time.Duration

	Hash  uint64 // a fingerprint, or that of a prefix's last block
	Depth int    // of a prefix, in blocks
}

func entryID(a Action, hash uint64) string { return fmt.Sprintf("%s-%016x", a, hash) }

// Store keeps the evidence and the entries. It is safe for concurrent use, and costs one atomic read while it has neither.
type Store struct {
	active atomic.Bool

	mu      sync.Mutex
	term    time.Duration
	entries []Entry
	evidence
	turns []*Attempt
}

// SetTerm sets how long entries and evidence last. Zero turns containment off.
func (q *Store) SetTerm(term time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.term = term
	if term == 0 {
		q.entries, q.evidence = nil, evidence{}
	}
}

// Entries lists what is contained.
func (q *Store) Entries(now time.Duration) []Entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.expire(now)
	return slices.Clone(q.entries)
}

// Suspects lists the prompts and prefixes that are neither cleared nor convicted, the latest first.
func (q *Store) Suspects(now time.Duration) []Entry {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.expire(now)
	return q.suspects(q.term)
}

// Clear removes the entry or the suspect with this id, or all if id is empty, and returns what it removed.
func (q *Store) Clear(id string) (cleared []Entry) {
	q.mu.Lock()
	defer q.mu.Unlock()
	meant := func(e Entry) bool { return id == "" || e.ID == id }
	cleared = slices.DeleteFunc(slices.Concat(q.entries, q.suspects(q.term)), func(e Entry) bool { return !meant(e) })
	q.entries = slices.DeleteFunc(q.entries, meant)
	maps.DeleteFunc(q.prompts, func(key uint64, p *suspectPrompt) bool { return meant(p.entry(key, q.term)) })
	q.prefixes = slices.DeleteFunc(q.prefixes, func(p *suspectPrefix) bool { return meant(p.entry(q.term)) })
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
	q.forget(now, q.term)
	q.active.Store(len(q.entries)+len(q.prompts)+len(q.prefixes) > 0)
}
