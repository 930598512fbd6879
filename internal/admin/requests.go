package admin

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
)

func (a *Admin) showRequest(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	found := a.Recorder.Recent.Latest(math.MaxInt, 1, func(r *record.Request) bool { return r.ID == id })
	if len(found) == 0 {
		writeRefusal(w, notFound(fmt.Sprintf("None of the last %d requests that ended has this id.", record.Kept)))
		return
	}
	writeJSON(w, a.requestView(&found[0]))
}

// listRequests answers with the requests that ended last, the latest first. If there are more, a Link header leads to them.
func (a *Admin) listRequests(w http.ResponseWriter, r *http.Request) {
	q, err := parseQuery(r.URL.RawQuery)
	if err != nil {
		writeRefusal(w, &dialect.Refusal{Status: http.StatusBadRequest, Code: "malformed_request", Message: err.Error() + "."})
		return
	}
	found, views := a.Recorder.Recent.Latest(q.before, q.limit+1, q.wants), []status.Request{}
	if len(found) > q.limit {
		found = found[:q.limit]
		next := r.URL.Query()
		next.Set("before", strconv.Itoa(found[q.limit-1].Number))
		w.Header().Set("Link", "<?"+next.Encode()+`>; rel="next"`)
	}
	for i := range found {
		views = append(views, a.requestView(&found[i]))
	}
	writeJSON(w, views)
}

func (a *Admin) requestView(r *record.Request) status.Request {
	p := &r.Placement
	v := status.Request{
		ID: r.ID, Time: a.Clock.Time(r.Arrival), Outcome: r.Outcome, Reason: r.Reason, Met: r.Met, Tenant: r.Tenant,
		Number: r.Number, Missed: r.Missed(), Overran: r.Overran, SLO: objectivesView(r.SLO), Error: r.Error, Key: r.Key, MeantFor: r.MeantFor,
		Model: r.Model, Pool: p.Pool, Precision: p.Precision, Replica: p.Replica, Policy: r.Policy, Spilled: p.Spilled,
		Duration: status.Millis(r.Duration), Queued: status.Millis(r.Queued), Held: status.Millis(p.Held), CacheMiss: r.CacheMiss(),
		TTFT: millisIf(r.TTFT, r.Events > 0), PredictedTTFT: millisIf(p.PredictedTTFT, len(r.Attempts) > 0), Answer: millisIf(r.Answer, r.Answer > 0),
		MeanITL: millisIf(r.MeanITL, r.Events > 1), LongestITL: millisIf(r.LongestITL, r.Events > 1), TPOT: millisIf(r.TPOT, r.Events > 1),
		PromptTokens: r.PromptTokens, PredictedPrompt: p.PromptTokens, OutputTokens: r.OutputTokens, Exact: r.Exact,
		CachedTokens: status.Known(r.CachedTokens, r.CachedKnown), PredictedCached: p.CachedTokens,
		Split:    splitView(p.Split),
		Attempts: len(r.Attempts), History: []status.Attempt{}, Candidates: append([]routing.Candidate{}, p.Candidates...),
	}
	if r.Span.IsValid() {
		v.TraceID = r.Span.TraceID().String()
	}
	for _, attempt := range r.Attempts {
		v.History = append(v.History, status.Attempt{
			Replica: attempt.Replica, URL: attempt.URL, Pool: attempt.Pool, Failure: attempt.Failure, Error: attempt.Error, Fault: attempt.Fault, Resumed: attempt.Resumed,
			Salted: attempt.Salted, Leg: attempt.Leg, Containment: attempt.Containment, Held: status.Millis(attempt.Held),
		})
		if attempt.Resumed {
			v.Resumes++
		}
	}
	if n := len(r.Attempts); n > 0 {
		v.URL, v.Error = r.Attempts[n-1].URL, cmp.Or(v.Error, r.Attempts[n-1].Error)
	}
	if c := p.ByCost; c.Replica != "" {
		v.ByCost = &status.Alternative{Replica: c.Replica, PredictedCached: c.CachedTokens, PredictedTTFT: status.Millis(c.PredictedTTFT)}
	}
	v.Explain()
	return v
}

func objectivesView(slo config.SLO) status.Objectives {
	return status.Objectives{TTFT: millisIf(slo.TTFT, slo.TTFT > 0), TPOT: millisIf(slo.TPOT, slo.TPOT > 0)}
}

func millisIf(d time.Duration, known bool) *float64 { return status.Known(status.Millis(d), known) }
