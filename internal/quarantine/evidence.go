package quarantine

import (
	"slices"
	"sort"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

// Settle is how long to wait between Report and Judge: long enough for the other requests
// on that replica to report, and for other replicas of a failed node to be found dead.
const Settle = 250 * time.Millisecond

const (
	simultaneous  = Settle / 2       // deaths this close have one cause, since no retry is so quick
	related       = time.Second      // and so have deaths this close, unless the suspect was at both
	reportsWithin = 10 * time.Second // of a death
	maxDeaths     = 64

	// Two crashes during a request's prefill convict it. Any other death says less, and it takes three.
	strong, weak, guilty = 3, 2, 6
)

// Death is the end of one replica's process, or its hanging.
type Death struct {
	replica  string
	at       time.Duration
	crash    bool
	suspects map[uint64]*suspect
	hits     []hit
}

type suspect struct {
	starting bool // it had produced nothing yet
}

// hit is a prefix that a starting request should have found in the cache.
type hit struct {
	blocks   []routing.Block
	harmless int // so many of them have been hit since without harm
}

// Witness is a request as it was when its replica died.
type Witness struct {
	Request  string // its id
	Blocks   []routing.Block
	Cached   int  // blocks that it should have found in the cache; none if it was salted
	Starting bool // it had produced nothing, as far as is known
}

// Died notes a death. It returns nil if containment is off.
func (w *Ward) Died(now time.Duration, replica string, crash bool) *Death {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.term == 0 {
		return nil
	}
	d := &Death{replica: replica, at: now, crash: crash, suspects: map[uint64]*suspect{}}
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
	key := fingerprint(witness.Blocks)
	if d.suspects[key] == nil || witness.Starting {
		d.suspects[key] = &suspect{starting: witness.Starting}
	}
	if witness.Starting && witness.Cached > 0 {
		d.hits = append(d.hits, hit{blocks: witness.Blocks[:witness.Cached]})
	}
	return witness.Starting || slices.ContainsFunc(w.deaths, func(other *Death) bool { return other != d && other.suspects[key] != nil })
}

// Survived notes that a replica has lived through a request's prefill, with so many blocks found in its cache,
// or through the whole request. That clears the prompt, and the prefix as far as it was hit.
func (w *Ward) Survived(blocks []routing.Block, cached int, whole bool) {
	if !w.active.Load() || len(blocks) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	key := fingerprint(blocks)
	for _, d := range w.deaths {
		if s := d.suspects[key]; s != nil && (whole || s.starting) {
			delete(d.suspects, key)
		}
		for i := range d.hits {
			d.hits[i].harmless = max(d.hits[i].harmless, shared(d.hits[i].blocks, blocks[:cached]))
		}
		d.hits = slices.DeleteFunc(d.hits, func(h hit) bool { return h.harmless == len(h.blocks) })
	}
}

// Judge weighs the evidence against a witness of d, and returns the entry that this makes, if any.
func (w *Ward) Judge(now time.Duration, d *Death, witness Witness) (Entry, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	key := fingerprint(witness.Blocks)
	if deaths := w.caseAgainst(key); deaths != nil && !w.hasRival(d, key, deaths) {
		for _, explained := range deaths {
			clear(explained.suspects)
			explained.hits = nil
		}
		return w.contain(now, Refuse, witness.Request, witness.Blocks, deaths), true
	}
	if witness.Starting && witness.Cached > 0 {
		if earlier, prefix := w.earlierHit(d, witness.Blocks[:witness.Cached]); earlier != nil {
			return w.contain(now, Salt, witness.Request, prefix, []*Death{earlier, d}), true
		}
	}
	return Entry{}, false
}

// caseAgainst returns the deaths that a prompt is to blame for, if they are enough.
func (w *Ward) caseAgainst(key uint64) (deaths []*Death) {
	weight := 0
	for _, d := range w.deaths {
		s := d.suspects[key]
		if s == nil || w.inOutage(d, func(other *Death) bool { return other.suspects[key] != nil }) {
			continue
		}
		if deaths, weight = append(deaths, d), weight+weak; s.starting && d.crash {
			weight += strong - weak
		}
	}
	if weight < guilty {
		return nil
	}
	return deaths
}

// hasRival reports whether the evidence fits another prompt as well.
func (w *Ward) hasRival(d *Death, key uint64, deaths []*Death) bool {
	for rival := range d.suspects {
		absent := slices.ContainsFunc(deaths, func(d *Death) bool { return d.suspects[rival] == nil })
		if rival != key && !absent && w.caseAgainst(rival) != nil {
			return true
		}
	}
	return false
}

// inOutage reports whether d is one of several deaths with a cause other than the suspect, such as their node.
func (w *Ward) inOutage(d *Death, present func(*Death) bool) bool {
	return slices.ContainsFunc(w.deaths, func(other *Death) bool {
		apart := (other.at - d.at).Abs()
		return other != d && (apart < simultaneous || apart < related && !present(other))
	})
}

// earlierHit finds another crash during a hit on the start of blocks, where no such hit has been harmless since.
func (w *Ward) earlierHit(d *Death, blocks []routing.Block) (earlier *Death, prefix []routing.Block) {
	common := func(d *Death) (depth int) {
		for _, h := range d.hits {
			if n := shared(h.blocks, blocks); n > h.harmless {
				depth = max(depth, n)
			}
		}
		return depth
	}
	blamable := func(d *Death) bool {
		return d.crash && common(d) > 0 && !w.inOutage(d, func(other *Death) bool { return common(other) > 0 })
	}
	if !blamable(d) {
		return nil, nil
	}
	for _, other := range w.deaths {
		if other != d && common(other) > len(prefix) && blamable(other) {
			earlier, prefix = other, blocks[:common(other)]
		}
	}
	return earlier, prefix
}

// shared counts the leading blocks that two prompts have in common. Hashes are chained, so they differ from there on.
func shared(a, b []routing.Block) int {
	return sort.Search(min(len(a), len(b)), func(i int) bool { return a[i].Hash != b[i].Hash })
}
