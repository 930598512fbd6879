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

	// Two crashes during a request's prefill convict it. Any other death says less, and it takes three.
	strong, weak, guilty = 3, 2, 6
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

type suspect struct {
	present  bool
	sent     time.Duration
	silent   bool
	starting bool
	streamed bool
}

// Witness is a request as it was when its replica died.
type Witness struct {
	Prompt
	Request  string        // its id
	Sent     time.Duration // to that replica
	Cached   int           // blocks that it should have found in the cache; none if it was salted
	Silent   bool          // it had produced nothing to be seen; a request that is not streamed never has
	Starting bool          // it was silent, and most likely in its prefill
	Streamed bool          // so that Starting is no guess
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
	if !d.suspects[key].starting {
		d.suspects[key] = suspect{true, witness.Sent, witness.Silent, witness.Starting, witness.Streamed}
	}
	if witness.Starting && witness.Cached > 0 && d.crash {
		d.hits = append(d.hits, hit{blocks: witness.Blocks[:witness.Cached], testFrom: d.at + Settle})
	}
	return witness.Silent || slices.ContainsFunc(w.deaths, func(other *Death) bool { return other != d && other.suspects[key].present })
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
		if whole || d.suspects[p.Fingerprint].starting {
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
		return w.contain(now, Entry{Action: Refuse, Request: witness.Request, hash: key}, deaths), true
	}
	if deaths, depth := w.caseAgainstHit(d, witness.Blocks[:witness.Cached]); deaths != nil {
		return w.contain(now, Entry{Action: Salt, Request: witness.Request, hash: witness.Blocks[depth-1].Hash, depth: depth}, deaths), true
	}
	return Entry{}, false
}

// caseAgainst returns the deaths that a prompt is to blame for, if they are enough.
func (w *Ward) caseAgainst(key uint64) (deaths []*Death) {
	weight, inPrefill, quick := 0, 0, true
	for _, d := range w.deaths {
		s := d.suspects[key]
		if !s.present || w.inOutage(d, key) {
			continue
		}
		if deaths, weight = append(deaths, d), weight+weak; d.crash && (s.starting || s.silent && w.recurs(d, key)) {
			weight += strong - weak
		}
		if d.crash && s.starting && s.streamed {
			inPrefill++
		}
		quick = quick && d.at-s.sent < Settle
	}
	// Where replicas are dying anyway, a request that runs for a while will meet some of those deaths.
	// Only prefills that were seen count then, and it takes three.
	if weight < guilty || !quick && inPrefill < 3 && slices.ContainsFunc(w.deaths, func(d *Death) bool {
		return !d.explained && !d.suspects[key].present && deaths[len(deaths)-1].at-d.at < unrest
	}) {
		return nil
	}
	return deaths
}

// recurs reports whether another replica died about as long after it got this prompt as d's did.
func (w *Ward) recurs(d *Death, key uint64) bool {
	after := d.at - d.suspects[key].sent
	return slices.ContainsFunc(w.deaths, func(other *Death) bool {
		s := other.suspects[key]
		return other != d && s.silent && (other.at-s.sent-after).Abs() < after/10
	})
}

// hasRival reports whether the evidence fits another prompt as well.
func (w *Ward) hasRival(d *Death, key uint64, deaths []*Death) bool {
	for rival := range d.suspects {
		absent := slices.ContainsFunc(deaths, func(d *Death) bool { return !d.suspects[rival].present })
		if rival != key && !absent && w.caseAgainst(rival) != nil {
			return true
		}
	}
	return false
}

// inOutage reports whether d is one of several deaths with a cause other than this prompt, such as their node.
func (w *Ward) inOutage(d *Death, key uint64) bool {
	// outlived says that a replica still generated after the other's death.
	outlived := func(a, b *Death) bool { s := a.suspects[key]; return s.present && !s.silent && s.sent >= b.at }
	return slices.ContainsFunc(w.deaths, func(other *Death) bool {
		apart := (other.at - d.at).Abs()
		if other == d || apart >= related {
			return false
		}
		return !other.suspects[key].present || apart < simultaneous && !outlived(d, other) && !outlived(other, d)
	})
}
