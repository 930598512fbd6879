package dialect

import (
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

func typedError(payload []byte) []byte {
	return append([]byte("event: error\n"), sse.Event(payload)...)
}
