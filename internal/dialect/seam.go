package dialect

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// ErrNotText reports a continuation that the replica took for reasoning or a tool call.
var ErrNotText = errors.New("the answer did not go on as plain text")

// Seam joins one replica's stream to what the client already has.
type Seam struct {
	Edits    []inspect.Edit // turn the request into its continuation
	Complete bool           // nothing is left to generate: send Ending instead

	chat, single, finished bool
	id, created, model     string
	prompt, spent          int // tokens; zero if the answer starts again
	events                 int // with output, from the new replica

	repeated     string // white space that the client has and the replica will write again
	stops        []string
	stopIncluded bool
	withheld     string // until it is known not to complete a stop string
}

// Ending returns the events that finish a Complete answer.
func (s *Seam) Ending() [][]byte { return s.ending("", "length") }

func (s *Seam) ending(text, reason string) (events [][]byte) {
	object, payload := "text_completion", `"text":%s`
	if s.chat {
		object, payload = "chat.completion.chunk", `"delta":{"content":%s}`
	}
	chunk := func(rest string) {
		events = append(events, sse.Event(fmt.Appendf(nil, `{"id":%s,"object":%q,"created":%s,"model":%s,%s}`, s.id, object, s.created, s.model, rest)))
	}
	if !s.finished {
		chunk(fmt.Sprintf(`"choices":[{"index":0,`+payload+`,"logprobs":null,"finish_reason":%q}]`, jsonscan.Quote(text), reason))
	}
	output := s.spent + s.events
	chunk(fmt.Sprintf(`"choices":[],"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d}`, s.prompt, s.prompt+output, output))
	return append(events, []byte(Done))
}

// Join returns the events that the client is to get for one from the new replica, which holds c.
func (s *Seam) Join(event []byte, c *sse.Chunk) ([][]byte, error) {
	if !c.JSON || c.Failed {
		return [][]byte{event}, nil
	}
	continues := s.Edits != nil
	if continues && c.Structured {
		return nil, ErrNotText
	}
	var text []byte
	if continues && c.Choices > 0 {
		if c.Output {
			s.events++
		}
		admitted, stopped := s.admit(string(jsonscan.AppendUnescaped(nil, c.Text)), c.Finishes > 0)
		if stopped {
			return s.ending(admitted, "stop"), nil
		}
		text = jsonscan.Quote(admitted)
	}
	if empty := !c.Output && text == nil || string(text) == `""`; empty && s.single && c.Choices > 0 && c.Finishes == 0 {
		return nil, nil // the role again, or text that was dropped
	}
	return [][]byte{sse.Event(s.rewrite(sse.Data(event), text))}, nil
}

// rewrite gives a chunk the first stream's identity and counts, and this text unless it is nil.
func (s *Seam) rewrite(chunk, text []byte) []byte {
	var choice func(key string, value []byte) []byte
	choice = func(key string, value []byte) []byte {
		switch {
		case key == "delta" && text != nil && string(text) != `""`:
			return fmt.Appendf(nil, `{"content":%s}`, text) // a last chunk may have no content to replace
		case key == "delta":
			return jsonscan.Rewrite(value, choice)
		case key == "role" && s.single:
			return nil
		case (key == "content" || key == "text") && text != nil:
			return text
		}
		return value
	}
	return jsonscan.Rewrite(chunk, func(key string, value []byte) []byte {
		switch key {
		case "id":
			return []byte(s.id)
		case "created":
			return []byte(s.created)
		case "usage":
			return jsonscan.Rewrite(value, s.recount)
		case "choices":
			return jsonscan.RewriteElements(value, func(c []byte) []byte { return jsonscan.Rewrite(c, choice) })
		}
		return value
	})
}

// recount moves the tokens that were given as part of the prompt back to the answer.
func (s *Seam) recount(key string, value []byte) []byte {
	n, err := strconv.Atoi(string(value))
	switch {
	case key == "prompt_tokens_details":
		return jsonscan.Rewrite(value, s.recount)
	case err != nil || s.Edits == nil:
		return value
	case key == "prompt_tokens":
		n -= s.spent
	case key == "completion_tokens":
		n += s.spent
	case key == "cached_tokens":
		n = min(n, s.prompt)
	}
	return strconv.AppendInt(nil, int64(n), 10)
}
