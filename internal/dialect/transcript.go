package dialect

import (
	"bytes"
	"crypto/rand"
	"strings"
	"unicode"

	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// Transcript is what a client has been sent of a stream. Of the output it keeps what can be continued: a thought, and then text.
//
// Its user sends events that hold no output only together with the output that follows them.
// So a Transcript that has output and is not finished always ends inside a block of text or reasoning.
type Transcript struct {
	Output   bool // any generated output
	Finishes int
	Usage    bool // the usage chunk has come

	dialect   Dialect
	request   *inspect.Request
	opening   buffers.Buffer // the payload of the first event
	events    int
	lastIndex int    // of the choices that have begun
	stopped   bool   // The answer has ended before its limit of tokens,
	stop      string // and at this stop string, if at any.

	kept                  buffers.Buffer // thoughts and then text, still escaped
	thoughtFrom, textFrom int            // in kept; thoughts before thoughtFrom were begun again
	obstacle              string

	blocks    blockLog
	id        []byte // of a response, once the gateway has had to fix it
	restamped bool   // The events of a response no longer have the replica's own numbers.
}

// blockLog is the structure of a Messages or Responses stream so far.
type blockLog struct {
	count    int
	itemID   []byte   // of the last block, as JSON
	from     int      // where the last block's text starts in kept
	finished [][]byte // the items of a response that are done

	firstNumber int // the sequence number of a response's first event
}

// NewTranscript returns an empty Transcript of the answer to a request, which may be read later. It must be released.
func NewTranscript(d Dialect, r *inspect.Request, budget *buffers.Budget) Transcript {
	return Transcript{dialect: d, request: r, opening: budget.New(), kept: budget.New()}
}

// Release gives its memory back.
func (t *Transcript) Release() {
	t.opening.Release()
	t.kept.Release()
}

// Add notes an event that goes to the client, and returns it as it is to be sent.
func (t *Transcript) Add(event []byte, c *sse.Chunk) []byte {
	if !c.JSON {
		return event
	}
	if t.restamped {
		event = restamp(t, event, c)
	}
	t.events++
	t.lastIndex = max(t.lastIndex, c.LastIndex)
	if t.events == 1 {
		t.opening.Append(sse.Data(event))
		if c.Mark == sse.Opening {
			t.blocks.firstNumber = number(t.opened("sequence_number"))
		}
	}
	if c.Finishes > 0 {
		t.Finishes, t.stopped, t.stop = t.Finishes+c.Finishes, string(c.Finish) != "length", unescape(c.Stop)
	}
	if c.UsageOnly() {
		t.Usage = true
	}
	if c.Output || c.Calls {
		t.addOutput(c)
	} else if c.Mark != 0 {
		t.addMark(sse.Data(event), c.Mark)
	}
	return event
}

func (t *Transcript) addOutput(c *sse.Chunk) {
	t.Output = true
	switch {
	case t.obstacle != "":
	case c.Calls:
		t.obstacle = "a tool call that the client has begun to get"
	case len(c.Thought) > 0 && t.HasText():
		t.obstacle = "reasoning that follows text"
	case len(c.Thought) > 0:
		t.kept.Append(c.Thought)
		t.textFrom = len(t.kept.Bytes)
		fallthrough
	default:
		t.kept.Append(c.Text)
	}
}

func (t *Transcript) addMark(payload []byte, mark sse.Mark) {
	switch b := &t.blocks; mark {
	case sse.BlockStart:
		b.count, b.itemID, b.from = b.count+1, bytes.Clone(jsonscan.Find(payload, "item", "id")), len(t.kept.Bytes)
	case sse.BlockEnd:
		if item := jsonscan.Find(payload, "item"); item != nil {
			b.finished = append(b.finished, bytes.Clone(item))
		}
	}
}

// Open reports whether the client has had an event, so that any further stream needs a Seam.
func (t *Transcript) Open() bool { return t.events > 0 }

// HasText reports whether the client has had text.
func (t *Transcript) HasText() bool { return len(t.kept.Bytes) > t.textFrom }

// HasThought reports whether the client has had reasoning.
func (t *Transcript) HasThought() bool { return t.textFrom > 0 }

// Size is about the length of the thought and the text in bytes.
func (t *Transcript) Size() int { return len(t.kept.Bytes) - t.thoughtFrom }

// MayEnd reports whether a stream that closes after so many more finish reasons is a whole answer, and not one that broke off.
// Every choice that has begun must have finished.
func (t *Transcript) MayEnd(finishes int) bool {
	return t.Finishes+finishes > t.lastIndex || t.dialect == Plain
}

// Obstacle says what keeps another replica from finishing the answer, or is empty if nothing does.
func (t *Transcript) Obstacle() string {
	if !t.Output && t.Finishes == 0 && t.obstacle == "" {
		return "" // The answer can simply start again.
	}
	return t.LaterObstacle()
}

// LaterObstacle is what Obstacle will be after more text.
func (t *Transcript) LaterObstacle() string {
	switch what := t.request.Obstacle(); {
	case t.dialect == Plain:
		return "this API"
	case what != "":
		return what
	}
	return t.obstacle
}

// Continuable reports whether another replica may be able to go on from the output so far.
// If not, it could only repeat that output, which fails whenever sampling gives other words.
func (t *Transcript) Continuable() bool {
	needsTokenIDs := t.dialect == Messages || t.dialect == Choices && !t.HasText()
	hasPlace := t.dialect != Choices || t.request.TakesAnswer()
	return hasPlace && (!t.HasText() || !t.request.Constrained()) && (!needsTokenIDs || t.request.Media == 0)
}

// Obstruct notes that the stream cannot move from now on, and why.
func (t *Transcript) Obstruct(why string) { t.obstacle = why }

// Obstructed reports whether something in the stream itself keeps it from moving.
func (t *Transcript) Obstructed() bool { return t.obstacle != "" }

// KeepAlive returns an event that tells the client that its answer is still on its way. The event has been added.
func (t *Transcript) KeepAlive() []byte { return t.dialect.keepAlive(t) }

// ErrorEvents returns the end of a stream that fails with an error, given as the status and body of a reply.
func (t *Transcript) ErrorEvents(status int, body []byte) []byte {
	return t.dialect.errorEvents(t, status, oneLine(body))
}

// FixID returns the edits with which a replica gives a response the id that its client has, or may get with a keep-alive.
func (t *Transcript) FixID() []inspect.Edit {
	if t.dialect != Responses {
		return nil
	}
	return []inspect.Edit{inspect.Set(inspect.RequestID, t.responseID())}
}

func (t *Transcript) responseID() []byte {
	if id := jsonscan.Find(t.opening.Bytes, "response", "id"); id != nil {
		return bytes.Clone(id)
	}
	if t.id == nil {
		t.id = newID("resp")
	}
	return t.id
}

// thought and text leave out the white space that parsers pass on from around the markers of a thought.
func (t *Transcript) thought() string {
	return trimLeft(unescape(t.kept.Bytes[t.thoughtFrom:t.textFrom]))
}

func (t *Transcript) text() string {
	text := unescape(t.kept.Bytes[t.textFrom:])
	if t.HasThought() {
		return trimLeft(text)
	}
	return text
}

// opened returns a member of the first event as JSON.
func (t *Transcript) opened(path ...string) []byte {
	if value := jsonscan.Find(t.opening.Bytes, path...); value != nil {
		return value
	}
	return []byte("null")
}

func newID(prefix string) []byte { return jsonscan.Quote(prefix + "_" + strings.ToLower(rand.Text())) }

func unescape(raw []byte) string { return string(jsonscan.AppendUnescaped(nil, raw)) }

func trimLeft(text string) string { return strings.TrimLeftFunc(text, unicode.IsSpace) }

// Blank reports whether text that is still escaped is only white space.
func Blank(raw []byte) bool {
	for i := 0; i < len(raw); i++ {
		if raw[i] == '\\' && strings.IndexByte("nrt", raw[i+1]) >= 0 {
			i++
		} else if raw[i] != ' ' {
			return false
		}
	}
	return true
}
