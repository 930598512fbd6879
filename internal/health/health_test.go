package health

import (
	"testing"
	"time"
)

const s = time.Second

func expect(t *testing.T, tracker *Tracker, now time.Duration, want Verdict) {
	t.Helper()
	if got := tracker.Verdict(now); got != want {
		t.Fatalf("at %v it is %v, want %v", now, got, want)
	}
}

func TestProbes(t *testing.T) {
	var tracker Tracker
	expect(t, &tracker, 0, Dead)
	tracker.Probed(true)
	tracker.ProbeTimedOut()
	tracker.ProbeTimedOut()
	expect(t, &tracker, 10*s, Fine)
	tracker.ProbeTimedOut()
	expect(t, &tracker, 10*s, Unresponsive)
	tracker.Progressed(9 * s)
	expect(t, &tracker, 10*s, Fine)
	tracker.Probed(false)
	expect(t, &tracker, 10*s, Dead)
}

func TestEjectionEndsByItselfAndGrowsOnRelapse(t *testing.T) {
	var tracker Tracker
	tracker.Probed(true)
	tracker.Faulted(s, 0)
	tracker.Faulted(s, 0)
	tracker.Answered(s)
	for range 5 {
		tracker.Faulted(s, 7)
	}
	expect(t, &tracker, s, Fine)
	tracker.Answered(s)
	tracker.Faulted(s, 0)
	tracker.Faulted(s, 0)
	expect(t, &tracker, s, Fine)
	tracker.Faulted(s, 0)
	expect(t, &tracker, 5*s, Failing)
	tracker.Faulted(5*s, 0) // of the same episode
	expect(t, &tracker, 6*s, Fine)
	tracker.Faulted(7*s, 0)
	expect(t, &tracker, 16*s, Failing)
	tracker.Restarted()
	expect(t, &tracker, 16*s, Fine)
	tracker.Stalled(20*s, 60*s)
	expect(t, &tracker, 79*s, Stuck)
	tracker.Frozen(79 * s)
	expect(t, &tracker, 83*s, Stuck)
	expect(t, &tracker, 84*s, Fine)
}

func TestRetryBudget(t *testing.T) {
	for succeeded, want := range map[bool]int{false: 260, true: 1000} {
		budget, retries := RetryBudget{Share: 0.25}, 0
		for range 1000 {
			if budget.Earn(); budget.Take(0) {
				budget.Settle(succeeded)
				retries++
			}
		}
		if retries != want || budget.Open > 0 {
			t.Errorf("retries that succeed (%t): %d of 1000 were allowed, want %d", succeeded, retries, want)
		}
	}
}
