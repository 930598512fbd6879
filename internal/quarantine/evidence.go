package quarantine

import (
	"slices"
	"time"
)

// Settle is how long to wait between Report and Judge: long enough for the other requests
// on that replica to report, and for other replicas of a failed node to be found dead.
const Settle = 250 * time.Millisecond

const (
	simultaneous   = Settle / 2  // deaths this close have one cause, since no suspect is retried so soon
	related        = time.Second // and so have deaths this close, unless the suspect was at both
	unexplainedFor = time.Minute // for so long a death without a known cause makes the next less telling
	maxDeaths      = 64
)

// Death is the end of one replica's process, or its hanging.
type Death struct {
	replica   string
	at        time.Duration
	crash     bool
	explained bool
	suspects  map[uint64]suspect // by fingerprint
	hits      []hit
}

// Stage is how far a request had got when its replica died.
type Stage uint8

// The stages. The zero value is a request that was not there.
const (
	Decoding      Stage = iota + 1
	FirstTokens         // it had only just begun to stream
	Unseen              // it is not streamed, and should have been past its prefill
	LikelyPrefill       // it is not streamed, and should not
	Prefill
)

// silent reports whether the request had shown no output.
func (s Stage) silent() bool { return s == Unseen || s.starting() }

func (s Stage) starting() bool { return s == Prefill || s == LikelyPrefill }

// suspicion ranks the stages: the earlier a request was in its life, the more a death says about it.
func (s Stage) suspicion() int {
	return [...]int{Decoding: 1, FirstTokens: 2, Unseen: 3, LikelyPrefill: 4, Prefill: 5}[s]
}

type suspect struct {
	stage Stage
	sent  time.Duration
}

func (d *Death) saw(key uint64) bool { return d.suspects[key].stage != 0 }

// Interrupted is a request as it was when its replica died.
type Interrupted struct {
	Prompt
	Request string        // its id
	Sent    time.Duration // to that replica
	Cached  int           // blocks that it should have found in the cache; none if it was salted
	Stage   Stage
}

// Died notes a death. It returns nil if containment is off.
func (q *Store) Died(now time.Duration, replica string, crash bool) *Death {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.term == 0 {
		return nil
	}
	d := &Death{replica: replica, at: now, crash: crash, suspects: map[uint64]suspect{}}
	q.deaths = append(q.deaths[max(0, len(q.deaths)+1-maxDeaths):], d)
	q.active.Store(true)
	return d
}

// Report notes a request that was there. It returns whether Judge is due.
func (q *Store) Report(d *Death, request Interrupted) (suspicious bool) {
	if d == nil || len(request.Blocks) == 0 {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	key := request.Fingerprint
	if d.explained {
		return false
	}
	if request.Stage.suspicion() > d.suspects[key].stage.suspicion() {
		d.suspects[key] = suspect{request.Stage, request.Sent}
	}
	if request.Stage.starting() && request.Cached > 0 && d.crash {
		d.hits = append(d.hits, hit{blocks: request.Blocks[:request.Cached], testFrom: d.at + Settle})
	}
	return request.Stage.silent() || slices.ContainsFunc(q.deaths, func(other *Death) bool { return other != d && other.saw(key) })
}

// Survived notes that a replica has lived through a request's prefill, with so many blocks found in its cache,
// or through the whole request. That clears the prompt, and the prefix as far as it was hit.
func (q *Store) Survived(p Prompt, cached int, whole bool) {
	if !q.active.Load() || len(p.Blocks) == 0 {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, d := range q.deaths {
		if whole || d.suspects[p.Fingerprint].stage.starting() {
			delete(d.suspects, p.Fingerprint)
		}
		d.clearHits(p, cached)
	}
}

// Judge weighs the evidence against a request that d interrupted, and returns the entry that this makes, if any.
func (q *Store) Judge(now time.Duration, d *Death, request Interrupted) (Entry, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	key := request.Fingerprint
	if deaths := q.caseAgainst(key); deaths != nil && !q.fitsAnother(d, key, deaths) {
		return q.contain(now, Entry{Action: Refuse, Request: request.Request, Hash: key}, deaths), true
	}
	if deaths, depth := q.caseAgainstHit(d, request.Blocks[:request.Cached]); deaths != nil {
		return q.contain(now, Entry{Action: Salt, Request: request.Request, Hash: request.Blocks[depth-1].Hash, Depth: depth}, deaths), true
	}
	return Entry{}, false
}
