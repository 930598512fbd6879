package relay

import (
	"bytes"
	"errors"
	"time"

	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// commentHold is how long after a request's arrival comments are kept from the client.
// Sending one fixes the reply's status, but after this long it is worth more as a sign of life.
const commentHold = 10 * time.Second

var (
	errEndedEarly = errors.New("the stream ended before the answer did")
	errAborted    = errors.New("the engine aborted the request")
	errEnough     = errors.New("the client has the whole answer")
)

// phase is how far an attempt's stream has got.
type phase uint8

const (
	notStreaming phase = iota // The replica's head has not come, or announces a whole reply.
	flowing
	complete // The answer's final event has come, in an API that has no [DONE].
	ended    // The client's last event has been emitted.
)

// stream relays one replica's events into the answer.
type stream struct {
	attempt  *attempt
	phase    phase
	outcome  timing.Outcome // once it has ended
	splitter sse.Splitter
	reader   sse.Reader
	seam     *dialect.Seam // nil unless the client has had chunks from another attempt
	comments []byte        // that came before the first event
	held     []byte        // a last chunk, until the usage shows whether the answer was cut

	// These belong to the read in hand.
	now   time.Duration
	heard bool // The engine has shown progress.
	out   []byte
}

// feed handles one read from the replica, with at most one write to the sink. It does not allocate.
func (s *stream) feed(data []byte) error {
	if s.phase == ended {
		return nil
	}
	scratch := buffers.Borrow()
	defer scratch.Return()
	before := s.phase
	s.now, s.heard, s.out = s.attempt.answer.relay.Clock.Now(), false, append(scratch[:0], s.comments...)
	err := s.splitter.Feed(data, s.take)
	out := s.out
	s.out, s.comments = nil, nil
	if s.mayHold(out) {
		out, s.comments = nil, bytes.Clone(out)
	}
	if s.write(out) != nil {
		s.phase = before
		return errLeft
	}
	return err
}

// mayHold reports whether out is only comments, which can wait.
func (s *stream) mayHold(out []byte) bool {
	answer := s.attempt.answer
	return !answer.transcript.Open() && s.phase != ended && !answer.sink.begun() && s.now-answer.arrival < commentHold && len(out) < buffers.ScratchSize
}

func (s *stream) write(out []byte) (err error) {
	a := s.attempt
	a.lease.Pause()
	if s.phase == ended {
		// The lease is released before the client knows, since it may send its next request at once.
		s.reportProgress()
		a.release(s.outcome)
		err = a.answer.sink.finish(a.head, out, s.outcome)
	} else if len(out) > 0 {
		err = a.answer.sink.send(a.head, out)
		a.head.Lines = nil
	}
	s.reportProgress()
	a.lease.Resume(s.heard || s.phase == ended)
	return err
}

func (s *stream) reportProgress() {
	if a := s.attempt; a.lease.Progress(a.timer.Events()) {
		a.onOutput(s.now)
	}
}

// close follows the end of the replica's reply, which ended with err. It returns an error unless the client has its whole answer.
func (s *stream) close(err error) (timing.Outcome, error) {
	switch {
	case s.phase == complete:
		s.end(timing.OK)
		_ = s.write(nil) // The client has had the final event, and may well have left because of it.
	case s.phase == ended:
	case err != nil:
		return "", err
	default:
		return "", errEndedEarly
	}
	return s.outcome, nil
}

func (s *stream) end(outcome timing.Outcome) { s.phase, s.outcome = ended, outcome }

// take handles one event from the replica.
func (s *stream) take(event []byte) error {
	if s.phase == ended {
		return nil
	}
	a := s.attempt
	c := a.job.route.dialect.Read(&s.reader, event)
	if c.Output {
		a.timer.Output(s.now, c.Reasoning)
	} else if c.Choices > 0 {
		a.timer.Textless(s.now)
	}
	if c.Usage.Exact {
		a.usage = c.Usage
	}
	s.heard = s.heard || c.JSON && a.timer.Events() > 0 // A comment shows only that the server in front of the engine lives.
	if s.seam == nil {
		return s.consider(event, &c)
	}
	return s.join(event, &c)
}

// join passes an event through the seam.
func (s *stream) join(event []byte, c *sse.Chunk) error {
	joined, err := s.seam.Join(event, c)
	if err != nil {
		return &failure{reason: notResumable, err: err}
	}
	for _, event := range joined {
		c := s.attempt.job.route.dialect.Read(new(sse.Reader), event)
		if err := s.consider(event, &c); err != nil {
			return err
		}
	}
	if s.phase == ended && !c.Done {
		return errEnough // A stop string lay across the seam. Closing the connection stops the engine.
	}
	return nil
}

// consider emits an event, unless it shows that another replica must take over.
func (s *stream) consider(event []byte, c *sse.Chunk) error {
	a := s.attempt
	switch {
	case c.Failed:
		return s.considerError(event, c)
	case c.Done && s.held == nil && !a.job.route.dialect.MayEnd(&a.answer.transcript):
		return errEndedEarly
	case c.Finishes > 0 && aborted(c):
		return errAborted
	case c.Finishes > 0 && a.judge().mayBeCut(c) && s.resumable():
		s.held = bytes.Clone(event)
		return nil
	case s.held != nil && c.UsageOnly() && a.judge().wasCut(c.Usage):
		return &failure{reason: contextLimit, ending: [][]byte{s.held, bytes.Clone(event), []byte(dialect.Done)}}
	case s.held != nil && (c.JSON || c.Done):
		held := sse.Parse(sse.Data(s.held))
		s.emit(s.held, &held)
		s.held = nil
	}
	s.emit(event, c)
	return nil
}

// resumable reports whether the stream could go on elsewhere, even after more text.
func (s *stream) resumable() bool {
	a := s.attempt
	return a.job.settings.Failover.Resume && !a.answer.transcript.Structured && a.job.body.Obstacle() == ""
}

// considerError passes on an error that the request itself has caused, and fails the attempt on any other.
func (s *stream) considerError(event []byte, c *sse.Chunk) error {
	a := s.attempt
	if why, status := a.judge().errorEvent(c, a.timer.Events() > 0); why != "" || s.seam != nil {
		return answeredWith(why, status, sse.Data(event))
	}
	s.out = append(s.out, a.job.route.dialect.FrameError(sse.Data(event))...)
	s.end(timing.ClientError)
	return nil
}

func (s *stream) emit(event []byte, c *sse.Chunk) {
	s.out = s.attempt.answer.add(s.out, event, c, s.now)
	if c.Done {
		s.end(timing.OK)
	} else if c.Final {
		s.phase = complete
	}
}
