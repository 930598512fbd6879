package routing

import (
	"math"
	"time"
)

const (
	// demandMemory is the time constant of a tenant's demand. A longer one overlooks bursts, and is slower to stop a flood.
	demandMemory = 10 * time.Second
	// demandExpiry is how long a silent tenant still counts as one of those who share.
	demandExpiry = 6 * demandMemory
	// reviewPeriod is how often tenants are compared. Each review takes time in proportion to their number.
	reviewPeriod = 100 * time.Millisecond
	// underShareLimit is the part of an equal share below which a tenant is protected. Nearer 1, equal tenants would
	// take turns at being protected from each other, which costs throughput.
	underShareLimit = 0.8
)

// fairness tells the tenants that ask for less than an equal share of a model from those that ask for more.
// The order of the queue alone cannot protect the first kind, since the second would fill the replicas ahead of them.
type fairness struct {
	demands  map[account]*demand
	placed   float64 // recent tokens, of all
	reviewed time.Duration
}

// demand is what one account has asked for lately. An account that is alone is neither under nor over its share.
type demand struct {
	asked      float64 // recent tokens
	seen       time.Duration
	underShare bool // its requests are not held back to protect running streams, and never step behind others
	overShare  bool // its requests start only where they delay no one's first token
}

func (t *Ticket) underShare() bool { return t.demand != nil && t.demand.underShare }
func (t *Ticket) overShare() bool  { return t.demand != nil && t.demand.overShare }

// note counts a new request.
func (f *fairness) note(now time.Duration, t *Ticket) {
	if t.class == retryClass {
		return
	}
	d, known := f.demands[t.account]
	if !known {
		d = new(demand)
		f.demands[t.account] = d
	}
	t.demand, d.asked, d.seen = d, d.asked+t.size(), now
	if !known || now >= f.reviewed+reviewPeriod {
		f.review(now)
	}
}

func (f *fairness) review(now time.Duration) {
	kept, interactive := math.Exp(-float64(now-f.reviewed)/float64(demandMemory)), 0.0
	f.placed, f.reviewed = f.placed*kept, now
	for key, d := range f.demands {
		d.asked, d.underShare, d.overShare = d.asked*kept, false, false
		if now-d.seen > demandExpiry {
			delete(f.demands, key)
		} else if key.class == interactiveClass {
			interactive++
		}
	}
	if len(f.demands) < 2 || interactive == 0 {
		return
	}
	share, anyUnder := f.placed/interactive, false
	for key, d := range f.demands {
		d.underShare = key.class == interactiveClass && d.asked < underShareLimit*share
		anyUnder = anyUnder || d.underShare
	}
	for key, d := range f.demands {
		d.overShare = key.class == batchClass || anyUnder && d.asked > share
	}
}
