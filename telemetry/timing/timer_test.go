package timing

import (
	"testing"
	"time"
)

const ms = time.Millisecond

func TestReasoningStartsTTFTButNotTheAnswer(t *testing.T) {
	timer := Start(1000 * ms)
	timer.Output(1100*ms, true)
	timer.Output(3000*ms, false)
	r := timer.Finish(3010*ms, OK, Usage{})
	if r.TTFT != 100*ms || r.Answer != 2000*ms || r.Duration != 2010*ms || r.LongestITL != 1900*ms {
		t.Errorf("got %+v", r)
	}
}

func TestChunksAreNotTokens(t *testing.T) {
	timer := Start(0)
	for i := range 21 {
		gap, ok := timer.Output(time.Duration(i+1)*40*ms, false)
		if ok != (i > 0) || ok && gap != 40*ms {
			t.Fatalf("event %d: gap %v, %t", i, gap, ok)
		}
	}
	r := timer.Finish(900*ms, OK, Usage{OutputTokens: 81, Exact: true})
	if r.MeanITL != 40*ms || r.TPOT != 10*ms {
		t.Errorf("ITL %v and TPOT %v, want 40ms and 10ms", r.MeanITL, r.TPOT)
	}
}

func TestEventsStandInForMissingUsage(t *testing.T) {
	timer := Start(0)
	timer.Output(10*ms, false)
	timer.Output(30*ms, false)
	if r := timer.Finish(30*ms, Cancelled, Usage{}); r.OutputTokens != 2 || r.Exact || r.TPOT != 20*ms {
		t.Errorf("got %+v", r)
	}
}

func TestOnlyASuccessWithinBothObjectivesMeetsThem(t *testing.T) {
	for name, c := range map[string]struct {
		record Record
		want   bool
	}{
		"at the bounds": {Record{Outcome: OK, TTFT: 100 * ms, TPOT: 10 * ms}, true},
		"late":          {Record{Outcome: OK, TTFT: 101 * ms}, false},
		"slow":          {Record{Outcome: OK, TPOT: 11 * ms}, false},
		"refused":       {Record{Outcome: Rejected}, false},
	} {
		if got := c.record.Meets(100*ms, 10*ms); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestAChunkWithoutTextEndsTPOTOnlyIfItHeldAToken(t *testing.T) {
	for tokens, want := range map[int]time.Duration{3: 10 * ms, 4: 40 * ms, 5: 5 * ms} {
		timer := Start(0)
		timer.Textless(0) // the role
		for i := range 3 {
			timer.Output(time.Duration(i)*10*ms, false)
		}
		timer.Textless(120 * ms)
		if got := timer.Finish(200*ms, OK, Usage{OutputTokens: tokens, Exact: true}).TPOT; got != want {
			t.Errorf("%d tokens: TPOT is %v, want %v", tokens, got, want)
		}
	}
}
