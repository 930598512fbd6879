package proxy

import (
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/internal/resume"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// request is one client request, from its header to its Record. It belongs to its connection's goroutine,
// but for abort. Its phases are: intake, then place and relay until an attempt settles it, then end.
type request struct {
	gateway  *Gateway
	settings *settings
	client   *http1.Exchange
	route    *route
	target   string // the path that is forwarded
	id       string
	arrival  time.Duration
	tenant   *tenant
	counted  bool    // in its tenant's load
	reserved float64 // of its tenant's tokens
	pin      routing.Precision

	foreignOrigin      bool
	encoding, formType string
	session            uint64
	responseID, owner  string // a response that it names, and the replica that has it

	headerLines, keyLines []byte // for replicas
	replyLines            []byte // for the client, whoever answers
	raw                   buffers.Buffer
	body                  inspect.Request
	prompt                quarantine.Prompt
	model                 string         // behind any alias
	edits                 []inspect.Edit // for every attempt
	hideUsage             bool

	first      attempt // in place, beside what else an event touches
	timer      timing.Timer
	gaps       metrics.Gaps
	transcript resume.Transcript
	usage      timing.Usage
	outcome    timing.Outcome
	reason     string // of a refusal
	queued     time.Duration
	last       *attempt // the latest that was placed
	trace      requestTrace
	failover

	mu      sync.Mutex
	cause   error
	call    *http1.Call
	aborted chan struct{} // made by whoever first waits
}

func (g *Gateway) newRequest(x *http1.Exchange) *request {
	r := &request{
		gateway: g, settings: g.settings.Load(), client: x, id: requestID(x.Header.Peek("X-Request-Id")), arrival: g.now(),
		raw: g.memory.New(), transcript: resume.NewTranscript(&g.memory), outcome: timing.Failed,
	}
	r.timer = timing.Start(r.arrival)
	x.SetPatience(r.settings.Timeouts.Stall)
	return r
}

func (r *request) forward() {
	for _, step := range intake {
		if refused := step(r); refused != nil {
			r.refuse(refused)
			return
		}
	}
	r.client.OnLeave(func() { r.abort(errLeft) })
	for again := true; again; {
		again = r.try()
	}
}

// demand describes the request to routing, as it stands after the attempts so far.
func (r *request) demand(salted bool) routing.Request {
	b := &r.body
	q := routing.Request{
		Model: r.model, Blocks: b.Blocks, Bytes: b.Bytes + r.transcript.Size(), Tokens: b.Tokens, Messages: b.Messages, Media: b.Media,
		MaxTokens: b.MaxTokens, Sequences: b.Sequences, Stream: b.Stream, BodyBytes: len(r.raw.Bytes), Pin: r.pin, Arrival: r.arrival,
		Retry: r.last != nil, LongerThan: r.longerThan,
	}
	if salted {
		q.Blocks = nil
	}
	if r.tenant != nil {
		q.Tenant, q.Batch = r.tenant.Name, r.tenant.Priority == config.Batch
	}
	if r.transcript.Output {
		// The two precisions do not write the same text.
		q.Prefer, q.MaxTokens = r.last.placement.Precision, max(b.MaxTokens-r.timer.Events(), min(b.MaxTokens, 1))
	}
	return q
}

// refuse ends the request with an error of the gateway's own: a reply, or the last event of a stream that has begun.
func (r *request) refuse(e *refusal) {
	if r.outcome, r.reason = e.outcome(), e.reason; r.client.Begun() {
		r.outcome = timing.Failed
		r.leaveTenant()
		_ = r.client.Stream(http1.Head{}, e.event(r.route), true)
		return
	}
	head := r.ownHead(e.status)
	head.Lines = append(head.Lines, e.header...)
	_ = r.reply(head, e.body(r.route))
}

// reply sends a whole reply. The tenant's place is free by then, since its client may send the next request at once.
func (r *request) reply(head http1.Head, body []byte) error {
	r.leaveTenant()
	return r.client.Reply(head, body)
}

// end runs once for every request, whatever became of it.
func (r *request) end() {
	r.raw.Release()
	r.transcript.Release()
	r.leaveTenant()
	r.settleRetry(false)
	if r.route != nil && r.route.operation != "" {
		r.record()
	}
}

// abort ends whatever the request is waiting for. Any goroutine may call it.
func (r *request) abort(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cause != nil {
		return
	}
	if r.cause = cause; r.call != nil {
		r.call.Abort(cause)
	}
	if r.aborted != nil {
		close(r.aborted)
	}
}

// attach has abort reach call.
func (r *request) attach(call *http1.Call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.call = call; r.cause != nil {
		call.Abort(r.cause)
	}
}

func (r *request) abortCause() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cause
}

// await waits until ready closes, or for limit unless that is zero. It returns the cause if the request is aborted.
func (r *request) await(ready <-chan struct{}, limit time.Duration) error {
	r.mu.Lock()
	if r.aborted == nil {
		if r.aborted = make(chan struct{}); r.cause != nil {
			close(r.aborted)
		}
	}
	r.mu.Unlock()
	var expired <-chan time.Time
	if limit != 0 {
		expired = time.After(limit)
	}
	select {
	case <-ready:
	case <-expired:
	case <-r.aborted:
	}
	return r.abortCause()
}
