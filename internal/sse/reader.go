package sse

import (
	"bytes"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// maxTemplate bounds what a Reader keeps between events.
const maxTemplate = 1024

// Reader says what each event of one stream holds. The zero value is ready.
//
// Successive events of text or of reasoning differ only in that text, and in Responses in a sequence number.
// So the Reader keeps the bytes around the last one's text, and an event that has the same is not parsed at all.
type Reader struct {
	template  []byte // the expected event without its text
	textAt    int
	numberEnd int // the offset in template of the sequence number's last digit, or 0
	choices   int
	reasoning bool
}

// Read describes one event of a stream of choices. It may leave out an ID and a LastIndex that an earlier event has had.
func (r *Reader) Read(event []byte) (c Chunk) {
	if r.Match(event, &c) {
		return c
	}
	c = Parse(Data(event))
	c.Failed = c.Failed || NamedError(event)
	r.Learn(event, &c, nil)
	return c
}

// Match fills in an empty Chunk if the event is like the last one that was learned.
func (r *Reader) Match(event []byte, c *Chunk) bool {
	if len(r.template) == 0 || len(event) <= len(r.template) {
		return false
	}
	end := r.textAt + len(event) - len(r.template)
	if !bytes.Equal(event[:r.textAt], r.template[:r.textAt]) || !bytes.Equal(event[end:], r.template[r.textAt:]) ||
		!jsonscan.IsStringBody(event[r.textAt:end+1]) {
		return false
	}
	c.JSON, c.Output, c.Choices, c.Reasoning = true, true, r.choices, r.reasoning
	if r.reasoning {
		c.Thought = event[r.textAt:end]
	} else {
		c.Text = event[r.textAt:end]
	}
	r.advance()
	return true
}

// Learn takes an event that has been parsed as the template, if all that it holds is text or reasoning.
// The number is the event's sequence number, or nil.
func (r *Reader) Learn(event []byte, c *Chunk, number []byte) {
	text := c.Text
	if c.Reasoning {
		text = c.Thought
	}
	at := offset(event, text)
	if at == 0 || len(event)-len(text) > maxTemplate || len(c.Text)+len(c.Thought) > len(text) ||
		c.Choices > 1 || c.Calls || c.Failed || c.Mark != 0 || c.Finishes > 0 || c.Stop != nil || c.Usage != (Chunk{}).Usage {
		return
	}
	r.template = append(append(r.template[:0], event[:at]...), event[at+len(text):]...)
	r.textAt, r.numberEnd, r.choices, r.reasoning = at, 0, c.Choices, c.Reasoning
	if from := offset(event, number); from > at {
		r.numberEnd = from + len(number) - 1 - len(text)
	} else if from > 0 {
		r.numberEnd = from + len(number) - 1
	}
	r.advance()
}

// advance adds one to the template's sequence number. The template is given up when that needs another digit.
func (r *Reader) advance() {
	for i := r.numberEnd; i > 0; i-- {
		switch digit := r.template[i]; {
		case digit == '9':
			r.template[i] = '0'
		case digit >= '0' && digit < '9':
			r.template[i]++
			return
		default:
			r.template = r.template[:0]
			return
		}
	}
}

// offset returns where part lies in event, or 0 if it is empty or a copy, as a payload of several lines is.
// Slices of one array end together, so their capacities give the offset.
func offset(event, part []byte) int {
	if at := cap(event) - cap(part); len(part) > 0 && at > 0 && at < len(event) && &event[at] == &part[0] {
		return at
	}
	return 0
}
