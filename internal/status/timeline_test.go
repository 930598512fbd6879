package status_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

func success(pool string, ttft time.Duration, prompt int) status.Sample {
	return status.Sample{Pool: pool, Met: true, Record: timing.Record{Outcome: timing.OK, TTFT: ttft, Events: 1, Usage: timing.Usage{PromptTokens: prompt}}}
}

func TestPercentilesAreNearTheTrueOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		samples := rapid.SliceOfN(rapid.Float64Range(0.2, 600_000), 1, 200).Draw(t, "milliseconds")
		var timeline status.Timeline
		for i, ms := range samples {
			timeline.Add(time.Duration(i)*time.Second/10, success([]string{"a", "b"}[i%2], time.Duration(ms*1e6), 1))
		}
		slices.Sort(samples)
		all, _ := timeline.LastMinute(30 * time.Second)
		for q, got := range map[float64]float64{0.5: *all.TTFT50, 0.95: *all.TTFT95} {
			if want := samples[int(math.Ceil(q*float64(len(samples))))-1]; math.Abs(got-want) > 0.0626*want {
				t.Fatalf("quantile %g is %g, want %g", q, got, want)
			}
		}
	})
}

func TestALengthLiesInItsBin(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		tokens := rapid.IntRange(1, 10_000_000).Draw(t, "tokens")
		var timeline status.Timeline
		timeline.Add(0, success("a", math.MaxInt64, tokens))
		if bins := timeline.History(time.Time{}, 0).Pools[0].Lengths; len(bins) != 1 || tokens < bins[0].From || tokens >= bins[0].To {
			t.Fatal(bins)
		}
	})
}

func TestTheTimelineForgets(t *testing.T) {
	var timeline status.Timeline
	timeline.Add(time.Second, success("old", time.Second, 10))
	if _, pools := timeline.LastMinute(70 * time.Second); len(pools) != 0 {
		t.Errorf("the last minute has %v", pools)
	}
	if h := timeline.History(time.Time{}, 14*time.Minute); len(h.Pools) != 1 || h.Pools[0].Steps[0].Rate != 0.2 || h.Pools[0].Steps[1].TTFT50 != nil {
		t.Errorf("after 14 minutes: %+v", h)
	}
	later := 15*time.Minute + time.Second // the same place in the ring
	if h := timeline.History(time.Time{}, later); len(h.Pools) != 0 {
		t.Errorf("after 15 minutes: %+v", h)
	}
	timeline.Add(later, success("new", time.Second, 10))
	if h := timeline.History(time.Time{}, later); len(h.Pools) != 1 || h.Pools[0].Name != "new" || h.Start != (time.Time{}).Add(5*time.Second) {
		t.Errorf("after a new request: %+v", h)
	}
}

func TestClientsOwnFaultsMissNoObjective(t *testing.T) {
	var timeline status.Timeline
	timeline.Add(0, success("a", time.Second, 10))
	for _, outcome := range []timing.Outcome{timing.Cancelled, timing.ClientError, timing.Failed, timing.Rejected, timing.Rejected} {
		timeline.Add(0, status.Sample{Record: timing.Record{Outcome: outcome, TTFT: time.Hour, Events: 1}, Missed: outcome == timing.Failed || outcome == timing.Rejected})
	}
	if all, _ := timeline.LastMinute(2 * time.Second); *all.Met != 0.25 || all.Errors != 3 || all.Rate != 3 || *all.TTFT95 > 1100 || all.Cached != nil {
		t.Errorf("%+v", all)
	}
}
