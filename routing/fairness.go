package routing

import (
	"math"
	"time"
)

const (
	demandMemory = 10 * time.Second // the time constant of the rates below
	reviewPeriod = 100 * time.Millisecond
	forgotten    = 6 * demandMemory
	modestShare  = 0.8 // of an equal share
)

// fairness tells the tenants that ask for less than an equal share of the fleet from those that ask for more.
// The order of the queue alone cannot protect the first kind, since the second would fill the replicas ahead of them.
type fairness struct {
	appetites map[account]*appetite
	placed    float64 // recent tokens, of all
	reviewed  time.Duration
}

// appetite is one account's recent demand. With one account, it is neither modest nor greedy.
type appetite struct {
	asked  float64 // recent tokens
	seen   time.Duration
	modest bool // its requests are not held back to protect running streams, and never step behind others
	greedy bool // its requests start only where they delay no one's first token
}

func (t *Ticket) modest() bool { return t.appetite != nil && t.appetite.modest }
func (t *Ticket) greedy() bool { return t.appetite != nil && t.appetite.greedy }

// note counts a new request.
func (f *fairness) note(now time.Duration, t *Ticket) {
	if t.class == retryClass {
		return
	}
	a, known := f.appetites[t.account]
	if !known {
		a = new(appetite)
		f.appetites[t.account] = a
	}
	if t.appetite, a.asked, a.seen = a, a.asked+t.size(), now; !known || now >= f.reviewed+reviewPeriod {
		f.review(now)
	}
}

func (f *fairness) review(now time.Duration) {
	kept, interactive := math.Exp(-float64(now-f.reviewed)/float64(demandMemory)), 0.0
	f.placed, f.reviewed = f.placed*kept, now
	for key, a := range f.appetites {
		if a.asked, a.modest, a.greedy = a.asked*kept, false, false; now-a.seen > forgotten {
			delete(f.appetites, key)
		} else if key.class == interactiveClass {
			interactive++
		}
	}
	if len(f.appetites) < 2 || interactive == 0 {
		return
	}
	share, anyModest := f.placed/interactive, false
	for key, a := range f.appetites {
		a.modest = key.class == interactiveClass && a.asked < modestShare*share
		anyModest = anyModest || a.modest
	}
	for key, a := range f.appetites {
		a.greedy = key.class == batchClass || anyModest && a.asked > share
	}
}
