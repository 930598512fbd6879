package proxy

import (
	"bytes"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	notWaiting = -1
	maxReply   = 512 << 20 // of one that is not streamed, which is held until it is whole so that it can be retried
)

var errReplyTooLarge = errors.New("the reply is larger than 512 MiB")

// attempt is one try at a request, on one replica.
type attempt struct {
	request *request
	call    http1.Call

	// The dispatcher sets these.
	ticket    *routing.Ticket
	shared    uint64 // its number in the cluster
	decided   chan struct{}
	placement routing.Placement
	replica   *replica
	model     string        // as the replica lists it
	placed    time.Duration // or queued, until it is placed
	rank      int           // of the engine; -1 unless the replica has several
	slot      int
	reported  int // events that routing knows of
	released  bool

	// The watchdog reads these.
	waitingSince atomic.Int64
	events       atomic.Int64
	lingering    atomic.Bool // only the end of the replica's reply is awaited

	salted bool
	trial  trial
	sent   time.Duration
	timer  timing.Timer
	usage  timing.Usage // as the replica counts it
	head   http1.Head
	whole  buffers.Buffer
	stream
}

// try makes one attempt and reports whether another is to follow.
func (r *request) try() (again bool) {
	a := &r.first
	if a.request != nil {
		a = new(attempt)
	}
	a.request, a.whole = r, r.gateway.memory.New()
	defer a.whole.Release()
	defer a.trial.end()
	a.waitingSince.Store(notWaiting)
	if refused := r.screen(a); refused != nil {
		r.refuse(refused)
		return false
	}
	failed, err := r.placeAndRelay(a)
	switch {
	case errors.Is(err, errAllTried) && r.forgive():
		return true
	case err != nil:
		r.giveUp(err)
	case failed != nil:
		return r.recoverFrom(a, failed)
	case !r.client.Begun() && r.reply(a.head, a.whole.Bytes) != nil: // only now, so that a slow reader holds no replica
		r.outcome = timing.Cancelled
	}
	return false
}

// placeAndRelay holds a's reservation. It returns an error if a got no replica, and a failure if that one did not settle the request.
func (r *request) placeAndRelay(a *attempt) (*failure, error) {
	g := r.gateway
	queued, err := g.dispatcher.submit(a, r.demand(a.salted))
	if err != nil {
		return nil, err
	}
	defer g.dispatcher.dismiss(a)
	defer a.release()
	if queued != nil {
		start := g.now()
		err := r.await(queued, 0)
		r.traceQueue(start)
		if r.queued += g.now() - start; err != nil {
			return nil, err
		}
		if a.replica == nil {
			return nil, a.ticket.Err()
		}
	}
	if r.exhausted(a.replica) {
		return nil, errAllTried
	}
	r.begin(a)
	r.traceAttempt(a)
	failed := a.relay()
	r.endAttemptTrace(failed)
	return failed, nil
}

// release gives a's place on its replica, or in the queue, to others. It may be called again.
func (a *attempt) release() {
	if a.released {
		return
	}
	r := a.request
	record := a.timer.Finish(r.gateway.now(), r.outcome, a.usage)
	if r.route.is(light) {
		record.Outcome = timing.Cancelled // so that it says nothing of the engine's speed or health
	} else if r.outcome == timing.Failed && errors.Is(r.abortCause(), errLeft) {
		record.Outcome = timing.Cancelled
	}
	r.gateway.dispatcher.release(a, record)
}

// relay sends the request and passes the reply on. It returns nil if the client needs nothing more.
func (a *attempt) relay() *failure {
	r := a.request
	r.attach(&a.call)
	edits, err := a.prepare()
	if err == nil && !a.done {
		var pieces [8][]byte
		wire := r.wire(a.replica, r.route.method, r.target, r.body.Splice(pieces[:1], edits))
		a.sent = r.gateway.now()
		a.timer = timing.Start(a.sent)
		a.waitingSince.Store(int64(a.sent))
		err = a.replica.conns.Do(&a.call, wire, a)
		a.waitingSince.Store(notWaiting)
	}
	switch {
	case a.done:
		return nil
	case a.final:
		a.end()
		return nil
	case err != nil:
		return a.failureOf(err)
	case a.streaming:
		return a.failureOf(errEndedEarly)
	}
	return a.accept()
}

// prepare returns the edits of this attempt.
func (a *attempt) prepare() ([]inspect.Edit, error) {
	r := a.request
	edits := slices.Clip(r.edits)
	if err := a.awaitTrial(); err != nil {
		return nil, err
	}
	if a.salted {
		edits = append(edits, freshSalt())
	}
	if !r.transcript.Open() {
		return edits, nil
	}
	if err := a.prepareSeam(); err != nil {
		return nil, err
	}
	return append(edits, a.seam.Edits...), nil
}

// Head implements http1.Receiver.
func (a *attempt) Head(h *fasthttp.ResponseHeader) error {
	a.streaming = h.StatusCode() == http.StatusOK && bytes.HasPrefix(h.ContentType(), []byte("text/event-stream"))
	a.head = a.relayedHead(h)
	return nil
}

// Body implements http1.Receiver.
func (a *attempt) Body(data []byte) error {
	if a.streaming {
		return a.relayEvents(data)
	}
	if len(a.whole.Bytes)+len(data) > maxReply {
		return errReplyTooLarge
	}
	a.whole.Append(data)
	return nil
}

// accept takes a reply that came in one piece for the client, unless another replica may do better.
func (a *attempt) accept() *failure {
	r, body := a.request, a.whole.Bytes
	status := a.head.Status
	c := sse.Parse(body)
	why := a.judgeError(status, c.Message)
	if status == http.StatusOK && a.mayBeCut(&c) && a.wasCut(c.Usage) {
		why = contextLimit
	} else if status == http.StatusOK && (string(c.Finish) == "abort" || c.Failed && !r.route.is(light)) {
		why = replicaError
	}
	if why != "" || r.client.Begun() {
		return a.refusedWith(why, status, body)
	}
	if !r.route.is(light) {
		a.usage, r.usage = c.Usage, c.Usage
	}
	if r.outcome = outcomeOf(status); r.outcome == timing.OK {
		a.claim(c.ID)
		a.succeeded(true)
	}
	return nil
}

func outcomeOf(status int) timing.Outcome {
	switch {
	case status < http.StatusMultipleChoices:
		return timing.OK
	case status == http.StatusTooManyRequests:
		return timing.Rejected
	case status >= http.StatusBadRequest && status < http.StatusInternalServerError:
		return timing.ClientError
	}
	return timing.Failed
}

// mayBeCut reports whether c ends an answer that a replica with a larger context limit might have gone on with.
func (a *attempt) mayBeCut(c *sse.Chunk) bool {
	return a.placement.Roomier && a.request.owner == "" && string(c.Finish) == "length" && a.request.body.Sequences == 1
}

// wasCut reports whether it was the replica's limit that ended such an answer. Newer vLLM gives no other sign.
func (a *attempt) wasCut(u timing.Usage) bool {
	asked := a.request.body.MaxTokens
	return u.PromptTokens+u.OutputTokens >= a.placement.MaxLen && (asked == 0 || u.OutputTokens < asked)
}
