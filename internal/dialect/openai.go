package dialect

import (
	"bytes"
	"fmt"
	"net/http"

	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

const done = "data: [DONE]\n\n"

// choices is OpenAI's chat and text completions: events with choices, a final [DONE], and one shape of error.
type choices struct{}

// plain is every other route of OpenAI's kind. Its streams cannot move once they have output.
type plain struct{ choices }

func (choices) Read(r *sse.Reader, event []byte) sse.Chunk { return r.Read(event) }

func (choices) ReadWhole(body []byte) sse.Chunk {
	c := sse.Parse(body)
	if c.Finishes < c.Choices {
		c.Finish = finishAbort
	}
	return c
}

func (choices) ErrorBody(r *Refusal) []byte {
	kind := "invalid_request_error"
	switch {
	case r.Status == http.StatusUnauthorized:
		kind = "authentication_error"
	case r.Status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case r.Status >= http.StatusInternalServerError:
		kind = "server_error"
	}
	return fmt.Appendf(nil, `{"error":{"message":%s,"type":%q,"param":null,"code":%q}}`, jsonscan.Quote(r.Message), kind, r.Code)
}

func (choices) Closing() [][]byte { return [][]byte{[]byte(done)} }

func (choices) keepAlive(*Transcript) []byte { return []byte(": keep-alive\n\n") }

func (choices) errorEvents(_ *Transcript, _ int, body []byte) []byte {
	return append(sse.Event(body), done...)
}

func (choices) plan(t *Transcript, replica Replica) (continuation, error) {
	prompt, err := chatRenderer(replica, t.request).tokenize(nil)
	if err != nil || !t.Output {
		return continuation{prompt: len(prompt), tokens: prompt}, err
	}
	c, err := continueChat(t, replica, t.request, prompt)
	if c.byTokens {
		c.edits = append(c.edits, inspect.Set("return_token_ids", []byte("true"))) // The first chunk then shows the prompt.
	}
	return c, err
}

func (choices) writer(s *Seam) writer { return &choiceWriter{seam: s} }

// oneLine makes JSON fit in one line of an event. Its strings hold no line breaks.
func oneLine(body []byte) []byte {
	return bytes.Join(bytes.FieldsFunc(body, func(c rune) bool { return c == '\n' || c == '\r' }), []byte(" "))
}
