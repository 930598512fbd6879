package relay

import (
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/internal/tenant"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// request is one client's request, from its header to its record. It belongs to its connection's goroutine.
// It is the sink of its own answer.
type request struct {
	relay    *Relay
	arrival  time.Duration
	client   client
	job      job
	raw      buffers.Buffer // holds the job's body
	keyID    string
	assigned dispatch.Assignment // when it arrived, so that a reload meanwhile is no fallback
	slot     tenant.Slot
	trace    requestTrace

	answer   answer
	failover failover

	streaming atomic.Bool // A head has been sent, perhaps by the keep-alive.
	outcome   timing.Outcome
	refusal   *dialect.Refusal // the gateway's own error, if it gave one
}

func newRequest(rl *Relay, x *http1.Exchange) *request {
	settings := rl.Settings()
	x.SetPatience(settings.Timeouts.Stall)
	r := &request{relay: rl, arrival: rl.Clock.Now(), client: newClient(x, settings.CORS.Origins), raw: rl.Memory.New(), outcome: timing.Failed}
	r.job = job{id: r.client.id, settings: settings, holds: settings.Failover.Hold}
	return r
}

// forward has a replica serve the request, and records it whatever happens.
//
// The calls under which a stream waits keep their frames small, so that its goroutine's stack stays at 8 KiB.
// That is why large values are built in functions that return first, such as prepare.
func (r *request) forward() {
	defer r.end()
	if refused := r.prepare(); refused != nil {
		r.refuse(refused)
		return
	}
	r.failover.run(r.client.context())
}

// prepare reads and checks the request, and makes it ready for its attempts.
func (r *request) prepare() *dialect.Refusal {
	r.trace = startTrace(r.relay, r.client.exchange.Header, r.job.route.operation, r.arrival)
	r.answer = newAnswer(r.relay, &r.job, r, r.arrival)
	in := intake{request: r}
	if refused := in.run(); refused != nil {
		return refused
	}
	r.answer.start(&r.job)
	if !r.job.route.light {
		r.assigned = r.relay.Dispatcher.Catalog().Assign(new(r.job.need()))
	}
	r.failover = failover{relay: r.relay, job: &r.job, answer: &r.answer, trace: &r.trace}
	return nil
}

func (r *request) begun() bool { return r.streaming.Load() }

func (r *request) send(head http1.Head, part []byte) error {
	if !r.streaming.Load() {
		r.streaming.Store(true)
	}
	return r.client.stream(head, part, false)
}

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
	if r.answer.begun {
		outcome = timing.Failed
	}
	r.refusal = e
	r.settle(outcome)
	if r.client.events {
		_ = r.client.stream(http1.Head{}, r.answer.transcript.ErrorEvents(e.Status, r.client.dialect.ErrorBody(e)), true)
		return
	}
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
	used := r.charged()
	r.slot.Release(used.PromptTokens + used.OutputTokens)
}

// end releases all that the request holds, and emits its one record.
func (r *request) end() {
	r.answer.release()
	r.settle(r.outcome)

	j, rec := &r.job, r.report()
	details := record.Details{Light: j.route.light, Batch: j.batch, Blocks: j.body.Blocks, Gaps: &r.answer.gaps, Conversation: j.conversation()}
	if r.failover.job != nil && !j.route.light {
		details.Sides = r.sides(&rec)
	}
	details.Unserved = r.unserved(&rec, details.Sides)
	r.relay.Recorder.Add(&rec, details)
	r.trace.end(j.route, &rec)
	if len(r.assigned.Mirrors) > 0 && r.outcome == timing.OK {
		r.relay.mirror(j, r.raw, r.assigned.Mirrors)
	} else {
		r.raw.Release()
	}
}
