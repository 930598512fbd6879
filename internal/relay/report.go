package relay

import (
	"cmp"

	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// longestAssumedAnswer is the most tokens that a whole reply is given time for, if its client left before their number was known.
const longestAssumedAnswer = 1024

// report describes a request that has ended.
func (r *request) report() record.Request {
	j, a := &r.job, &r.answer
	rec := record.Request{
		Record: a.record(r.outcome), ID: j.id, Tenant: j.tenant, Key: r.keyID, Policy: j.settings.Routing.Policy, Labels: a.labels(),
		Arrival: r.arrival, Queued: r.failover.queued, Span: r.trace.sampledSpan(), Attempts: r.failover.attempts(), Charged: r.charged(),
	}
	rec.Model = rec.Labels.Model
	if a.source != nil {
		rec.Placement = a.source.Placement
	} else if r.relay.Dispatcher.Catalog().Has(j.model) {
		rec.Model = j.model
	}
	if r.refusal != nil {
		rec.Reason = r.refusal.Code
	}
	if r.refusal != nil && r.outcome == timing.Rejected { // Other messages may quote the client or a replica.
		rec.Error = r.refusal.Message
	}
	j.grade(&rec)
	return rec
}

// grade compares a record with the job's objectives.
func (j *job) grade(rec *record.Request) {
	waited := rec.Record
	if !j.body.Stream && rec.Outcome != timing.OK {
		waited.OutputTokens = min(cmp.Or(j.body.MaxTokens, longestAssumedAnswer), longestAssumedAnswer)
	} else if !j.body.Stream && !rec.Exact {
		waited.OutputTokens = j.body.MaxTokens
	}
	rec.SLO, rec.Overran = j.slo, waited.Overran(j.slo.TTFT, j.slo.TPOT)
	rec.Met = rec.Outcome == timing.OK && rec.Overran == ""
}
