package dialect

import (
	"slices"
	"strconv"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// block is a block of text or reasoning in a Messages or Responses stream.
type block struct {
	reasoning bool
	index     int
	id        []byte // of a response's item, as JSON
	text      []byte // escaped
}

// blockEvents words the events of one API whose output comes in blocks.
type blockEvents interface {
	promptTokens(payload []byte) int
	start(*block) [][]byte
	delta(b *block, escaped []byte) []byte
	stop(*block) [][]byte
	// finish returns the last events of an answer that has met a stop string or, with none, its limit of tokens.
	finish(t *Transcript, stop string, promptTokens, outputTokens int) [][]byte
}

// blockWriter writes the blocks of text and reasoning itself, so that they can go on from the client's last one.
// Other blocks are the new replica's own, under the next index.
type blockWriter struct {
	blockEvents
	seam    *Seam
	open    *block
	count   int  // of the client's blocks
	passing bool // The replica's current block is passed on.
}

func newBlockWriter(s *Seam, events blockEvents) *blockWriter {
	w := &blockWriter{blockEvents: events, seam: s, count: s.transcript.blocks.count}
	if t := s.transcript; t.Output {
		w.open = t.lastBlock()
	}
	return w
}

func (t *Transcript) lastBlock() *block {
	b := &t.blocks
	id := b.itemID
	if id == nil {
		id = []byte("null")
	}
	return &block{reasoning: !t.HasText(), index: max(0, b.count-1), id: id, text: slices.Clone(t.kept.Bytes[b.from:])}
}

func (w *blockWriter) join(event []byte, c *sse.Chunk, d delta) [][]byte {
	events := w.write(d)
	if c.Mark == sse.BlockStart {
		w.passing = c.Calls
		if w.passing {
			events = append(events, w.close()...)
			w.count++
		}
	}
	if c.Finishes > 0 || c.Final {
		events = append(events, w.close()...)
	} else if !w.passing {
		return events
	}
	return append(events, rewriteTyped(event, w.member))
}

func (w *blockWriter) member(key string, value []byte) []byte {
	switch key {
	case "index", "output_index":
		return strconv.AppendInt(nil, int64(w.count-1), 10)
	case "usage":
		return w.seam.recount(value)
	case "response":
		return jsonscan.Rewrite(value, w.member)
	}
	return value
}

func (w *blockWriter) end(d delta, promptTokens, outputTokens int) [][]byte {
	events := w.write(d)
	return slices.Concat(events, w.close(), w.finish(w.seam.transcript, d.stop, promptTokens, outputTokens))
}

func (w *blockWriter) write(d delta) (events [][]byte) {
	if d.newThought {
		events = w.close()
	}
	add := func(text string, reasoning bool) {
		if text == "" {
			return
		}
		if w.open == nil || w.open.reasoning != reasoning {
			events = append(events, w.close()...)
			w.open = &block{reasoning: reasoning, index: w.count}
			w.count++
			events = append(events, w.start(w.open)...)
		}
		escaped := jsonscan.AppendEscaped(nil, []byte(text))
		w.open.text = append(w.open.text, escaped...)
		events = append(events, w.delta(w.open, escaped))
	}
	add(d.thought, true)
	add(d.text, false)
	return events
}

func (w *blockWriter) close() (events [][]byte) {
	if w.open != nil {
		events, w.open = w.stop(w.open), nil
	}
	return events
}
