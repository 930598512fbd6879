// Package timing defines TTFT, ITL and TPOT once, for the gateway, replay and plan alike.
//
// It reads no clock. An instant is a time.Duration since an origin of the caller's choice.
package timing

import "time"

// Timer times one request. It is not safe for concurrent use.
type Timer struct {
	arrival               time.Duration
	first, answer, last   time.Duration
	lastToken, longestITL time.Duration
	events, textless      int
	answered              bool
}

// Start begins timing a request that arrived, or was due, at arrival.
func Start(arrival time.Duration) Timer { return Timer{arrival: arrival} }

// Output notes an event with generated output: text, reasoning or a tool call.
// It returns the gap since the previous one, which is one ITL sample; the first event has none.
func (t *Timer) Output(now time.Duration, reasoning bool) (gap time.Duration, ok bool) {
	ok = t.events > 0
	if ok {
		gap = now - t.last
		t.longestITL = max(t.longestITL, gap)
	} else {
		t.first = now
	}
	if !reasoning && !t.answered {
		t.answer, t.answered = now, true
	}
	t.last = now
	t.events++
	return gap, ok
}

// Textless notes a chunk that has a choice but no output. That is how vLLM sends a special token, such as the one that
// ends an answer. Where usage shows that such chunks held tokens, TPOT counts their time; TTFT and ITL never do.
func (t *Timer) Textless(now time.Duration) {
	if t.events > 0 {
		t.lastToken, t.textless = now, t.textless+1
	}
}

// Events counts the calls of Output.
func (t *Timer) Events() int { return t.events }

// Finish returns the Record of a request that ended at now.
// Without usage that counts the output, output events stand in for output tokens and the Record says so.
func (t *Timer) Finish(now time.Duration, outcome Outcome, usage Usage) Record {
	r := Record{Outcome: outcome, Usage: usage, Duration: now - t.arrival, Events: t.events, LongestITL: t.longestITL}
	if !usage.Exact || usage.OutputTokens == 0 && t.events > 0 {
		r.OutputTokens, r.Exact = max(usage.OutputTokens, t.events), false
	}
	if t.events > 0 {
		r.TTFT = t.first - t.arrival
	}
	if t.answered {
		r.Answer = t.answer - t.arrival
	}
	if t.events > 1 {
		r.MeanITL = (t.last - t.first) / time.Duration(t.events-1)
	}
	if t.events > 1 && r.OutputTokens > 1 {
		last := t.last
		if unseen := r.OutputTokens - t.events; unseen > 0 && unseen <= t.textless {
			last = max(last, t.lastToken)
		}
		r.TPOT = (last - t.first) / time.Duration(r.OutputTokens-1)
	}
	return r
}
