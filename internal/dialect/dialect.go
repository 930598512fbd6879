// Package dialect holds all that differs between the APIs: how their events read, how they spell an error,
// and how an answer that broke off is continued on another replica. It knows no transport.
package dialect

import (
	"errors"

	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// Dialect is the rules of one API.
type Dialect interface {
	// Read says what an event holds. The Reader keeps the state of one replica's stream.
	Read(r *sse.Reader, event []byte) sse.Chunk
	// MayEnd reports whether [DONE] after this transcript ends a whole answer, and not one that broke off.
	MayEnd(*Transcript) bool

	// ErrorBody returns a Refusal as the body of a reply.
	ErrorBody(*Refusal) []byte
	// ErrorEvent returns a Refusal as the end of a stream.
	ErrorEvent(*Refusal) []byte
	// FrameError returns a replica's own error as the end of a stream.
	FrameError(payload []byte) []byte

	// Obstacle says what keeps another replica from going on after this transcript, or is empty if nothing does.
	Obstacle(*inspect.Request, *Transcript) string
	// Continue works out how to go on after an open Transcript that has no Obstacle.
	Continue(*inspect.Request, *Transcript, Tokenizer) (*Seam, error)
}

// The dialects.
var (
	Choices   Dialect = choices{}   // chat and text completions
	Responses Dialect = responses{} // OpenAI's Responses API
	Messages  Dialect = messages{}  // Anthropic's Messages API
	Plain     Dialect = plain{}     // every other route, such as embeddings and transcriptions
)

// notContinued gives a dialect the rule that its streams cannot move once they have begun.
type notContinued struct{}

func (notContinued) MayEnd(*Transcript) bool { return true }

func (notContinued) Obstacle(_ *inspect.Request, t *Transcript) string {
	if t.Open() {
		return "this API"
	}
	return ""
}

func (notContinued) Continue(*inspect.Request, *Transcript, Tokenizer) (*Seam, error) {
	return nil, errors.ErrUnsupported
}
