package dialect

import (
	"bytes"
	"errors"
	"slices"
	"unicode"

	"github.com/kvrouter/kvrouter/internal/inspect"
)

// ErrTemplate reports that a continued prompt is not the original prompt followed by the answer.
var ErrTemplate = errors.New("the chat template renders a continued answer differently")

// seamTokens is how many of a prompt's last tokens may merge with the start of the answer.
const seamTokens = 2

// Tokenizer returns the token ids of the request's prompt with these edits, on the replica that is to continue.
type Tokenizer func([]inspect.Edit) ([]int32, error)

// Continue puts the text so far into the prompt, and has the new replica's tokenizer say how many tokens that is.
func (choices) Continue(r *inspect.Request, t *Transcript, tokenize Tokenizer) (*Seam, error) {
	s := &Seam{chat: r.Format == inspect.Chat, single: r.Sequences == 1, finished: t.Finishes > 0}
	s.id, s.created, s.model = t.identity()
	if !t.Output && !s.finished {
		return s, nil
	}
	prompt, err := tokenize(nil)
	if err != nil {
		return nil, err
	}
	text := t.text()
	given, continued, err := s.continuation(r, text, tokenize)
	if err != nil {
		return nil, err
	}
	if kept := max(0, len(prompt)-seamTokens); len(continued) < len(prompt) || !slices.Equal(prompt[:kept], continued[:kept]) {
		return nil, ErrTemplate
	}
	s.prompt, s.spent = len(prompt), len(continued)-len(prompt)
	s.Complete = s.finished || r.MaxTokens > 0 && s.spent >= r.MaxTokens
	if s.Complete && r.MaxTokens > 0 {
		s.spent = min(s.spent, r.MaxTokens)
	}
	s.Edits = slices.Concat(r.Continue(given), r.Spend(s.spent))
	stops, included := r.Stops()
	s.stops, s.stopIncluded = unfinishedStops(string(text), stops), included
	return s, nil
}

// continuation returns the part of text that the replica will really see, and the tokens of the prompt with it.
// Many templates trim a message. The model then writes the trailing white space again, and the Seam must drop it.
func (s *Seam) continuation(r *inspect.Request, text []byte, tokenize Tokenizer) (given []byte, tokens []int32, err error) {
	tokens, err = tokenize(r.Continue(text))
	trimmed := bytes.TrimRightFunc(text, unicode.IsSpace)
	if err != nil || len(trimmed) == len(text) {
		return text, tokens, err
	}
	without, err := tokenize(r.Continue(trimmed))
	if err == nil && slices.Equal(tokens, without) {
		s.repeated, text = string(text[len(trimmed):]), trimmed
	}
	return text, tokens, err
}
