package quarantine

import (
	"slices"
	"sort"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

// testTime is how long a request may take to show that a prefix is harmless before another is let try.
const testTime = 30 * time.Second

// hit is a prefix that a starting request should have found in the cache of a replica that crashed.
// Until it is shown harmless, one request at a time tests it, and the others are salted.
type hit struct {
	blocks   []routing.Block
	harmless int // so many of them have been hit since without harm

	testFrom time.Duration
	tester   uint64 // a fingerprint
}

// reaches returns how many of h's blocks these share, if that goes beyond what is harmless, and otherwise 0.
func (h *hit) reaches(blocks []routing.Block) int {
	// Hashes are chained, so two prompts differ from their first difference on.
	n := sort.Search(min(len(h.blocks), len(blocks)), func(i int) bool { return h.blocks[i].Hash != blocks[i].Hash })
	if n <= h.harmless {
		return 0
	}
	return n
}

// mustAvoidHit reports whether p is to be salted on suspicion. If not, it may have become a tester.
func (q *Store) mustAvoidHit(now time.Duration, p Prompt) bool {
	var reached []*hit
	for _, d := range q.deaths {
		for i := range d.hits {
			if h := &d.hits[i]; h.reaches(p.Blocks) > 0 {
				if now < h.testFrom {
					return true
				}
				reached = append(reached, h)
			}
		}
	}
	for _, h := range reached {
		h.testFrom, h.tester = now+testTime, p.Fingerprint
	}
	return false
}

func (d *Death) clearHits(p Prompt, cached int) {
	for i := range d.hits {
		h := &d.hits[i]
		h.harmless = max(h.harmless, h.reaches(p.Blocks[:cached]))
		if h.tester == p.Fingerprint {
			h.testFrom = d.at + Settle
		}
	}
	d.hits = slices.DeleteFunc(d.hits, func(h hit) bool { return h.harmless == len(h.blocks) })
}

// caseAgainstHit returns d and another crash during a hit on the start of blocks, with the depth that they share.
func (q *Store) caseAgainstHit(d *Death, blocks []routing.Block) (deaths []*Death, depth int) {
	reach := func(d *Death) (n int) {
		for i := range d.hits {
			n = max(n, d.hits[i].reaches(blocks))
		}
		return n
	}
	outage := slices.ContainsFunc(q.deaths, func(other *Death) bool { return (other.at-d.at).Abs() < related && reach(other) == 0 })
	for _, other := range q.deaths {
		if n := min(reach(other), reach(d)); !outage && n > depth && (other.at-d.at).Abs() >= simultaneous {
			deaths, depth = []*Death{other, d}, n
		}
	}
	return deaths, depth
}
