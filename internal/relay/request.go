package relay

import (
	"time"

	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/internal/tenant"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// request is one client's request, from its header to its record. It belongs to its connection's goroutine.
// It is the sink of its own answer.
type request struct {
	relay   *Relay
	arrival time.Duration
	client  client
	job     job
	raw     buffers.Buffer // holds the job's body
	slot    tenant.Slot
	trace   requestTrace

	answer   answer
	failover failover

	outcome timing.Outcome
	refusal string // the code of the gateway's own error, if it gave one
}

func newRequest(rl *Relay, x *http1.Exchange) *request {
	settings := rl.Settings()
	x.SetPatience(settings.Timeouts.Stall)
	r := &request{relay: rl, arrival: rl.Clock.Now(), client: newClient(x, settings.CORS.Origins), raw: rl.Memory.New(), outcome: timing.Failed}
	r.job = job{id: r.client.id, settings: settings}
	return r
}

// forward has a replica serve the request, and records it whatever happens.
func (r *request) forward() {
	r.trace = startTrace(r.relay, r.client.exchange.Header, r.job.route.operation, r.arrival)
	r.answer = newAnswer(r.relay, r.job.route, r, r.arrival)
	defer r.end()
	in := intake{request: r}
	if refused := in.run(); refused != nil {
		r.refuse(refused)
		return
	}
	r.failover = failover{relay: r.relay, job: &r.job, answer: &r.answer, trace: &r.trace}
	r.failover.run(r.client.context())
}

func (r *request) begun() bool { return r.client.exchange.Begun() }

func (r *request) send(head http1.Head, part []byte) error { return r.client.stream(head, part, false) }

func (r *request) finish(head http1.Head, part []byte, outcome timing.Outcome) error {
	r.settle(outcome)
	return r.client.stream(head, part, true)
}

func (r *request) reply(head http1.Head, body []byte, outcome timing.Outcome) error {
	r.settle(outcome)
	return r.client.reply(head, body)
}

func (r *request) refuse(e *dialect.Refusal) {
	outcome := outcomeOfRefusal(e)
	if r.begun() {
		outcome = timing.Failed
	}
	r.refusal = e.Code
	r.settle(outcome)
	r.client.refuse(e)
}

func (r *request) cancel() { r.settle(timing.Cancelled) }

func (r *request) identify(id []byte, replica string) {
	if r.job.route.format == inspect.Responses {
		r.relay.Owners.claim(id, replica, &r.job)
	}
}

// settle frees the tenant's slot. That comes before the last write, since the client may send its next request at once.
func (r *request) settle(outcome timing.Outcome) {
	r.outcome = outcome
	r.slot.Release(r.usedTokens())
}

// usedTokens is what the request costs its tenant.
func (r *request) usedTokens() float64 {
	a := &r.answer
	switch {
	case a.usage.Exact:
		return float64(a.usage.PromptTokens + a.usage.OutputTokens)
	case a.source == nil, r.job.route.light, r.outcome == timing.ClientError, r.outcome == timing.Rejected,
		r.outcome == timing.Failed && a.timer.Events() == 0:
		return 0
	case r.outcome == timing.OK && !r.job.body.Stream:
		// No usage will come, because the route reports none or the response runs on in the background.
		return max(r.slot.Reserved(), float64(a.promptTokens()))
	}
	return float64(a.promptTokens() + a.timer.Events())
}

// end releases all that the request holds, and emits its one record.
func (r *request) end() {
	r.settle(r.outcome)
	r.raw.Release()
	r.answer.transcript.Release()

	j, a, routing := &r.job, &r.answer, &r.job.settings.Routing
	rec := record.Request{
		Record: a.record(r.outcome), ID: j.id, Tenant: j.tenant, Policy: routing.Policy, Reason: r.refusal, Labels: a.labels(),
		Arrival: r.arrival, Queued: r.failover.queued, Span: r.trace.sampledSpan(), Attempts: r.failover.attempts(),
	}
	rec.Met = rec.Meets(routing.SLO.TTFT, routing.SLO.TPOT)
	if a.source != nil {
		rec.Placement = a.source.Placement
	}
	r.relay.Recorder.Add(&rec, record.Details{Asked: record.Need{Model: j.model, Precision: j.pin}, Light: j.route.light, Batch: j.batch, Blocks: j.body.Blocks, Gaps: &a.gaps})
	r.trace.end(j.route, &rec)
}
