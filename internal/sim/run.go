package sim

import (
	"sort"
	"time"
)

// run is consecutive steps with the same batch. Only a run that does nothing but decode has more than one.
type run struct {
	start, end time.Duration
	steps      int     // 0 when the engine is idle
	first      float64 // milliseconds that the first step takes
	growth     float64 // each step takes this much longer than the last, as the contexts grow
	done       int     // steps known to have ended
}

func newRun(start time.Duration, steps int, first, growth float64) run {
	r := run{start: start, steps: steps, first: first, growth: growth}
	r.end = r.endOf(steps)
	return r
}

// pause is a run that does nothing until end.
func pause(start, end time.Duration) run { return run{start: start, end: end, steps: 1} }

// computes is false for a pause and for an idle engine.
func (r *run) computes() bool { return r.first > 0 }

func (r *run) endOf(step int) time.Duration {
	if !r.computes() {
		return r.end
	}
	n := float64(step)
	return r.start + milliseconds(n*(r.first+r.growth*(n-1)/2))
}

// doneBy counts the steps that have ended by now, which never goes back.
func (r *run) doneBy(now time.Duration) int {
	if r.done < r.steps && r.endOf(r.done+1) <= now {
		r.done = r.stepAt(now) - 1
	}
	return r.done
}

// stepAt returns the step under way at an instant, counting from 1.
func (r *run) stepAt(t time.Duration) int {
	return 1 + sort.Search(r.steps, func(i int) bool { return r.endOf(i+1) > t })
}

// endAfter makes the step under way at t the last, so that the scheduler looks again.
func (r *run) endAfter(t time.Duration) {
	if t < r.end && r.steps > 1 {
		r.steps = r.stepAt(t)
		r.end = r.endOf(r.steps)
	}
}
