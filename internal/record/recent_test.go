package record

import (
	"math"
	"testing"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

func TestClientErrorsDoNotCrowdOutMisses(t *testing.T) {
	recent := new(Recent)
	for i := range 2 * Kept {
		outcome := timing.ClientError
		if i%Kept == 0 || i%Kept == Kept-1 {
			outcome = timing.Failed
		}
		recent.add(&Request{Record: timing.Record{Outcome: outcome}})
	}
	before := math.MaxInt
	for _, want := range []int{2 * Kept, Kept + 1, Kept, 1} {
		page := recent.Latest(before, 1, (*Request).Missed)
		if len(page) != 1 || page[0].Number != want {
			t.Fatalf("before %d: got %+v, want number %d", before, page, want)
		}
		before = want
	}
	if n := len(recent.Latest(math.MaxInt, Kept, (*Request).Missed)); n != 4 {
		t.Errorf("%d misses are listed", n)
	}
}
