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
	return r.Outcome == OK && (ttft == 0 || r.TTFT <= ttft) && (tpot == 0 || r.TPOT <= tpot)
}
