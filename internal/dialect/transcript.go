package dialect

import (
	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// Transcript is what a client has been sent of a stream. Of the output it keeps only plain text, which is all that can be continued.
type Transcript struct {
	Output     bool // any generated output
	Structured bool // output other than plain text
	Finishes   int
	Usage      bool // the usage chunk has come

	kept buffers.Buffer // the first chunk's id, created and model, then the text, still escaped
	ends [3]int         // of those three
	open bool           // a chunk has come
}

// NewTranscript returns an empty Transcript, which must be released.
func NewTranscript(budget *buffers.Budget) Transcript { return Transcript{kept: budget.New()} }

// Release gives its memory back.
func (t *Transcript) Release() { t.kept.Release() }

// Add notes a chunk that goes to the client.
func (t *Transcript) Add(c *sse.Chunk) {
	if !c.JSON {
		return
	}
	if !t.open {
		t.open = true
		for i, value := range [...][]byte{c.ID, c.Created, c.Model} {
			t.kept.Append(value)
			t.ends[i] = len(t.kept.Bytes)
		}
	}
	t.Output, t.Structured, t.Usage = t.Output || c.Output, t.Structured || c.Structured, t.Usage || c.UsageOnly()
	t.Finishes += c.Finishes
	if !t.Structured {
		t.kept.Append(c.Text)
	}
}

// Open reports whether the client has had a chunk, so that any further stream needs a Seam.
func (t *Transcript) Open() bool { return t.open }

// Size is about the length of the text in bytes.
func (t *Transcript) Size() int { return len(t.kept.Bytes) - t.ends[2] }

func (t *Transcript) text() []byte { return jsonscan.AppendUnescaped(nil, t.kept.Bytes[t.ends[2]:]) }

// identity returns the first chunk's id, created and model as JSON values.
func (t *Transcript) identity() (id, created, model string) {
	value := func(from, to int) string {
		if from == to {
			return "null"
		}
		return string(t.kept.Bytes[from:to])
	}
	return value(0, t.ends[0]), value(t.ends[0], t.ends[1]), value(t.ends[1], t.ends[2])
}
