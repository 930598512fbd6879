package timing

import "time"

// Outcome is how a request ended.
type Outcome string

// The outcomes.
const (
	OK          Outcome = "ok"
	ClientError Outcome = "client_error" // the request was at fault
	Cancelled   Outcome = "cancelled"    // the client left
	Rejected    Outcome = "rejected"     // no replica was asked: overload, or none could serve it
	Failed      Outcome = "failed"
)

// Usage is a request's token counts.
type Usage struct {
	PromptTokens int
	OutputTokens int
	CachedTokens int
	Exact        bool // the counts are the server's own, not estimates
	CachedKnown  bool // the server reported CachedTokens
}

// Record is what was measured of one request. A duration that could not be measured is zero.
type Record struct {
	Outcome Outcome
	Usage

	Duration   time.Duration // from arrival to the end
	TTFT       time.Duration // from arrival to the first output; needs one event
	Answer     time.Duration // from arrival to the first output that is not reasoning
	MeanITL    time.Duration // the mean gap between output events; needs two
	TPOT       time.Duration // (last token − first output) / (output tokens − 1); needs two events
	LongestITL time.Duration
	Events     int // events with generated output; zero for a reply that was not streamed
}

// Meets reports whether the request succeeded within both objectives. A zero objective is none.
func (r Record) Meets(ttft, tpot time.Duration) bool {
	return r.Outcome == OK && r.Overran(ttft, tpot) == ""
}

// Objective names a limit on a client's wait.
type Objective string

// The objectives.
const (
	FirstToken Objective = "ttft"
	PerToken   Objective = "tpot"
	WholeReply Objective = "whole_reply" // TTFT + (output tokens − 1) × TPOT, for a reply that is not streamed
)

// Overran returns the objective that the client waited longer than, however the request ended, or else "".
// A zero objective is none.
func (r Record) Overran(ttft, tpot time.Duration) Objective {
	// lateFor reports whether the request lasted longer than so many tokens may take.
	lateFor := func(tokens int) bool {
		return ttft > 0 && (tpot > 0 || tokens <= 1) && r.Duration > ttft+time.Duration(max(tokens-1, 0))*tpot
	}
	switch {
	case ttft > 0 && r.TTFT > ttft:
		return FirstToken
	case tpot > 0 && r.TPOT > tpot, r.Events > 0 && r.Outcome != OK && lateFor(r.OutputTokens+1):
		return PerToken
	case r.Events > 0 || !lateFor(r.OutputTokens):
		return ""
	case r.OutputTokens == 0 && r.Outcome != OK:
		return FirstToken
	}
	return WholeReply
}
