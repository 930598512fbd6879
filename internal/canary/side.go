package canary

import (
	"math"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	stepLength = 5 * time.Minute
	keptSteps  = 12

	// The turns of one conversation are alike, so they are not independent evidence. Conversations are hashed into groups,
	// and the intervals come from how much the groups differ.
	groupCount = 32
)

// The measures, as indexes into a tally.
const (
	failures = iota
	clientErrors
	misses
	ttft
	tpot
	wholeReply
	measureCount
)

// sum adds up one group's values of one measure: 0 or 1 for a rate, and the logarithm of a latency.
type sum struct{ count, total float64 }

type groups [groupCount]sum

type tally [measureCount]groups

// side holds the last hour of a canary, or of its rest.
type side struct {
	steps [keptSteps]*step
}

type step struct {
	number int
	tally
}

func (s *Sample) failed() bool {
	return s.Troubled || s.Outcome == timing.Failed || s.Outcome == timing.Rejected
}

// add takes latencies only from a request that its own side answered at the first try. Any other is counted as a failure.
func (d *side) add(s *Sample, warm bool) {
	t, group := d.at(s.Arrival+s.Duration), s.Conversation%groupCount
	note := func(measure int, value float64) {
		t[measure][group].count++
		t[measure][group].total += value
	}
	note(failures, oneIf(s.failed()))
	if s.failed() {
		return
	}
	note(clientErrors, oneIf(s.Outcome == timing.ClientError))
	if !warm || s.Outcome == timing.ClientError {
		return
	}
	note(misses, oneIf(s.Missed))
	if s.Outcome != timing.OK {
		return
	}
	if s.Events == 0 {
		note(wholeReply, logMillis(s.Duration/time.Duration(max(s.OutputTokens, 1))))
		return
	}
	note(ttft, logMillis(s.TTFT))
	if s.Events > 1 && s.OutputTokens > 1 {
		note(tpot, logMillis(s.TPOT))
	}
}

func (d *side) at(now time.Duration) *tally {
	number := int(now / stepLength)
	s := &d.steps[number%keptSteps]
	if *s == nil || (*s).number != number {
		*s = &step{number: number}
	}
	return &(*s).tally
}

func (d *side) total(now time.Duration) *tally {
	all := new(tally)
	for _, s := range d.steps {
		if s == nil || s.number <= int(now/stepLength)-keptSteps {
			continue
		}
		for measure := range s.tally {
			for group, part := range &s.tally[measure] {
				all[measure][group].count += part.count
				all[measure][group].total += part.total
			}
		}
	}
	return all
}

// logMillis counts anything quicker as a millisecond, since no client would notice a ratio between such times.
func logMillis(d time.Duration) float64 {
	return math.Log(float64(max(d, time.Millisecond)) / float64(time.Millisecond))
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
