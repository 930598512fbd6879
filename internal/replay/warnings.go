package replay

import (
	"fmt"
	"time"
)

// A client is too slow to trust when its 95th percentile of lag, or its worst, passes these.
const (
	usualLagLimit = 50 * time.Millisecond
	worstLagLimit = 250 * time.Millisecond
)

// Warning is a reason to read a result with care.
type Warning struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (w Warning) String() string { return fmt.Sprintf("Warning (%s): %s", w.Code, w.Message) }

func warn(warnings []Warning, when bool, code, format string, args ...any) []Warning {
	if !when {
		return warnings
	}
	return append(warnings, Warning{code, fmt.Sprintf(format, args...)})
}

// flags lists all that makes a run's figures less than they seem.
func (r *run) flags(interrupted bool) []Warning {
	t, usualLag := r.tally, r.tally.lag.percentiles(95)[0]
	w := append([]Warning{}, r.warnings...)
	w = warn(w, interrupted, "interrupted", "the run was stopped early, and %d requests in flight are left out", t.cancelled)
	w = warn(w, t.failed > t.inStream, "request_failed", "%d requests failed, and are left out of the latencies; the first: %s", t.failed-t.inStream, t.firstError)
	w = warn(w, t.inStream > 0, "stream_error", "%d requests failed after status 200, and are left out of the latencies; the first: %s", t.inStream, t.firstInStream)
	w = warn(w, usualLag > ms(usualLagLimit) || t.lag.most > ms(worstLagLimit), "client_lag",
		"this client ran late by up to %.0f ms (p95 %.0f ms), and the latencies include that: give it more CPU or less load", t.lag.most, usualLag)
	w = warn(w, t.queued > 0, "client_queue", "%d requests waited for the concurrency limit, up to %.0f ms; their latencies include the wait", t.queued, t.wait.most)
	w = warn(w, t.short > 0, "short_output", "%d of %d answers were shorter than asked, with %d tokens of %d: the model stopped (see --ignore-eos) or its context was full",
		t.short, t.completed, t.shortGot, t.shortAsked)
	w = warn(w, t.unsent > 0, "turns_unsent", "%d turns were not sent, and count nowhere, because an earlier turn failed", t.unsent)
	w = warn(w, t.several > 0, "several_choices", "%d answers had several choices, whose tokens TPOT and ITL count as one sequence", t.several)
	w = warn(w, t.unanswered > 0, "only_reasoning", "%d of %d replies ended while still reasoning, and are left out of the time to the answer", t.unanswered, t.completed)
	w = warn(w, t.repeated > 0, "prompts_repeated", "%d of %d prompts repeat an earlier one", t.repeated, t.rows)
	w = warn(w, r.planned > 0 && r.options.Rows > r.planned, "few_rows", "%d prompts were asked for, but the data has %d", r.options.Rows, r.planned)
	w = warn(w, t.offLength > 0, "length_mismatch", "%d generated prompts missed their length by over 2%%", t.offLength)
	w = warn(w, t.noUsage > 0, "no_usage", "%d replies had no usage: their input is not counted, and their chunks stand in for tokens", t.noUsage)
	return warn(w, r.options.WarmCache, "warm_cache", "no cache_salt was sent, so earlier traffic may have warmed the cache")
}
