package dialect

import (
	"fmt"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// The events of Responses and of Messages have a name, say what they are in "type", and have no choices.

// openTyped returns a scanner at the payload of such an event, and what is known of the event before its members are read.
// The Chunk's JSON is false if there are no members to read.
func openTyped(event []byte) (jsonscan.Scanner, sse.Chunk) {
	data := sse.Data(event)
	s := jsonscan.New(data)
	return s, sse.Chunk{JSON: len(data) > 0 && s.Peek() == jsonscan.Object, Done: string(data) == "[DONE]", Failed: sse.NamedError(event)}
}

// setOutput notes the text of a delta, which is a thought, answer text, or else part of a call.
func setOutput(c *sse.Chunk, text []byte, isThought, isText bool) {
	c.Output = len(text) > 0
	switch {
	case isThought:
		c.Thought, c.Reasoning = text, c.Output
	case isText:
		c.Text = text
	default:
		c.Calls = true
	}
}

// typed returns an event of this type, with further members that begin with a comma.
func typed(kind, format string, args ...any) []byte {
	return fmt.Appendf(nil, "event: %s\ndata: {\"type\":%[1]q%s}\n\n", kind, fmt.Appendf(nil, format, args...))
}

// rewriteTyped returns an event with each member as edit returns it.
func rewriteTyped(event []byte, edit func(key string, value []byte) []byte) []byte {
	var name []byte
	payload := jsonscan.Rewrite(sse.Data(event), func(key string, value []byte) []byte {
		if key == "type" && value[0] == '"' {
			name = value[1 : len(value)-1]
		}
		return edit(key, value)
	})
	return fmt.Appendf(nil, "event: %s\ndata: %s\n\n", name, oneLine(payload))
}
