package relay

import (
	"bytes"
	"crypto/rand"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// attempt is one try at a job, on one lease. It streams into the answer, and leaves a whole reply for its caller to send.
type attempt struct {
	job        *job
	answer     *answer
	lease      *dispatch.Lease
	whole      *buffers.Buffer // takes a reply that is not streamed
	salted     bool
	edits      []inspect.Edit // for the call that generates the answer
	traceLines []byte
	onOutput   func(at time.Duration) // is called at the first output

	salt    []byte
	resumed bool // It goes on from output that the client has.
	head    http1.Head
	sent    time.Duration
	timer   timing.Timer
	usage   timing.Usage // as the replica counts it
	stream  stream
	reply   wholeReply
}

// run sends the job, or what is left of it, releases the lease if the replica was asked, and fills in r.
func (a *attempt) run(r *result) {
	outcome, err := a.relay()
	a.describe(r, outcome, err)
}

func (a *attempt) describe(r *result, outcome timing.Outcome, err error) {
	*r = result{
		lease: a.lease, head: a.head, streamed: a.stream.phase != notStreaming || a.reply.passing, sent: a.sent, salted: a.salted,
		resumed: a.resumed, added: a.stream.added,
	}
	if err != nil {
		r.failure, outcome = failureOf(err), timing.Failed
	} else if !r.streamed {
		r.whole = a.whole.Bytes
	}
	if errors.Is(err, errLeft) {
		outcome = timing.Cancelled
	}
	r.record = a.release(outcome)
}

// relay returns an error unless the attempt has settled the request.
func (a *attempt) relay() (timing.Outcome, error) {
	if t := &a.answer.transcript; t.Output || t.Finishes > 0 {
		return a.resume()
	}
	return a.send(nil)
}

// withOwnEdits adds the edits that every call of this attempt has.
func (a *attempt) withOwnEdits(edits []inspect.Edit) []inspect.Edit {
	if a.salted && a.salt == nil {
		a.salt = jsonscan.Quote(rand.Text())
	}
	if a.salted {
		return append(slices.Clip(edits), inspect.Set(inspect.CacheSalt, a.salt))
	}
	return edits
}

// send makes the call that generates the answer. With a seam, it is for what the client lacks.
func (a *attempt) send(seam *dialect.Seam) (timing.Outcome, error) {
	c := call{method: a.job.route.method, path: a.job.target, traceLines: a.traceLines, edits: a.answer.identityEdits()}
	c.edits = append(c.edits, a.edits...)
	if seam != nil {
		a.countResume(seam)
		c.edits = append(c.edits, seam.Edits...)
	}
	c.edits = a.withOwnEdits(c.edits)
	a.stream = stream{attempt: a, seam: seam}
	a.whole.Release()
	if a.sent == 0 {
		a.sent = a.answer.relay.Clock.Now()
		a.timer = timing.Start(a.sent)
	}
	err := a.job.send(a.lease, c, a)
	switch {
	case a.stream.phase != notStreaming:
		return a.stream.close(err)
	case a.reply.passing:
		return a.reply.close(a, err)
	case err != nil:
		return "", err
	}
	return a.acceptWhole()
}

// release gives the lease's place to others, and returns the attempt's record. It may be called again.
// Routing learns only from an attempt that ran the model; the lease of any other counts as cancelled.
func (a *attempt) release(outcome timing.Outcome) timing.Record {
	record := a.timer.Finish(a.answer.relay.Clock.Now(), outcome, a.usage)
	forRouting := record
	if a.sent == 0 || a.job.route.light {
		forRouting.Outcome = timing.Cancelled
	}
	a.lease.Release(forRouting)
	return record
}

func (a *attempt) judge() judge { return judge{a.job, a.lease} }

// Head implements http1.Receiver.
func (a *attempt) Head(h *fasthttp.ResponseHeader) error {
	if h.StatusCode() == http.StatusOK && bytes.HasPrefix(h.ContentType(), []byte("text/event-stream")) {
		a.stream.phase = flowing
	}
	a.reply.announced = h.ContentLength()
	a.head = relayedHead(h, &a.lease.Placement, a.stream.phase == flowing)
	if a.stream.phase == flowing {
		a.answer.noteHead(a.head)
	}
	return nil
}

// Body implements http1.Receiver.
func (a *attempt) Body(data []byte) error {
	if a.stream.phase != notStreaming {
		return a.stream.feed(data)
	}
	a.answer.lock()
	defer a.answer.unlock()
	return a.reply.feed(a, data)
}

// acceptWhole takes a reply that came in one piece, unless another replica may do better or the client is in mid-answer.
func (a *attempt) acceptWhole() (timing.Outcome, error) {
	status, c := a.head.Status, a.job.route.dialect.ReadWhole(a.whole.Bytes)
	if status == http.StatusOK && a.judge().aborted(&c) {
		return "", &failure{reason: replicaError, err: errAborted}
	}
	if why := a.judge().reply(status, &c); why != "" || a.stream.seam != nil || status == http.StatusOK && a.answer.sink.begun() {
		return "", answeredWith(why, status, a.whole.Bytes)
	}
	if !a.job.route.light {
		a.usage, a.answer.usage = c.Usage, c.Usage
	}
	outcome := outcomeOfStatus(status)
	if outcome == timing.OK {
		a.answer.sink.identify(c.ID, a.lease.Replica.ID)
	}
	return outcome, nil
}

// asLeft turns the error of a write to the sink into errLeft.
func asLeft(err error) error {
	if err != nil {
		return errLeft
	}
	return nil
}
