package dialect

import (
	"strconv"

	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// Seam joins one replica's stream to what the client already has.
type Seam struct {
	Edits    []inspect.Edit // turn the request into its continuation
	Complete bool           // nothing is left to generate: send Ending instead

	transcript *Transcript
	filter     filter // nil if the client has had no output
	writer     writer

	prompt, spent, thinking int // tokens; zero if the answer starts again
	expected                int // the prompt tokens that the first event must report, or zero
	outputs                 int // events with output, from the new replica
}

// delta is the part of one event's output that the client is to get.
type delta struct {
	thought, text string
	newThought    bool   // The thought starts again, apart from the one that the client has.
	stop          string // a stop string that lay across the seam, and ends the answer
}

// filter takes the new replica's output, and leaves what the client lacks.
// Closes is true if no more text can follow directly, because the event finishes the answer or begins a tool call.
type filter interface {
	admit(thought, text string, closes bool) (delta, error)
}

// writer words a Seam's events in one API.
type writer interface {
	// promptTokens returns the length of the prompt as a stream's first event tells it.
	promptTokens(payload []byte) int
	// join returns the client's events for one from the new replica, with d as its only text and reasoning.
	join(event []byte, c *sse.Chunk, d delta) [][]byte
	// end returns the events that finish the answer after d: at its stop string, or else at the limit of tokens.
	end(d delta, promptTokens, outputTokens int) [][]byte
}

func (t *Transcript) newSeam() *Seam {
	s := &Seam{transcript: t}
	s.writer = t.dialect.writer(s)
	return s
}

// Repeat returns the Seam for a replica that gives the whole answer again. What the client already has is left out.
func (t *Transcript) Repeat() *Seam {
	s := t.newSeam()
	if t.Output {
		s.filter = newRepetition(t.thought(), t.text(), t.HasText())
	}
	return s
}

// Resumes reports whether the client has output that the Seam goes on from.
func (s *Seam) Resumes() bool { return s.filter != nil }

// Ending returns the events that finish a Complete answer.
func (s *Seam) Ending() [][]byte {
	s.takeOver()
	return s.writer.end(delta{}, s.prompt, s.spent)
}

func (s *Seam) takeOver() { s.transcript.restamped = s.transcript.dialect == Responses }

// Join returns the events that the client is to get for one from the new replica, which holds c.
// Stopped reports that they finish the answer, although the replica goes on.
func (s *Seam) Join(event []byte, c *sse.Chunk) (events [][]byte, stopped bool, err error) {
	if !c.JSON {
		return [][]byte{event}, false, nil
	}
	s.takeOver()
	if s.expected > 0 && s.writer.promptTokens(sse.Data(event)) != s.expected {
		return nil, false, errIgnored
	}
	s.expected = 0
	if c.Mark == sse.Opening {
		return nil, false, nil
	}
	if s.filter == nil {
		return [][]byte{event}, false, nil
	}
	if c.Output {
		s.outputs++
	}
	d, err := s.filter.admit(unescape(c.Thought), unescape(c.Text), c.Calls || c.Finishes > 0)
	if err != nil {
		return nil, false, err
	}
	if d.newThought {
		s.transcript.thoughtFrom = s.transcript.textFrom
	}
	if d.stop != "" {
		return s.writer.end(d, s.prompt, s.spent+s.outputs), true, nil
	}
	return s.writer.join(event, c, d), false, nil
}

// recount moves the tokens that were given as part of the prompt back to the answer, in a usage of any API.
func (s *Seam) recount(usage []byte) []byte {
	if s.spent == 0 {
		return usage
	}
	// Messages counts the tokens that were read from the cache or written to it apart from the other input.
	read, created := number(jsonscan.Find(usage, "cache_read_input_tokens")), number(jsonscan.Find(usage, "cache_creation_input_tokens"))
	keptRead := min(read, s.prompt)
	keptCreated := min(created, s.prompt-keptRead)
	return jsonscan.Rewrite(usage, func(key string, value []byte) []byte {
		n, err := strconv.Atoi(string(value))
		if err != nil {
			return s.recount(value)
		}
		switch key {
		case "prompt_tokens", "input_tokens":
			n += read - keptRead + created - keptCreated - s.spent
		case "completion_tokens", "output_tokens":
			n += s.spent
		case "reasoning_tokens":
			n += s.thinking
		case "cached_tokens":
			n = min(n, s.prompt)
		case "cache_read_input_tokens":
			n = keptRead
		case "cache_creation_input_tokens":
			n = keptCreated
		}
		return strconv.AppendInt(nil, int64(n), 10)
	})
}

// number reads a whole number in JSON. Anything else is zero.
func number(value []byte) int {
	n, _ := strconv.Atoi(string(value))
	return n
}
