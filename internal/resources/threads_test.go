package resources

import "testing"

func TestThreadsFollowTheLoadWithinTheLimit(t *testing.T) {
	s := scaler{threads: 1}
	for _, step := range []struct {
		cores         float64
		periods, want int
	}{
		{0.5, 500, 1}, {0.9, 1, 1}, {0.9, 1, 2}, {1.9, 2, 4}, {3.9, 6, 6}, {2, 500, 6}, {0.1, lowPeriodsToShrink - 1, 6}, {0.1, 1, 3}, {0, 500, 1},
	} {
		for range step.periods {
			s.observe(step.cores, func() int { return 6 })
		}
		if s.threads != step.want {
			t.Fatalf("after %+v there are %d threads", step, s.threads)
		}
	}
}
