package resources

import "testing"

func TestThreadsFollowTheLoadWithinTheLimit(t *testing.T) {
	s := scaler{threads: 1}
	for _, step := range []struct {
		cores         float64
		periods, want int
	}{
		{0.9, 500, 1}, {1, 3, 1}, {1, 1, 2}, {0.8, lowPeriodsToShrink, 1}, {1, 4, 2}, {1.9, 4, 4}, {3.9, 12, 6}, {3, 500, 6},
		{0.1, lowPeriodsToShrink - 1, 6}, {0.1, 1, 3}, {0, 500, 1},
	} {
		for range step.periods {
			s.observe(step.cores, func() int { return 6 })
		}
		if s.threads != step.want {
			t.Fatalf("after %+v there are %d threads", step, s.threads)
		}
	}
}
