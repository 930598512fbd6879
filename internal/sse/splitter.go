// Package sse reads OpenAI-style event streams: it cuts them into events and says what each holds.
package sse

import (
	"bytes"
	"errors"
)

// MaxEvent bounds one event. Echoed prompts with log probabilities are the largest.
const MaxEvent = 64 << 20

// ErrEventTooLarge reports an event beyond MaxEvent.
var ErrEventTooLarge = errors.New("a stream event is larger than 64 MiB")

// Splitter cuts a stream into events, however its bytes arrive. Lines end in LF or CRLF.
// The zero value is ready; it holds memory only while an event is incomplete.
type Splitter struct {
	partial []byte
}

// Feed calls each with every event that data completes, its blank line included, and stops at each's first error.
// An event is valid only during the call.
func (s *Splitter) Feed(data []byte, each func(event []byte) error) error {
	for len(data) > 0 {
		n := s.eventEnd(data)
		if n < 0 {
			if len(s.partial)+len(data) > MaxEvent {
				return ErrEventTooLarge
			}
			s.partial = append(s.partial, data...)
			return nil
		}
		event := data[:n]
		if s.partial != nil {
			event, s.partial = append(s.partial, event...), nil
		}
		if err := each(event); err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

// Rest returns the bytes after the last whole event.
func (s *Splitter) Rest() []byte { return s.partial }

// eventEnd returns the offset just past the first blank line that ends in data, or -1.
func (s *Splitter) eventEnd(data []byte) int {
	at := func(i int) byte {
		if i >= 0 {
			return data[i]
		}
		if i += len(s.partial); i >= 0 {
			return s.partial[i]
		}
		return '\n' // an event starts at the start of a line
	}
	for from := 0; ; {
		i := bytes.IndexByte(data[from:], '\n')
		if i < 0 {
			return -1
		}
		if i += from; at(i-1) == '\n' || at(i-1) == '\r' && at(i-2) == '\n' {
			return i + 1
		}
		from = i + 1
	}
}

// Data returns an event's payload: its data lines, joined. It is nil for an event with none, such as a comment.
func Data(event []byte) (data []byte) {
	copied := false
	for len(event) > 0 {
		var line []byte
		line, event, _ = bytes.Cut(event, []byte("\n"))
		value, ok := bytes.CutPrefix(line, []byte("data:"))
		if !ok {
			continue
		}
		value = bytes.TrimPrefix(bytes.TrimSuffix(value, []byte("\r")), []byte(" "))
		if data == nil {
			data = value
			continue
		}
		if !copied {
			data, copied = bytes.Clone(data), true
		}
		data = append(append(data, '\n'), value...)
	}
	return data
}

// Event frames a one-line payload.
func Event(data []byte) []byte {
	return append(append(append(make([]byte, 0, len(data)+8), "data: "...), data...), "\n\n"...)
}

// NamedError reports whether an event's name says that it is an error, whatever its payload is.
func NamedError(event []byte) bool { return bytes.HasPrefix(event, []byte("event: error")) }
