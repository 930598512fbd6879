package sse

import (
	"bytes"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// typedEvent gathers an event of the Responses API or of Anthropic's, which says what it is in "type" and has no choices.
type typedEvent struct {
	kind             []byte
	output, thinking bool
}

func (t *typedEvent) readDelta(s *jsonscan.Scanner) {
	if s.Peek() == jsonscan.String {
		text, _ := s.String()
		t.output = len(text) > 0
		return
	}
	for key := range s.Members {
		switch string(key) {
		case "text", "partial_json", "thinking":
			if text, _ := s.String(); len(text) > 0 {
				t.output, t.thinking = true, string(key) == "thinking"
			}
		}
	}
}

// readResponse reads the state that some events of the Responses API carry.
func (c *Chunk) readResponse(s *jsonscan.Scanner) {
	for key := range s.Members {
		switch string(key) {
		case "id":
			c.ID = s.Skip()
		case "usage":
			c.readUsage(s)
		case "error":
			c.readError(s)
		}
	}
}

func (t *typedEvent) describe(c *Chunk) {
	if t.output && c.Choices == 0 {
		c.Output, c.Structured, c.Reasoning = true, true, t.thinking || bytes.HasPrefix(t.kind, []byte("response.reasoning"))
	}
	switch string(t.kind) {
	case "message_stop", "response.completed", "response.incomplete":
		c.Final = true
	case "error", "response.failed":
		c.Failed = true
	}
}
