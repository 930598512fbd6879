// Package inspect reads a request's body as vLLM would, in one pass and without copying it:
// it validates the JSON, finds the fields that the gateway acts on, and hashes the prompt.
package inspect

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/routing"
)

// Format is the shape of a body.
type Format uint8

// The formats. Their order means nothing.
const (
	Chat Format = iota
	Completion
	Responses
	Anthropic
	Pooling // embeddings, scores and the like: a prompt and no answer
	Opaque  // JSON of which only the model matters
	Form    // multipart; see ParseForm
	Empty   // no body
)

// HasChoices reports whether the answer is a list of choices, as in OpenAI's chat and text completions.
func (f Format) HasChoices() bool { return f == Chat || f == Completion }

// MaxBody is the largest body that can be read.
const MaxBody = math.MaxInt32

const (
	defaultCompletionTokens = 16
	maxKnownMembers         = 256 // a body can only have more by repeating its keys
)

var errNotObject = errors.New("the body must be a JSON object")

// Request is what was found in a body. It points into that body.
type Request struct {
	Format    Format
	Model     string // empty if absent
	Stream    bool
	MaxTokens int // 0 for no limit
	Sequences int // choices times prompts
	Prompt

	settings   uint64 // a hash of the members beside the prompt that choose the engine's code paths
	body       []byte
	boundary   string   // of a form
	members    []member // those with a known key, in order
	total, end int      // the number of all members; the offset of the closing brace
	textEnd    int      // the closing quote of the prompt or of the last message; 0 if that is no string
}

// MayWithhold reports whether the engine may generate for long with nothing to send: in a tool call, or in reasoning that is hidden.
func (r *Request) MayWithhold() bool {
	return !unset(r.Value(tools)) || string(r.Value(includeReasoning)) == "false"
}

// Prompt is the size and identity of what a replica will prefill. Of a list of prompts, it is the longest.
type Prompt struct {
	Blocks   []routing.Block
	Bytes    int
	Tokens   int // known only for token ids
	Messages int
	Media    int

	Conversation uint64 // a hash up to the first user message, which every turn of a conversation shares
}

// member locates a top-level member of the body.
type member struct {
	knownField
	index             int32
	start, value, end int32
}

// Parse reads a JSON body. Values of the wrong type are left for the replica to refuse.
func Parse(body []byte, format Format) (Request, error) {
	r := Request{Format: format, body: bytes.TrimPrefix(body, []byte("\ufeff")), members: make([]member, 0, 6)}
	p := newPromptReader(r.body, format)
	defer p.release()
	s := &p.scanner
	if s.Peek() != jsonscan.Object {
		s.Skip()
		if err := s.Finish(); err != nil {
			return r, fmt.Errorf("the body is not valid JSON: %w", err)
		}
		return r, errNotObject
	}
	for key := range s.Members {
		found, known := knownFields[string(key)]
		m := member{knownField: found, index: int32(r.total), start: int32(s.KeyOffset()), value: int32(s.Offset())}
		r.total++
		switch field := m.field; {
		case !known:
			r.noteSetting(key, s.Skip())
			continue
		case len(r.members) > maxKnownMembers:
			continue
		case field == Messages && (format == Chat || format == Anthropic || format == Pooling),
			field == input && (format == Responses && s.Peek() == jsonscan.Array || format == Pooling && s.PeekElement() == jsonscan.Object):
			p.readMessages()
		case field == PromptText && format == Completion, field == input && (format == Responses || format == Pooling):
			p.readPrompts()
		case field == tools:
			p.readTools()
		case m.role == setting || m.role == stateful:
			r.noteSetting(key, s.Skip())
		default:
			s.Skip()
		}
		m.end = int32(s.Offset())
		r.members = append(r.members, m)
	}
	r.end = s.Offset() - 1
	if err := s.Finish(); err != nil {
		return r, fmt.Errorf("the body is not valid JSON: %w", err)
	}
	if len(r.members) > maxKnownMembers {
		return r, fmt.Errorf("the body repeats its keys more than %d times", maxKnownMembers)
	}
	r.readSettings(p.prompts)
	r.textEnd = p.textEnd
	r.Prompt = p.finish(&r)
	return r, checkEngineArguments(r.Value(engineArguments))
}

// checkEngineArguments refuses privileged fields inside vllm_xargs, because vLLM hands its members to the engine as settings.
func checkEngineArguments(arguments []byte) error {
	for _, field := range [...]Field{kvTransfer, ecTransfer} {
		if memberOf(arguments, string(field)) != nil {
			return errors.New("vllm_xargs must not hold " + string(field))
		}
	}
	return nil
}

func (r *Request) noteSetting(key, value []byte) {
	switch string(key) {
	case "seed", "temperature", "top_p", "top_k", "user", "metadata": // a client may vary these as it retries
	default:
		r.settings += mix(xxh3.Hash(key), xxh3.Hash(value))
	}
}

func (r *Request) readSettings(prompts int) {
	r.Model, r.Stream = text(r.Value(Model)), boolean(r.Value(Stream))
	r.Sequences = max(1, min(integer(r.Value(choices)), 1<<15)) * max(1, min(prompts, 1<<15))
	r.MaxTokens = integer(r.Value(r.limitField()))
	if r.Format == Completion && r.Value(MaxTokens) == nil {
		r.MaxTokens = defaultCompletionTokens
	}
	if r.Format == Pooling || r.Format == Opaque {
		r.Stream, r.MaxTokens = false, 1
	}
}

// BadLimit reports whether the request limits its answer with something other than a positive whole number.
func (r *Request) BadLimit() bool { return r.MaxTokens == 0 && r.Value(r.limitField()) != nil }

// limitField is the member that bounds the answer.
func (r *Request) limitField() Field {
	if r.Format == Chat && r.Value(maxCompletionTokens) != nil {
		return maxCompletionTokens
	}
	if r.Format == Responses {
		return maxOutputTokens
	}
	return MaxTokens
}

// Value returns a member's JSON text, or nil if it is absent or null. Of equal keys the last counts, as in Python.
func (r *Request) Value(field Field) []byte {
	if m := r.last(field); m != nil && r.body[m.value] != 'n' {
		return r.body[m.value:m.end]
	}
	return nil
}

// Text returns a member that is a string.
func (r *Request) Text(field Field) string { return text(r.Value(field)) }

func (r *Request) last(field Field) *member {
	for i := range slices.Backward(r.members) {
		if r.members[i].field == field {
			return &r.members[i]
		}
	}
	return nil
}
