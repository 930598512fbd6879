package proxy

import (
	"bytes"
	"errors"
	"net/http"
	"time"

	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/resume"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	doneEvent  = "data: [DONE]\n\n"
	quietStart = 10 * time.Second // after which a comment is worth more as a sign of life
	gapBatch   = 256              // events between two hand-overs of ITL samples
)

var (
	errEndedEarly = errors.New("the stream ended before the answer did")
	errAborted    = errors.New("the engine aborted the request")
	errEnough     = errors.New("the client has the whole answer")
)

// stream is an attempt's state while it relays events.
type stream struct {
	streaming bool
	final     bool // the answer is complete, in an API that has no [DONE]
	done      bool // the client has been sent its last event
	splitter  sse.Splitter
	reader    sse.Reader
	seam      *resume.Seam // if the client has had chunks from another attempt
	comments  []byte       // before the first event; sending them would commit the reply's head
	held      []byte       // a last chunk, until the usage shows whether the answer was cut

	// For the read in hand.
	now   time.Duration
	heard bool
	out   []byte
}

// relayEvents handles one read from the replica, with at most one write to the client. It does not allocate.
func (a *attempt) relayEvents(data []byte) error {
	if a.done {
		return nil
	}
	return a.batch(func() error { return a.splitter.Feed(data, a.take) })
}

// batch sends all that produce emits.
func (a *attempt) batch(produce func() error) error {
	r := a.request
	scratch := buffers.Borrow()
	defer scratch.Return()
	a.now, a.heard, a.out = r.gateway.now(), false, scratch[:0]
	a.out = append(a.out, a.comments...)
	err := produce()
	out := a.out
	a.out, a.comments = nil, nil
	if !r.transcript.Open() && !r.client.Begun() && !a.done && a.now-r.arrival < quietStart && len(out) < buffers.ScratchSize {
		out, a.comments = nil, bytes.Clone(out)
	}

	since := a.waitingSince.Swap(notWaiting)
	if a.done { // before the client knows, since it may send its next request at once
		a.noteEvents()
		a.release()
		r.leaveTenant()
	}
	if len(out) > 0 || a.done {
		if r.client.Stream(a.head, out, a.done) != nil {
			r.abort(errLeft)
			a.done = false
			return errLeft
		}
		a.head.Lines = nil
	}
	a.noteEvents()
	if a.heard {
		since = int64(r.gateway.now()) // not a.now: the client may have been slow
	}
	if a.waitingSince.Store(since); a.done {
		a.finished()
	}
	return err
}

// noteEvents shows the watchdog how far a has got, and reports its first output at once.
func (a *attempt) noteEvents() {
	events := a.timer.Events()
	if before := a.events.Swap(int64(events)); before == 0 && events > 0 {
		a.request.gateway.dispatcher.started(a)
		a.request.traceFirstToken(a.now)
		a.succeeded(false)
	}
}

// take handles one event from the replica.
func (a *attempt) take(event []byte) error {
	if a.done {
		return nil
	}
	c := a.reader.Read(event)
	if c.Output {
		a.timer.Output(a.now, c.Reasoning)
	} else if c.Choices > 0 {
		a.timer.Textless(a.now)
	}
	if c.Usage.Exact {
		a.usage = c.Usage
	}
	a.heard = a.heard || c.JSON && a.timer.Events() > 0 // comments show only that the server in front of the engine lives
	if a.seam == nil {
		return a.consider(event, &c)
	}
	joined, err := a.seam.Join(event, &c)
	if err != nil {
		return &failure{reason: notResumable, err: err}
	}
	if err = a.considerAll(joined); err == nil && a.done && !c.Done {
		return errEnough // a stop string across the seam; closing the connection stops the engine
	}
	return err
}

func (a *attempt) considerAll(events [][]byte) error {
	for _, event := range events {
		c := sse.Parse(sse.Data(event))
		if err := a.consider(event, &c); err != nil {
			return err
		}
	}
	return nil
}

// consider emits an event unless it shows that another replica must take over.
func (a *attempt) consider(event []byte, c *sse.Chunk) error {
	r := a.request
	switch {
	case c.Failed:
		return a.errorEvent(event, c)
	case c.Done && r.transcript.Finishes == 0 && a.held == nil && r.body.Format <= inspect.Completion:
		return errEndedEarly
	case c.Finishes > 0 && string(c.Finish) == "abort":
		return errAborted
	case c.Finishes > 0 && a.mayBeCut(c) && r.resumable():
		a.held = bytes.Clone(event)
		return nil
	case a.held != nil && c.UsageOnly() && a.wasCut(c.Usage):
		return &failure{reason: contextLimit, ending: [][]byte{a.held, bytes.Clone(event), []byte(doneEvent)}}
	case a.held != nil && (c.JSON || c.Done):
		held := sse.Parse(sse.Data(a.held))
		a.emit(a.held, &held)
		a.held = nil
	}
	a.emit(event, c)
	return nil
}

// errorEvent passes on an error that the request itself has caused, and fails the attempt on any other.
func (a *attempt) errorEvent(event []byte, c *sse.Chunk) error {
	status := c.Code
	if status < http.StatusBadRequest {
		status = http.StatusInternalServerError
	}
	why := a.judgeError(status, c.Message)
	// Older vLLM gives code 400 to whatever ends a stream, even its engine's death. A request that has had output was valid.
	if why == "" && (a.timer.Events() > 0 || len(c.Message) == 0 || mentions(c.Message, "enginecore", "engine loop", "background loop")) {
		why, status = replicaError, http.StatusInternalServerError
	}
	if why != "" || a.seam != nil {
		return a.refusedWith(why, status, sse.Data(event))
	}
	a.out = append(a.out, a.request.route.lastEvent(sse.Data(event))...)
	a.done, a.request.outcome = true, timing.ClientError
	return nil
}

// emit adds an event to what the client gets, and times it.
func (a *attempt) emit(event []byte, c *sse.Chunk) {
	r := a.request
	r.transcript.Add(c)
	a.claim(c.ID)
	a.final = a.final || c.Final
	if c.Output {
		if gap, ok := r.timer.Output(a.now, c.Reasoning); ok {
			if r.gaps.Add(gap); r.timer.Events()%gapBatch == 0 {
				r.gateway.metrics.Gaps(r.labels(), &r.gaps)
			}
		}
	} else if c.Choices > 0 {
		r.timer.Textless(a.now)
	}
	if c.Usage.Exact && !r.route.is(light) {
		if r.usage = c.Usage; r.hideUsage && c.UsageOnly() {
			return
		}
	}
	if c.Done {
		a.done, r.outcome = true, timing.OK
	}
	a.out = append(a.out, event...)
}

// finished follows the client's last event. The replica's reply should end at once, which saves its connection.
func (a *attempt) finished() {
	if a.request.outcome == timing.OK {
		a.succeeded(true)
	}
	a.waitingSince.Store(int64(a.now))
	a.lingering.Store(true)
}

// conclude sends the client these last events, outside any read.
func (a *attempt) conclude(events ...[]byte) {
	a.held, a.placement.Roomier = nil, false
	_ = a.batch(func() error { return a.considerAll(events) })
}

// end closes a stream that has had its final event.
func (a *attempt) end() {
	_ = a.batch(func() error {
		a.done, a.request.outcome = true, timing.OK
		return nil
	})
}
