package quarantine

import (
	"math"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

// calm is how long no replica must have died before a suspect is tried, for each loss that it has had.
// It grows so that restarts at a steady pace never strike one request equally long after two sendings.
const calm = related + Settle

// Never is the end of a turn that lasts until the attempt shows how it went.
const Never = time.Duration(math.MaxInt64)

// Attempt is one try at a request. The caller fills in the exported fields.
type Attempt struct {
	Prompt
	Request string // its id
	Replica string
	Cached  int // blocks that it should find in the replica's cache; none if it is salted

	tests    []*suspectPrefix
	turnEnds time.Duration
}

func (a *Attempt) hit() []routing.Block { return a.Blocks[:a.Cached] }

// Ruling is what to do with an attempt.
type Ruling struct {
	Action Action
	Entry  Entry // comes with Refuse

	// A Trial or a Test should not start until Calm has passed since LastCrash.
	LastCrash, Calm time.Duration

	// Late says that the suspect had got past its start when it was lost. Its start proves nothing, and need keep no other waiting.
	Late bool
}

// Check rules on an attempt, which need not have a replica yet.
func (q *Store) Check(now time.Duration, a *Attempt) Ruling {
	if !q.active.Load() || len(a.Blocks) == 0 {
		return Ruling{}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.expire(now)
	q.endLapsedTurns(now)
	salted := false
	for _, e := range q.entries {
		if e.Action == Refuse && e.Hash == a.Fingerprint {
			return Ruling{Action: Refuse, Entry: e}
		}
		salted = salted || e.Action == Salt && e.Depth <= len(a.Blocks) && a.Blocks[e.Depth-1].Hash == e.Hash
	}
	switch p := q.prompts[a.Fingerprint]; {
	case p.suspected():
		return Ruling{Action: Trial, LastCrash: q.lastCrash(), Calm: calm * time.Duration(len(p.losses)), Late: !p.last().Stage.starting()}
	case salted:
		return Ruling{Action: Salt}
	case q.reached(a.hit()) != nil:
		return Ruling{Action: Test, LastCrash: q.lastCrash(), Calm: calm}
	}
	return Ruling{}
}

// lastCrash leaves out hangs, which are no sign of a restart that may go on to the next replica.
func (e *evidence) lastCrash() time.Duration {
	for _, d := range slices.Backward(e.deaths) {
		if !d.hung {
			return d.at
		}
	}
	return -Never
}

// TakeTurn starts a trial or a test, unless another is under way on its replica, of its prompt, or of a prefix that it tests.
// The turn lasts until EndTurn or the given instant.
func (q *Store) TakeTurn(a *Attempt, until time.Duration) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	tests := q.reached(a.hit())
	for _, other := range q.turns {
		samePrefix := slices.ContainsFunc(tests, func(p *suspectPrefix) bool { return slices.Contains(other.tests, p) })
		if other.Replica == a.Replica || other.Fingerprint == a.Fingerprint || samePrefix {
			return false
		}
	}
	a.tests, a.turnEnds, q.turns = tests, until, append(q.turns, a)
	return true
}

// MoveTurnEnd changes the instant at which the attempt's turn ends, unless it has ended.
func (q *Store) MoveTurnEnd(a *Attempt, until time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	a.turnEnds = until
}

// EndTurn lets the next suspect be tried. It does nothing if the attempt has no turn.
func (q *Store) EndTurn(a *Attempt) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.turns = slices.DeleteFunc(q.turns, func(other *Attempt) bool { return other == a })
}

// endLapsedTurns takes an attempt that has not failed in its time to have survived its prefill.
func (q *Store) endLapsedTurns(now time.Duration) {
	q.turns = slices.DeleteFunc(q.turns, func(a *Attempt) bool {
		if now >= a.turnEnds {
			q.clearPrefixes(a.hit())
		}
		return now >= a.turnEnds
	})
}
