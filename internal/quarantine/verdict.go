package quarantine

import (
	"slices"
	"time"
)

// Settle is how long to wait between Report and Judge: long enough for the other requests
// on that replica to report, and for the other replicas of a failed node to be found dead.
const Settle = 250 * time.Millisecond

const (
	related = time.Second // Deaths this close have one cause.

	// Two delays from sending to failure are alike if both are below atOnce, or if they differ by a twentieth, within these bounds.
	// Wider bounds convict more requests by coincidence. Narrower ones miss lethal requests on a busy host.
	atOnce                        = 300 * time.Millisecond
	leastTolerance, mostTolerance = 40 * time.Millisecond, 500 * time.Millisecond

	// So many deaths convict a request: crashes that are alike, hangs, and any others.
	crashesAlike, hangs, anyDeaths = 2, 3, 5

	// Where replicas are dying anyway, a request will meet some of those deaths. For every deathsPerChance
	// that nothing explains within chanceWindow, a conviction takes one more, up to mostByChance.
	deathsPerChance, mostByChance = 2, 2
	chanceWindow                  = time.Minute
)

// Died notes a death that no one has planned. It returns nil if containment is off.
func (q *Store) Died(now time.Duration, replica string, hung bool) *Death {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.term == 0 {
		return nil
	}
	d := &Death{replica: replica, at: now, hung: hung}
	q.addDeath(d)
	return d
}

// Report notes an attempt that was lost with its replica. It returns whether Judge is due.
func (q *Store) Report(a *Attempt, loss Loss) bool {
	if loss.Death == nil || len(a.Blocks) == 0 {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if loss.Death.explained || !slices.Contains(q.deaths, loss.Death) {
		return false
	}
	q.addLoss(a, loss)
	q.active.Store(true)
	return loss.Tried
}

// NoteOutput clears the prefix that an attempt has hit, since its replica has lived through the prefill.
func (q *Store) NoteOutput(a *Attempt) {
	if q.active.Load() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.clearPrefixes(a.hit())
	}
}

// NoteAnswer clears an attempt's prompt and prefix.
func (q *Store) NoteAnswer(a *Attempt) {
	if q.active.Load() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.clearPrefixes(a.hit())
		delete(q.prompts, a.Fingerprint)
	}
}

// Judge weighs the evidence after a loss that was reported, and returns the entry that this makes, if any.
// If there are signs of a rolling restart, a conviction takes one more death.
func (q *Store) Judge(now time.Duration, a *Attempt, loss Loss, rolling bool) (Entry, bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if loss.Death.explained {
		return Entry{}, false
	}
	loss.Death.rolling = rolling
	if losses := q.caseAgainstPrompt(a.Fingerprint, loss.Death); losses != nil {
		return q.contain(now, Entry{Action: Refuse, Request: a.Request, Hash: a.Fingerprint}, losses), true
	}
	if losses, depth := q.caseAgainstPrefix(a, loss); losses != nil {
		return q.contain(now, Entry{Action: Salt, Request: a.Request, Hash: a.Blocks[depth-1].Hash, Depth: depth}, losses), true
	}
	return Entry{}, false
}

func (q *Store) contain(now time.Duration, e Entry, losses []Loss) Entry {
	e.ID, e.Replicas, e.Until = entryID(e.Action, e.Hash), replicasOf(losses), now+q.term
	q.explain(losses)
	q.add(e)
	return e
}

// explain clears all the others that were present at the deaths of these losses.
func (e *evidence) explain(losses []Loss) {
	for _, l := range losses {
		l.Death.explained = true
	}
	e.prefixes = slices.DeleteFunc(e.prefixes, func(p *suspectPrefix) bool { return p.loss.Death.explained })
	for fingerprint, p := range e.prompts {
		p.losses = slices.DeleteFunc(p.losses, func(l Loss) bool { return l.Death.explained })
		if len(p.losses) == 0 {
			delete(e.prompts, fingerprint)
		}
	}
}

// caseAgainstPrompt returns the losses that convict a prompt at this death, unless the evidence convicts another one too.
func (e *evidence) caseAgainstPrompt(fingerprint uint64, d *Death) (found []Loss) {
	for other, p := range e.prompts {
		if p.last().Death != d || other == fingerprint && !p.last().Tried {
			continue
		}
		switch losses := e.convicting(p.losses); {
		case other == fingerprint:
			found = losses
		case losses != nil:
			return nil
		}
	}
	return found
}

// caseAgainstPrefix returns the losses that convict the start of what an attempt has tested, with the depth of that start.
func (e *evidence) caseAgainstPrefix(a *Attempt, loss Loss) (found []Loss, depth int) {
	for _, p := range a.tests {
		n := p.reach(a.hit())
		if n <= depth {
			continue
		}
		var losses []Loss // one for each death during a hit on these blocks
		for _, other := range e.prefixes {
			counted := slices.ContainsFunc(losses, func(l Loss) bool { return l.Death == other.loss.Death })
			if other.loss.Death != loss.Death && !counted && other.reach(a.Blocks[:n]) == n {
				losses = append(losses, other.loss)
			}
		}
		if losses = e.convicting(append(losses, loss)); losses != nil {
			found, depth = losses, n
		}
	}
	return found, depth
}

// convicting returns the losses that count, if they are enough. A death that is part of a wider failure does not count.
func (e *evidence) convicting(all []Loss) []Loss {
	own := deathsOf(all)
	others := slices.DeleteFunc(slices.Clone(e.deaths), func(d *Death) bool { return slices.Contains(own, d) })
	losses := slices.DeleteFunc(slices.Clone(all), func(l Loss) bool {
		return slices.ContainsFunc(others, func(d *Death) bool { return (d.at - l.Death.at).Abs() < related })
	})
	if len(losses) < crashesAlike || losses[len(losses)-1] != all[len(all)-1] {
		return nil
	}
	last := losses[len(losses)-1]
	var same, different []Loss
	for _, l := range losses {
		if alike(l, last) {
			same = append(same, l)
		} else {
			different = append(different, l)
		}
	}
	needed := crashesAlike
	if last.Death.hung {
		needed = hangs
	}
	switch {
	case len(same) >= needed+byChance(slices.Concat(others, deathsOf(different)), last.Death):
		return same
	case len(losses) >= anyDeaths+byChance(others, last.Death):
		return losses
	}
	return nil
}

func deathsOf(losses []Loss) (deaths []*Death) {
	for _, l := range losses {
		deaths = append(deaths, l.Death)
	}
	return deaths
}

func alike(a, b Loss) bool {
	if a.Death.hung || b.Death.hung {
		return a.Death.hung == b.Death.hung
	}
	if a.Stage.starting() && b.Stage.starting() && a.Errored && b.Errored {
		return true
	}
	tolerance := min(max(a.After/20, leastTolerance), mostTolerance)
	return (a.Stage == Decoding) == (b.Stage == Decoding) && (max(a.After, b.After) < atOnce || (a.After-b.After).Abs() <= tolerance)
}

// byChance returns how many of a request's losses, up to the last, are put down to a rolling restart or to the cause of these other deaths.
func byChance(others []*Death, last *Death) int {
	unexplained := 0
	for _, d := range others {
		if !d.explained && last.at-d.at < chanceWindow {
			unexplained++
		}
	}
	n := min(unexplained/deathsPerChance, mostByChance)
	if last.rolling {
		n++
	}
	return n
}
