package relay

import (
	"bytes"

	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// maxHeld bounds the events of one stream that wait.
const maxHeld = 64 << 20

// hold keeps events from the client that another replica could not go on from. They are sent with the next text or reasoning,
// or at the answer's end, and are dropped if the attempt fails first.
type hold struct {
	off   bool // Every event is sent at once.
	calls bool // Tool calls wait.
	text  bool // The text obeys a grammar, and waits too.

	events    buffers.Buffer
	hasOutput bool
	finishes  int
}

func newHold(j *job, budget *buffers.Budget) hold {
	calls := j.settings.Failover.Resume && j.holds && j.route.dialect != dialect.Plain && j.body.Obstacle() == ""
	return hold{off: j.detached(), calls: calls, text: calls && j.body.Constrained(), events: budget.New()}
}

// keeps reports whether an event is to wait.
func (h *hold) keeps(c *sse.Chunk, t *dialect.Transcript) bool {
	switch {
	case h.off, c.Done, c.Final, c.UsageOnly(), t.Finishes > 0:
		return false
	case c.Calls:
		return h.calls
	case !c.JSON:
		return len(h.events.Bytes) > 0 || !t.Output
	case c.Finishes > 0:
		return h.hasOutput || h.text // The usage follows at once, and could not be made good after such output.
	case len(c.Text) > 0:
		// White space alone is no start for text or a thought, and parsers send it between calls.
		return h.text || (h.hasOutput || !t.HasText()) && dialect.Blank(c.Text) && dialect.Blank(c.Thought)
	case len(c.Thought) > 0:
		return (h.hasOutput || !t.HasThought()) && dialect.Blank(c.Thought)
	}
	return !c.Output
}

// keepsPart reports whether a chunk has both output that is to wait and output that is not.
func (h *hold) keepsPart(c *sse.Chunk) bool {
	waits := h.calls && c.Calls || h.text && len(c.Text) > 0
	return waits && (!dialect.Blank(c.Thought) || !h.text && !dialect.Blank(c.Text))
}

// add keeps an event, and reports whether there was room for it.
func (h *hold) add(event []byte, c *sse.Chunk) bool {
	size := len(h.events.Bytes) + len(event)
	if size > max(alwaysHeld, cap(h.events.Bytes)) && (size > maxHeld || !h.events.ReserveSpare(max(size, 2*cap(h.events.Bytes)))) {
		return false
	}
	h.events.Append(event)
	h.hasOutput = h.hasOutput || c.Output || c.Calls
	h.finishes += c.Finishes
	return true
}

// release makes the events part of the answer, and appends them to out.
func (h *hold) release(a *answer, out []byte) []byte {
	if len(h.events.Bytes) == 0 {
		return out
	}
	var reader sse.Reader
	h.each(func(event []byte) {
		c := a.route.dialect.Read(&reader, event)
		out = a.add(out, event, &c)
	})
	h.drop()
	return out
}

// releaseOpening releases the events that open a response, since its keep-alives must follow them, and returns them.
func (h *hold) releaseOpening(a *answer) (out []byte) {
	if a.route.dialect != dialect.Responses || a.transcript.Open() {
		return nil
	}
	taken, more := 0, true
	h.each(func(event []byte) {
		c := a.route.dialect.Read(new(sse.Reader), event)
		if more = more && (c.Mark == sse.Opening || !c.JSON); more {
			out, taken = a.add(out, event, &c), taken+len(event)
		}
	})
	h.events.Bytes = append(h.events.Bytes[:0], h.events.Bytes[taken:]...)
	return out
}

// list returns a copy of the events.
func (h *hold) list() (events [][]byte) {
	h.each(func(event []byte) { events = append(events, bytes.Clone(event)) })
	return events
}

func (h *hold) each(f func(event []byte)) {
	_ = new(sse.Splitter).Feed(h.events.Bytes, func(event []byte) error {
		f(event)
		return nil
	})
}

func (h *hold) drop() {
	h.events.Release()
	h.hasOutput, h.finishes = false, 0
}
