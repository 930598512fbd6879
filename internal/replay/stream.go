package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

var errInStream = errors.New("error in the stream")

// reply is what came of one request.
type reply struct {
	timing.Record
	gaps          []time.Duration
	text          []byte // JSON-escaped
	pool, replica string
	err           error
}

// stream sends a request and times its reply from due. It keeps the answer's text only if asked to.
func (c *Client) stream(ctx context.Context, r request, due time.Time, timeout time.Duration, keepText bool) reply {
	limited, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("not finished after %v: see --request-timeout", timeout))
	defer cancel()
	s := streamReader{client: c, due: due, keepText: keepText}
	outcome := timing.OK
	if s.err = s.receive(limited, r); s.err != nil {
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

	events     sse.Reader
	timer      timing.Timer
	now, ended time.Duration
	finished   bool // a finish reason came
}

func (s *streamReader) receive(ctx context.Context, r request) error {
	response, err := s.client.do(ctx, r.path, r.body, r.id)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	s.pool, s.replica = s.client.tidy(response.Header.Get("X-Router-Pool")), s.client.tidy(response.Header.Get("X-Router-Replica"))
	if strings.Contains(response.Header.Get("Content-Type"), "/json") {
		return errors.New("the server sent a whole reply, not a stream, so it cannot be timed")
	}
	var splitter sse.Splitter
	for buffer := make([]byte, 4<<10); err == nil; {
		var n int
		n, err = response.Body.Read(buffer)
		s.now = time.Since(s.due)
		if err := splitter.Feed(buffer[:n], s.event); err != nil {
			return err
		}
	}
	if errors.Is(err, io.EOF) {
		if err := s.event(splitter.Rest()); err != nil {
			return err
		}
	}
	if s.ended != 0 || s.finished && errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("the stream ended before its answer did: %w", err)
}

func (s *streamReader) event(event []byte) error {
	chunk := s.events.Read(event)
	switch finish := string(chunk.Finish); {
	case chunk.Failed:
		return fmt.Errorf("%w: %s", errInStream, s.client.tidy(string(unescape(chunk.Message))))
	case finish == "abort" || finish == "error":
		return fmt.Errorf("%w: finish reason %s", errInStream, string(chunk.Finish))
	case chunk.Done && !s.finished && !s.Exact:
		return fmt.Errorf("%w: it ended with no finish reason", errInStream)
	case chunk.Done:
		s.ended = max(1, s.now)
	case !chunk.JSON && len(sse.Data(event)) > 0:
		return fmt.Errorf("%w: an event is not JSON", errInStream)
	case chunk.Output:
		if gap, ok := s.timer.Output(s.now, chunk.Reasoning); ok {
			s.gaps = append(s.gaps, gap)
		}
		if s.keepText {
			s.text = append(s.text, chunk.Text...)
		}
	}
	if chunk.Usage.Exact {
		s.Usage = chunk.Usage
	}
	s.finished = s.finished || chunk.Finishes > 0
	return nil
}
