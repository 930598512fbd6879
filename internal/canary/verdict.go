package canary

import (
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/status"
)

// minorShare of the rest's requests or fewer, such as a few whole replies among streams, may fail a canary but do not hold up its pass.
const minorShare = 0.1

// measure is one way in which a canary can be worse. Its tolerance is a ratio for a latency, and otherwise a difference of rates.
type measure struct {
	name, label string
	latency     bool
	tolerance   float64
}

var measures = [measureCount]measure{
	failures:     {"failures", "failures and fallbacks", false, 0.02},
	clientErrors: {"client_errors", "client errors", false, 0.05},
	misses:       {"misses", "missed objectives", false, 0.05},
	ttft:         {"ttft", "TTFT", true, 1.2},
	tpot:         {"tpot", "TPOT", true, 1.2},
	wholeReply:   {"whole_reply", "time per token of whole replies", true, 1.2},
}

// evidence is a copy of what is known of one canary.
type evidence struct {
	id           ID
	kind         status.CanaryKind
	share        float64
	age          time.Duration
	lastTroubled bool
	canary, rest *tally
}

// judge passes a canary if every interval lies within its tolerance, and calls it worse if one lies wholly beyond.
func (e *evidence) judge(served bool) status.Canary {
	c := status.Canary{
		Name: e.id.Name, Alias: e.id.Alias, Kind: e.kind, Share: e.share, Span: status.Millis(min(e.age, keptSteps*stepLength)),
		Requests: int(e.canary[failures].estimate().count), RestRequests: int(e.rest[failures].estimate().count), Measures: []status.Measure{},
	}
	var worse, open []string
	timed := e.rest[misses].estimate().count
	for i, m := range measures {
		canary, rest := e.canary[i].estimate(), e.rest[i].estimate()
		if m.latency && canary.count+rest.count == 0 {
			continue
		}
		compared := m.compare(canary, rest)
		c.Measures = append(c.Measures, compared)
		if compared.Verdict == status.Worse {
			worse = append(worse, m.label)
		} else if compared.Verdict == status.Undecided && (!m.latency || rest.count > minorShare*timed) {
			open = append(open, m.label)
		}
	}
	switch {
	case !served && e.lastTroubled:
		c.Verdict, c.Reason = status.Worse, "It has no healthy replica."
	case len(worse) > 0:
		c.Verdict, c.Reason = status.Worse, "It is worse than the rest in "+inWords(worse)+"."
	case !served || len(open) > 0:
		c.Verdict, c.Reason = status.Undecided, e.whyUndecided(&c, served, open)
	default:
		c.Verdict, c.Reason = status.Pass, "It is within every tolerance."
	}
	return c
}

func (e *evidence) whyUndecided(c *status.Canary, served bool, open []string) string {
	switch {
	case !served:
		return "It has no healthy replica."
	case c.Requests == 0:
		return "It has had no request yet. It gets those for the models that it lists."
	case c.RestRequests == 0:
		return "The rest has had no request to compare with."
	case e.age < warmUp:
		return fmt.Sprintf("Its cache is warming up; latencies count from %v after a change of its share.", warmUp)
	}
	return "More conversations are needed to judge " + inWords(open) + "."
}

func (m measure) compare(canary, rest estimate) status.Measure {
	shown, compare := func(mean float64) float64 { return mean }, excess
	if m.latency {
		shown, compare = math.Exp, ratio
	}
	v := status.Measure{
		Name: m.name, Label: m.label, Latency: m.latency, Tolerance: m.tolerance, Verdict: status.Undecided,
		Canary: status.Known(shown(canary.mean), canary.count > 0), Rest: status.Known(shown(rest.mean), rest.count > 0),
	}
	if min(canary.groups, rest.groups) < minGroups {
		return v
	}
	i := compare(canary, rest)
	v.Difference, v.Low, v.High = &i.value, &i.low, &i.high
	if i.low > m.tolerance {
		v.Verdict = status.Worse
	} else if i.high <= m.tolerance {
		v.Verdict = status.Pass
	}
	return v
}

func inWords(labels []string) string {
	last := len(labels) - 1
	if last == 0 {
		return labels[0]
	}
	return strings.Join(labels[:last], ", ") + " and " + labels[last]
}
