package admin

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

func (a *Admin) showRequest(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	found := a.Recorder.Recent.Latest(1, func(r *record.Request) bool { return r.ID == id })
	if len(found) == 0 {
		writeRefusal(w, notFound(fmt.Sprintf("None of the last %d requests that ended has this id.", record.Kept)))
		return
	}
	writeJSON(w, a.requestView(&found[0]))
}

// listRequests answers with the requests that ended last, the latest first.
func (a *Admin) listRequests(w http.ResponseWriter, r *http.Request) {
	limit, err := strconv.Atoi(cmp.Or(r.FormValue("limit"), "50"))
	wanted := map[string]func(*record.Request) bool{
		"":        func(*record.Request) bool { return true },
		"missed":  func(r *record.Request) bool { return !r.Met && r.Outcome != timing.Cancelled },
		"retried": func(r *record.Request) bool { return len(r.Attempts) > 1 },
		"spilled": func(r *record.Request) bool { return r.Placement.Spilled },
	}[r.FormValue("only")]
	if err != nil || limit < 1 || limit > record.Kept || wanted == nil {
		writeRefusal(w, &dialect.Refusal{Status: http.StatusBadRequest, Code: "malformed_request",
			Message: fmt.Sprintf("limit must be from 1 to %d, and only must be missed, retried or spilled.", record.Kept)})
		return
	}
	views := []status.Request{}
	for _, found := range a.Recorder.Recent.Latest(limit, wanted) {
		views = append(views, a.requestView(&found))
	}
	writeJSON(w, views)
}

func (a *Admin) requestView(r *record.Request) status.Request {
	p := &r.Placement
	v := status.Request{
		ID: r.ID, Time: a.Clock.Time(r.Arrival), Outcome: r.Outcome, Reason: r.Reason, Met: r.Met, Tenant: r.Tenant,
		Model: r.Labels.Model, Pool: p.Pool, Precision: p.Precision, Replica: p.Replica, Policy: r.Policy, Spilled: p.Spilled,
		Duration: status.Millis(r.Duration), Queued: status.Millis(r.Queued),
		TTFT: millisIf(r.TTFT, r.Events > 0), PredictedTTFT: millisIf(p.PredictedTTFT, len(r.Attempts) > 0), Answer: millisIf(r.Answer, r.Answer > 0),
		MeanITL: millisIf(r.MeanITL, r.Events > 1), LongestITL: millisIf(r.LongestITL, r.Events > 1), TPOT: millisIf(r.TPOT, r.Events > 1),
		PromptTokens: r.PromptTokens, PredictedPrompt: p.PromptTokens, OutputTokens: r.OutputTokens, Exact: r.Exact,
		CachedTokens: status.Known(r.CachedTokens, r.CachedKnown), PredictedCached: p.CachedTokens,
		Attempts: len(r.Attempts), History: []status.Attempt{}, Candidates: append([]routing.Candidate{}, p.Candidates...),
	}
	if r.Span.IsValid() {
		v.TraceID = r.Span.TraceID().String()
	}
	for _, attempt := range r.Attempts {
		v.History = append(v.History, status.Attempt{
			Replica: attempt.Replica, Pool: attempt.Pool, Failure: attempt.Failure, Resumed: attempt.Resumed,
			Salted: attempt.Salted, Containment: attempt.Containment, Held: status.Millis(attempt.Held),
		})
		if attempt.Resumed {
			v.Resumes++
		}
	}
	v.Explain()
	return v
}

func millisIf(d time.Duration, known bool) *float64 { return status.Known(status.Millis(d), known) }
