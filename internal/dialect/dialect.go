// Package dialect holds all that differs between the APIs: how their events read, how they spell an error or a sign of life,
// and how an answer that broke off is finished by another replica. It knows no transport.
//
// A Transcript is what a client has been sent. A Seam turns the request into one for the rest of the answer,
// and joins the new replica's events to the Transcript.
package dialect

import "github.com/kvrouter/kvrouter/internal/sse"

// Dialect is the rules of one API.
type Dialect interface {
	// Read says what an event holds. The Reader keeps the state of one replica's stream.
	Read(r *sse.Reader, event []byte) sse.Chunk
	// ReadWhole says what a reply that is not streamed holds.
	ReadWhole(body []byte) sse.Chunk
	// ErrorBody returns a Refusal as the body of a reply.
	ErrorBody(*Refusal) []byte
	// Closing returns the events that follow an answer's finish reason and usage.
	Closing() [][]byte

	// keepAlive returns an event that resets the timers of this API's clients.
	keepAlive(*Transcript) []byte
	// errorEvents returns the end of a stream that fails with this error body.
	errorEvents(t *Transcript, status int, body []byte) []byte
	// plan works out how a replica can go on from the Transcript.
	plan(*Transcript, Replica) (continuation, error)
	// writer returns the dialect's part of a Seam.
	writer(*Seam) writer
}

// The dialects.
var (
	Choices   Dialect = choices{}   // chat and text completions
	Responses Dialect = responses{} // OpenAI's Responses API
	Messages  Dialect = messages{}  // Anthropic's Messages API
	Plain     Dialect = plain{}     // every other route, such as embeddings and transcriptions
)

// Each dialect gives its finish reasons in the words of chat completions. Only these matter to the gateway.
var (
	finishStop   = []byte("stop")
	finishLength = []byte("length")
	finishAbort  = []byte("abort")
)
