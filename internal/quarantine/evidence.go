package quarantine

import (
	"slices"
	"time"
)

// Settle is how long to wait between Report and Judge: long enough for the other requests
// on that replica to report, and for other replicas of a failed node to be found dead.
const Settle = 250 * time.Millisecond

const (
	simultaneous = Settle / 2  // deaths this close have one cause, since no suspect is retried so soon
	related      = time.Second // and so have deaths this close, unless the suspect was at both
	unrest       = time.Minute // for so long a death without a known cause makes the next less telling
	maxDeaths    = 64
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

func (s Stage) silent() bool   { return s >= Unseen }
func (s Stage) starting() bool { return s >= LikelyPrefill }

type suspect struct {
	stage Stage
	sent  time.Duration
}

func (d *Death) saw(key uint64) bool { return d.suspects[key].stage != 0 }

// Witness is a request as it was when its replica died.
type Witness struct {
	Prompt
	Request string        // its id
	Sent    time.Duration // to that replica
	Cached  int           // blocks that it should have found in the cache; none if it was salted
	Stage   Stage
}

// Died notes a death. It returns nil if containment is off.
func (w *Ward) Died(now time.Duration, replica string, crash bool) *Death {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.term == 0 {
		return nil
	}
	d := &Death{replica: replica, at: now, crash: crash, suspects: map[uint64]suspect{}}
	w.deaths = append(w.deaths[max(0, len(w.deaths)+1-maxDeaths):], d)
	w.active.Store(true)
	return d
}

// Report notes a request that was there. It returns whether Judge is due.
func (w *Ward) Report(d *Death, witness Witness) (suspicious bool) {
	if d == nil || len(witness.Blocks) == 0 {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	key := witness.Fingerprint
	if d.explained {
		return false
	}
	if witness.Stage > d.suspects[key].stage {
		d.suspects[key] = suspect{witness.Stage, witness.Sent}
	}
	if witness.Stage.starting() && witness.Cached > 0 && d.crash {
		d.hits = append(d.hits, hit{blocks: witness.Blocks[:witness.Cached], testFrom: d.at + Settle})
	}
	return witness.Stage.silent() || slices.ContainsFunc(w.deaths, func(other *Death) bool { return other != d && other.saw(key) })
}

// Survived notes that a replica has lived through a request's prefill, with so many blocks found in its cache,
// or through the whole request. That clears the prompt, and the prefix as far as it was hit.
func (w *Ward) Survived(p Prompt, cached int, whole bool) {
	if !w.active.Load() || len(p.Blocks) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, d := range w.deaths {
		if whole || d.suspects[p.Fingerprint].stage.starting() {
			delete(d.suspects, p.Fingerprint)
		}
		d.clearHits(p, cached)
	}
}

// Judge weighs the evidence against a witness of d, and returns the entry that this makes, if any.
func (w *Ward) Judge(now time.Duration, d *Death, witness Witness) (Entry, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := witness.Fingerprint
	if deaths := w.caseAgainst(key); deaths != nil && !w.hasRival(d, key, deaths) {
		return w.contain(now, Entry{Action: Refuse, Request: witness.Request, Hash: key}, deaths), true
	}
	if deaths, depth := w.caseAgainstHit(d, witness.Blocks[:witness.Cached]); deaths != nil {
		return w.contain(now, Entry{Action: Salt, Request: witness.Request, Hash: witness.Blocks[depth-1].Hash, Depth: depth}, deaths), true
	}
	return Entry{}, false
}
