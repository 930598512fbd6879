package sse

import (
	"bytes"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// maxTemplate bounds what a Reader keeps between events.
const maxTemplate = 1024

// Reader says what each event of one stream holds. The zero value is ready.
//
// Successive text events differ only in their text. So the Reader keeps the bytes around
// the last one's text, and an event that has the same is not parsed at all.
type Reader struct {
	template []byte // an event without its text
	textAt   int
}

// Read describes one event from a Splitter. ID, Created and Model are set at least for a stream's first chunk.
func (r *Reader) Read(event []byte) Chunk {
	if text, ok := r.match(event); ok {
		return Chunk{JSON: true, Choices: 1, Text: text, Output: len(text) > 0}
	}
	c := Parse(Data(event))
	c.Failed = c.Failed || NamedError(event)
	textOnly := len(c.Text) > 0 && c.Choices == 1 && !c.Structured && !c.Failed && c.Finishes == 0 && c.Usage == (Chunk{}).Usage
	if textOnly && len(event)-len(c.Text) <= maxTemplate {
		// Slices of one array end together, so capacities give offsets. A payload of several lines is a copy.
		if at := cap(event) - cap(c.Text); at > 0 && at < len(event) && &event[at] == &c.Text[0] {
			r.template, r.textAt = append(append(r.template[:0], event[:at]...), event[at+len(c.Text):]...), at
		}
	}
	return c
}

func (r *Reader) match(event []byte) (text []byte, ok bool) {
	if r.template == nil || len(event) < len(r.template) {
		return nil, false
	}
	end := r.textAt + len(event) - len(r.template)
	if !bytes.Equal(event[:r.textAt], r.template[:r.textAt]) || !bytes.Equal(event[end:], r.template[r.textAt:]) {
		return nil, false
	}
	return event[r.textAt:end], jsonscan.IsStringBody(event[r.textAt : end+1])
}
