package sse

import (
	"strconv"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Chunk is what one event, or one whole reply, holds. Its slices point into the bytes that were read,
// and strings in them are still JSON-escaped.
type Chunk struct {
	JSON  bool // it has a payload that is a valid JSON object
	Done  bool // the payload is [DONE]
	Final bool // it completes a stream of an API that has no [DONE]

	Failed  bool // it holds an error, in any of vLLM's shapes
	Message []byte
	Code    int

	ID []byte // as a JSON value

	Choices   int
	LastIndex int    // the highest index among its choices
	Text      []byte // the first choice's answer text
	Thought   []byte // the first choice's reasoning
	Calls     bool   // it has part of a tool call, or of any other output that is neither text nor reasoning
	Output    bool   // generated text, reasoning or a tool call
	Reasoning bool   // reasoning is its only output
	Mark      Mark
	Finish    []byte // the last finish reason, in the words of chat completions
	Stop      []byte // the stop string that has ended a choice
	Finishes  int    // how many choices it finishes
	Usage     timing.Usage
}

// Mark is an event's place in the structure of a Messages or Responses stream, whose output comes in blocks.
type Mark uint8

// The marks. Most events have none.
const (
	Opening Mark = iota + 1
	BlockStart
	BlockEnd
)

// UsageOnly reports whether this is the extra chunk that stream_options.include_usage adds.
func (c *Chunk) UsageOnly() bool { return c.Usage.Exact && c.Choices == 0 && !c.Failed }

// Aborted reports whether the chunk ends an answer, or one of several, that the engine has given up.
func (c *Chunk) Aborted() bool { return string(c.Finish) == "abort" || string(c.Finish) == "error" }

// Parse reads the payload of an event that has choices, or the body of a whole reply in any API.
func Parse(data []byte) Chunk {
	if string(data) == "[DONE]" {
		return Chunk{Done: true}
	}
	s := jsonscan.New(data)
	if len(data) == 0 || s.Peek() != jsonscan.Object {
		return Chunk{}
	}
	c := Chunk{JSON: true}
	for key := range s.Members {
		if string(key) != "choices" {
			c.ReadMember(&s, key)
			continue
		}
		for range s.Elements {
			c.readChoice(&s)
		}
	}
	if s.Finish() != nil {
		return Chunk{}
	}
	return c
}

// ReadMember reads a member that means the same in every API: an id, a usage, or a part of an error. It ignores any other.
func (c *Chunk) ReadMember(s *jsonscan.Scanner, key []byte) {
	switch string(key) {
	case "id":
		c.ID = s.Skip()
	case "usage":
		c.readUsage(s)
	case "object":
		kind, _ := s.String()
		c.Failed = c.Failed || string(kind) == "error"
	case "error":
		c.readError(s)
	default:
		c.readErrorMember(s, key)
	}
}

func (c *Chunk) readError(s *jsonscan.Scanner) {
	c.Failed = c.Failed || s.Peek() != jsonscan.Null
	if s.Peek() == jsonscan.String {
		c.Message, _ = s.String()
		return
	}
	for key := range s.Members {
		c.readErrorMember(s, key)
	}
}

func (c *Chunk) readErrorMember(s *jsonscan.Scanner, key []byte) {
	switch string(key) {
	case "message":
		c.Message, _ = s.String()
	case "code":
		c.Code, _ = count(s)
	}
}

func (c *Chunk) readChoice(s *jsonscan.Scanner) {
	var text, thought []byte
	var calls bool
	for key := range s.Members {
		switch string(key) {
		case "index":
			index, _ := count(s)
			c.LastIndex = max(c.LastIndex, index)
		case "text":
			text, _ = s.String()
		case "finish_reason":
			if reason, _ := s.String(); len(reason) > 0 {
				if !c.Aborted() {
					c.Finish = reason
				}
				c.Finishes++
			}
		case "stop_reason":
			c.Stop, _ = s.String()
		case "delta", "message":
			for key := range s.Members {
				switch string(key) {
				case "content":
					text, _ = s.String()
				case "reasoning", "reasoning_content":
					if value, _ := s.String(); len(value) > 0 {
						thought = value
					}
				case "tool_calls":
					for range s.Elements {
						calls = true
					}
				}
			}
		}
	}
	c.Choices++
	if c.Choices == 1 {
		c.Text, c.Thought = text, thought
	}
	answer, reasoning := len(text) > 0 || calls, len(thought) > 0
	c.Reasoning = (c.Reasoning || !c.Output && reasoning) && !answer
	c.Output = c.Output || answer || reasoning
	c.Calls = c.Calls || calls
}

func (c *Chunk) readUsage(s *jsonscan.Scanner) {
	u, apart := &c.Usage, 0 // Anthropic counts cached tokens apart from the input
	for key := range s.Members {
		switch string(key) {
		case "prompt_tokens", "input_tokens":
			u.PromptTokens, u.Exact = count(s)
		case "completion_tokens", "output_tokens":
			u.OutputTokens, _ = count(s)
		case "cache_read_input_tokens":
			u.CachedTokens, u.CachedKnown = count(s)
			apart += u.CachedTokens
		case "cache_creation_input_tokens":
			created, _ := count(s)
			apart += created
		case "prompt_tokens_details", "input_tokens_details":
			for key := range s.Members {
				if string(key) == "cached_tokens" {
					u.CachedTokens, u.CachedKnown = count(s)
				}
			}
		}
	}
	u.PromptTokens += apart
}

func count(s *jsonscan.Scanner) (int, bool) {
	if s.Peek() != jsonscan.Number {
		return 0, false
	}
	n, err := strconv.ParseUint(string(s.Skip()), 10, 31)
	if err != nil {
		return 0, false
	}
	return int(n), true
}
