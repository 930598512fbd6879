package dialect

import (
	"fmt"
	"net/http"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// messages is Anthropic's Messages API.
type messages struct{}

func (messages) Read(r *sse.Reader, event []byte) (c sse.Chunk) {
	if r.Match(event, &c) {
		return c
	}
	s, c := openTyped(event)
	if !c.JSON {
		return c
	}
	var kind, blockKind, stopReason []byte
	for key := range s.Members {
		switch string(key) {
		case "type":
			kind, _ = s.String()
		case "content_block":
			blockKind = jsonscan.Find(s.Skip(), "type")
		case "delta":
			stopReason = readBlockDelta(&s, &c)
		default:
			c.ReadMember(&s, key)
		}
	}
	if s.Finish() != nil || string(kind) == "ping" {
		return sse.Chunk{Failed: sse.NamedError(event)}
	}
	switch string(kind) {
	case "message_start":
		c.Mark = sse.Opening
	case "content_block_start":
		c.Mark, c.Calls = sse.BlockStart, string(blockKind) != `"text"` && string(blockKind) != `"thinking"`
	case "content_block_stop":
		c.Mark = sse.BlockEnd
	case "message_delta":
		c.Finish, c.Finishes = messageFinish(stopReason), 1
	case "message_stop":
		c.Final = true
	case "error":
		c.Failed = true
	}
	r.Learn(event, &c, nil)
	return c
}

func readBlockDelta(s *jsonscan.Scanner, c *sse.Chunk) (stopReason []byte) {
	for key := range s.Members {
		switch string(key) {
		case "text", "partial_json", "thinking":
			if text, _ := s.String(); len(text) > 0 {
				setOutput(c, text, string(key) == "thinking", string(key) == "text")
			}
		case "stop_reason":
			stopReason = s.Skip()
		}
	}
	return stopReason
}

// messageFinish reads a stop_reason. vLLM gives none for an answer that it has aborted.
func messageFinish(stopReason []byte) []byte {
	switch string(stopReason) {
	case "", "null", `""`, `"abort"`, `"error"`:
		return finishAbort
	case `"max_tokens"`, `"model_context_window_exceeded"`:
		return finishLength
	}
	return finishStop
}

func (messages) ReadWhole(body []byte) sse.Chunk {
	c := sse.Parse(body)
	if c.JSON && string(jsonscan.Find(body, "type")) == `"message"` {
		c.Finish, c.Finishes = messageFinish(jsonscan.Find(body, "stop_reason")), 1
	}
	return c
}

func (messages) ErrorBody(r *Refusal) []byte {
	kind := "invalid_request_error"
	switch r.Status {
	case http.StatusUnauthorized:
		kind = "authentication_error"
	case http.StatusForbidden:
		kind = "permission_error"
	case http.StatusNotFound:
		kind = "not_found_error"
	case http.StatusRequestEntityTooLarge:
		kind = "request_too_large"
	case http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case http.StatusServiceUnavailable:
		kind = "overloaded_error"
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		kind = "api_error"
	}
	return fmt.Appendf(nil, `{"type":"error","error":{"type":%q,"message":%s}}`, kind, jsonscan.Quote(r.Message))
}

func (messages) Closing() [][]byte { return [][]byte{typed("message_stop", "")} }

func (messages) keepAlive(*Transcript) []byte { return typed("ping", "") }

func (messages) errorEvents(_ *Transcript, _ int, body []byte) []byte {
	return append([]byte("event: error\n"), sse.Event(body)...)
}

func (d messages) writer(s *Seam) writer { return newBlockWriter(s, d) }

func (messages) promptTokens(payload []byte) int {
	return sse.Parse(jsonscan.Find(payload, "message")).Usage.PromptTokens
}

func (messages) start(b *block) [][]byte {
	return [][]byte{typed("content_block_start", `,"index":%d,"content_block":{"type":%q,%[2]q:""}`, b.index, messageBlockType(b))}
}

func (messages) delta(b *block, escaped []byte) []byte {
	return typed("content_block_delta", `,"index":%d,"delta":{"type":"%s_delta",%[2]q:"%s"}`, b.index, messageBlockType(b), escaped)
}

// stop signs a thought as vLLM does, with a random value that nothing checks.
func (messages) stop(b *block) (events [][]byte) {
	if b.reasoning {
		events = append(events, typed("content_block_delta", `,"index":%d,"delta":{"type":"signature_delta","signature":%s}`, b.index, newID("sig")))
	}
	return append(events, typed("content_block_stop", `,"index":%d`, b.index))
}

func (d messages) finish(_ *Transcript, stop string, promptTokens, outputTokens int) [][]byte {
	reason := `"max_tokens","stop_sequence":null`
	if stop != "" {
		reason = `"stop_sequence","stop_sequence":` + string(jsonscan.Quote(stop))
	}
	last := typed("message_delta", `,"delta":{"stop_reason":%s},"usage":{"input_tokens":%d,"output_tokens":%d}`, reason, promptTokens, outputTokens)
	return append([][]byte{last}, d.Closing()...)
}

func messageBlockType(b *block) string {
	if b.reasoning {
		return "thinking"
	}
	return "text"
}
