package plan

import (
	"strings"
	"testing"
	"time"
)

func TestAPrefillerSparesStreamsTheirStalls(t *testing.T) {
	s := uniform(t, 8000, 100)
	s.Rows, s.BF16, s.FP8, s.Routing.TPOT = s.Rows[:300], 4, 0, 10*time.Millisecond
	whole := run(t, s, 6)
	s.Splits, s.Prefillers = true, 2
	split := run(t, s, 6)
	if split.Split.Share < 0.5 || split.P99TPOT >= whole.P99TPOT || split.Met <= whole.Met || split.HitRate != 0 {
		t.Errorf("whole %+v\nsplit %+v, %+v", whole, split, split.Split)
	}
	fast := run(t, s, 2).Split.Share
	s.Link = 0.1
	if slow := run(t, s, 2).Split.Share; slow >= fast*2/3 {
		t.Errorf("%.2f of the requests are split over a slow link, and %.2f over a fast one", slow, fast)
	}
}

func TestSizeSaysWhetherToSplit(t *testing.T) {
	s := uniform(t, 8000, 100)
	s.Rows, s.Routing.TTFT = s.Rows[:300], 2*time.Second
	for tpot, want := range map[time.Duration]string{9 * time.Millisecond: "to prefill and", 200 * time.Millisecond: "Do not split"} {
		s.Routing.TPOT = tpot
		fleet, _, err := s.smallest(t.Context(), 10, 0)
		if err != nil {
			t.Fatal(err)
		}
		if advice, err := s.adviseSplit(t.Context(), fleet); err != nil || !strings.Contains(advice.sentence(), want) {
			t.Errorf("at TPOT %v, for %d replicas: %s (%v)", tpot, fleet.BF16, advice.sentence(), err)
		}
	}
}
