package quarantine

import (
	"slices"
	"time"
)

// For so many unrelated deaths, one more of a prompt's own is put down to chance, up to a limit.
const deathsPerChance, mostByChance = 3, 2

// caseAgainst returns the deaths that a prompt is to blame for, if they are enough.
// How many it takes depends on how easily chance could have brought them about.
func (q *Store) caseAgainst(key uint64) (deaths []*Death) {
	var atStart, prefills, unseen int // crashes
	var delays []time.Duration        // from sending to each death
	for _, d := range q.deaths {
		if !d.saw(key) || q.inOutage(d, key) {
			continue
		}
		s := d.suspects[key]
		deaths, delays = append(deaths, d), append(delays, d.at-s.sent)
		if d.crash {
			atStart += count(s.stage.starting() || s.stage == FirstTokens)
			prefills += count(s.stage == Prefill)
			unseen += count(s.stage.silent())
		}
	}
	n := len(deaths)
	if n < 2 {
		return nil
	}
	alike := slices.Max(delays)-slices.Min(delays) < slices.Min(delays)/10
	quick := max(delays[n-1], delays[n-2]) < Settle
	// Where replicas are dying anyway, a request that runs for a while will meet some of those deaths.
	unrelated := 0
	for _, d := range q.deaths {
		unrelated += count(!d.explained && !d.saw(key) && deaths[n-1].at-d.at < unexplainedFor)
	}
	chance := min(unrelated/deathsPerChance, mostByChance)
	guilty := atStart >= 2+chance && quick || prefills >= 3+chance || n >= 3+chance && (alike || quick) || n >= 5+chance
	if guilty || unrelated == 0 && (atStart >= 2 || unseen >= 2 && alike || n >= 4) {
		return deaths
	}
	return nil
}

func count(holds bool) int {
	if holds {
		return 1
	}
	return 0
}

// fitsAnother reports whether the evidence fits another prompt as well.
func (q *Store) fitsAnother(d *Death, key uint64, deaths []*Death) bool {
	for other := range d.suspects {
		absent := slices.ContainsFunc(deaths, func(d *Death) bool { return !d.saw(other) })
		if other != key && !absent && q.caseAgainst(other) != nil {
			return true
		}
	}
	return false
}

// inOutage reports whether d is one of several deaths with a cause other than this prompt, such as their node.
func (q *Store) inOutage(d *Death, key uint64) bool {
	// outlived says that a replica still generated after the other's death.
	outlived := func(a, b *Death) bool { s := a.suspects[key]; return a.saw(key) && !s.stage.silent() && s.sent >= b.at }
	return slices.ContainsFunc(q.deaths, func(other *Death) bool {
		apart := (other.at - d.at).Abs()
		if other == d || apart >= related {
			return false
		}
		return !other.saw(key) || apart < simultaneous && !outlived(d, other) && !outlived(other, d)
	})
}
