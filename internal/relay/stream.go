package relay

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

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
	seam     *dialect.Seam // nil unless the client has had events from elsewhere
	opened   bool          // An event has come.
	mayBeCut bool          // The answer has ended for its length, and its usage will show whether that was the replica's limit.
	added    bool          // The client has been sent output.
	sent     outputSent    // when movability was last judged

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
	s.lock()
	defer s.unlock()
	before := s.phase
	s.now, s.heard, s.out = s.attempt.answer.relay.Clock.Now(), false, scratch[:0]
	err := s.splitter.Feed(data, s.take)
	out := s.out
	s.out = nil
	if s.write(out) != nil {
		s.phase = before
		return errLeft
	}
	return err
}

// lock takes the answer from its keep-alive. The time until unlock is not counted against the replica, since the client may be slow.
func (s *stream) lock() {
	s.attempt.lease.Pause()
	s.attempt.answer.lock()
}

func (s *stream) unlock() {
	s.attempt.answer.unlock()
	s.attempt.lease.Resume(s.heard || s.phase == ended)
}

func (s *stream) write(out []byte) (err error) {
	a := s.attempt
	if s.phase == ended {
		// The lease is released before the client knows, since it may send its next request at once.
		s.reportProgress()
		a.release(s.outcome)
		a.answer.alive.stop()
		err = a.answer.sink.finish(a.head, out, s.outcome)
	} else if len(out) > 0 {
		err = a.answer.sink.send(a.head, out)
		a.head.Lines, a.answer.alive.head.Lines, a.answer.begun = nil, nil, true
	}
	s.reportProgress()
	return err
}

func (s *stream) reportProgress() {
	a := s.attempt
	if a.lease.Progress(a.timer.Events()) {
		a.onOutput(s.now)
	}
	t := &a.answer.transcript
	if sent := (outputSent{t.Output, t.HasText(), t.Obstructed()}); sent != s.sent {
		s.sent = sent
		if !s.resumable() || !t.Continuable() {
			a.lease.SetMovable(false)
		}
	}
}

// outputSent is all about a client's output that bears on whether its stream can move.
type outputSent struct{ some, text, obstructing bool }

// close follows the end of the replica's reply, which ended with err. It returns an error unless the client has its whole answer.
func (s *stream) close(err error) (timing.Outcome, error) {
	s.lock()
	defer s.unlock()
	s.attempt.answer.forgetAttempt()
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
	if c.JSON && !s.opened {
		s.opened = true
		if t := &a.answer.transcript; s.seam == nil && t.Open() {
			s.seam = t.Repeat() // The client has had only an opening, perhaps the gateway's own.
		}
	}
	switch {
	case c.Failed:
		return s.considerError(event, &c)
	case c.Finishes > 0 && a.judge().aborted(&c):
		return errAborted
	case s.seam != nil:
		return s.join(event, c)
	}
	return s.consider(event, &c)
}

// join passes an event through the seam. It takes a copy of the Chunk, so that only this path allocates one.
func (s *stream) join(event []byte, c sse.Chunk) error {
	joined, stopped, err := s.seam.Join(event, &c)
	if err != nil {
		return &failure{reason: notResumable, err: err}
	}
	for _, event := range joined {
		c := s.attempt.job.route.dialect.Read(new(sse.Reader), event)
		if err := s.consider(event, &c); err != nil {
			return err
		}
	}
	if stopped {
		return errEnough // Closing the connection stops the engine.
	}
	return nil
}

// consider passes an event on, unless it shows that the answer was cut and another replica may have room for the rest.
func (s *stream) consider(event []byte, c *sse.Chunk) error {
	a := s.attempt
	a.answer.time(c, s.now)
	if c.Finishes > 0 {
		s.mayBeCut = a.judge().mayBeCut(c) && s.resumable()
	}
	if s.mayBeCut && c.UsageOnly() && a.judge().wasCut(c.Usage) {
		return s.cutAt(event)
	}
	if a.answer.held.keepsPart(c) && !s.mayBeCut {
		return s.passInTwo(event)
	}
	return s.pass(event, c)
}

// cutAt fails the attempt, and keeps the events that end the answer in case no other replica adds to it.
func (s *stream) cutAt(usage []byte) error {
	a := s.attempt
	return &failure{reason: contextLimit, ending: slices.Concat(a.answer.held.list(), [][]byte{bytes.Clone(usage)}, a.job.route.dialect.Closing())}
}

// passInTwo parts the output of an event that goes at once from the output that waits.
func (s *stream) passInTwo(event []byte) error {
	now, later := dialect.Split(event, s.attempt.answer.held.text)
	first, second := sse.Parse(sse.Data(now)), sse.Parse(sse.Data(later))
	return errors.Join(s.pass(now, &first), s.pass(later, &second))
}

// resumable reports whether the stream could go on elsewhere, even after more text.
func (s *stream) resumable() bool {
	a := s.attempt
	return a.job.settings.Failover.Resume && !a.answer.held.off && a.answer.transcript.LaterObstacle() == ""
}

// considerError passes on an error that the request itself has caused, and fails the attempt on any other.
func (s *stream) considerError(event []byte, c *sse.Chunk) error {
	a, t := s.attempt, &s.attempt.answer.transcript
	why, status := a.judge().errorEvent(c, a.timer.Events() > 0)
	if why != "" || t.Output {
		return answeredWith(why, status, sse.Data(event))
	}
	if a.lease.Placement.Split != nil {
		return &failure{reason: transferFailed, err: errRefused} // The error may quote the ticket.
	}
	s.out = append(s.out, t.ErrorEvents(status, sse.Data(event))...)
	s.end(timing.ClientError)
	return nil
}

// pass holds an event, or emits it after those that were held.
func (s *stream) pass(event []byte, c *sse.Chunk) error {
	answer := s.attempt.answer
	held, t := &answer.held, &answer.transcript
	if s.mayBeCut && c.Finishes > 0 && !c.UsageOnly() || held.keeps(c, t) {
		if held.add(event, c) || !c.JSON {
			return nil
		}
		held.off = true
		t.Obstruct("output that was too large to hold")
	}
	closes := c.Done || c.Final || c.UsageOnly() && s.attempt.job.route.dialect == dialect.Choices
	if closes && !s.attempt.job.detached() && !t.MayEnd(held.finishes+c.Finishes) {
		return errEndedEarly
	}
	s.added = s.added || c.Output || held.hasOutput
	s.out = answer.add(held.release(answer, s.out), event, c)
	if c.JSON {
		answer.alive.last = s.now
	}
	if c.Done {
		s.end(timing.OK)
	} else if c.Final {
		s.phase = complete
	}
	return nil
}
