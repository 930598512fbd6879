package replay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// afterDone is how long a reply may stay open after its last event. Its end saves the connection.
const afterDone = 100 * time.Millisecond

var errInStream = errors.New("error in the stream")

// reply is what came of one request.
type reply struct {
	timing.Record
	gaps          []time.Duration
	textless      int // chunks with a choice but no output
	finishes      int
	atLimit       bool   // the last finish reason is "length"
	text          []byte // JSON-escaped
	pool, replica string
	err           error
}

// stream sends a request and times its reply from due. It keeps the answer's text only if asked to.
func (c *Client) stream(ctx context.Context, r request, due time.Time, timeout time.Duration, keepText bool) reply {
	limited, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("not finished after %v: see --request-timeout", timeout))
	defer cancel()
	s := streamReader{client: c, due: due, keepText: keepText, choices: r.choices, hangUp: cancel}
	outcome := timing.OK
	s.err = s.receive(limited, r)
	if s.err != nil {
		if outcome = timing.Failed; ctx.Err() != nil {
			outcome = timing.Cancelled
		}
	}
	if s.ended == 0 {
		s.ended = time.Since(due)
	}
	s.Record = s.timer.Finish(s.ended, outcome, s.Usage)
	return s.reply
}

// streamReader follows one stream. Its instants count from due.
type streamReader struct {
	reply
	client   *Client
	due      time.Time
	keepText bool
	choices  int
	hangUp   func()

	splitter   sse.Splitter
	events     sse.Reader
	timer      timing.Timer
	now, ended time.Duration
	linger     *time.Timer
}

func (s *streamReader) finished() bool { return s.finishes >= max(1, s.choices) }

func (s *streamReader) receive(ctx context.Context, r request) error {
	err := s.client.do(ctx, r, s)
	if err == nil {
		err = s.event(s.splitter.Rest())
	}
	if s.linger != nil {
		s.linger.Stop()
	}
	switch {
	case errors.Is(err, errInStream):
		return err
	case s.ended != 0 || s.finished() && err == nil:
		return nil
	case err == nil:
		return fmt.Errorf("%w: it ended before its answer did", errInStream)
	case s.now > 0:
		return fmt.Errorf("%w: %w", errInStream, err)
	}
	return err
}

func (s *streamReader) Head(head *fasthttp.ResponseHeader) error {
	s.pool, s.replica = s.client.tidy(string(head.Peek("X-Router-Pool"))), s.client.tidy(string(head.Peek("X-Router-Replica")))
	if bytes.Contains(head.ContentType(), []byte("/json")) {
		return errors.New("the server sent a whole reply, not a stream, so it cannot be timed")
	}
	return nil
}

func (s *streamReader) Body(data []byte) error {
	s.now = time.Since(s.due)
	return s.splitter.Feed(data, s.event)
}

func (s *streamReader) event(event []byte) error {
	chunk := s.events.Read(event)
	switch finish := string(chunk.Finish); {
	case chunk.Failed:
		return fmt.Errorf("%w: %s", errInStream, s.client.tidy(string(unescape(chunk.Message))))
	case finish == "abort" || finish == "error":
		return fmt.Errorf("%w: finish reason %s", errInStream, string(chunk.Finish))
	case chunk.Done && !s.finished():
		return fmt.Errorf("%w: it ended with no finish reason", errInStream)
	case chunk.Done && s.linger == nil:
		s.ended, s.linger = max(1, s.now), time.AfterFunc(afterDone, s.hangUp)
	case chunk.Done:
	case !chunk.JSON && len(sse.Data(event)) > 0:
		return fmt.Errorf("%w: an event is not JSON", errInStream)
	case chunk.Output:
		if gap, ok := s.timer.Output(s.now, chunk.Reasoning); ok {
			s.gaps = append(s.gaps, gap)
		}
		if s.keepText {
			s.text = append(s.text, chunk.Text...)
		}
	case chunk.Choices > 0:
		s.textless++
		s.timer.Textless(s.now)
	}
	if chunk.Usage.Exact {
		s.Usage = chunk.Usage
	}
	if chunk.Finishes > 0 {
		s.finishes, s.atLimit = s.finishes+chunk.Finishes, string(chunk.Finish) == "length"
	}
	return nil
}
