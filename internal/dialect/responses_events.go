package dialect

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// The events that are made here have sequence number 0, until restamp gives them their own.

// restamp gives an event of a response the client's next sequence number. A response in it gets the identity and the items
// that the client has been sent.
func restamp(t *Transcript, event []byte, c *sse.Chunk) []byte {
	return rewriteTyped(event, func(key string, value []byte) []byte {
		switch {
		case key == "sequence_number":
			return strconv.AppendInt(nil, int64(t.blocks.firstNumber+t.events), 10)
		case key != "response" || !t.Open():
			return value
		}
		return jsonscan.Rewrite(value, func(key string, value []byte) []byte {
			switch key {
			case "id", "created_at", "max_output_tokens":
				return t.opened("response", key)
			case "output":
				if items := t.items(c.Final); len(items) > 0 {
					return fmt.Appendf(nil, "[%s]", bytes.Join(items, []byte(",")))
				}
			}
			return value
		})
	})
}

// items returns a response's output so far. Some clients take an event's response in place of what they have gathered.
func (t *Transcript) items(final bool) [][]byte {
	b := &t.blocks
	if final || b.count == len(b.finished) || t.obstacle != "" {
		return b.finished
	}
	return append(slices.Clip(b.finished), responseItem(t.lastBlock(), "in_progress"))
}

// responseWith returns the response that opened the stream, or a new one, with these members changed.
func responseWith(t *Transcript, members string) []byte {
	response := jsonscan.Find(t.opening.Bytes, "response")
	if response == nil {
		limit := t.request.Value("max_output_tokens")
		if limit == nil {
			limit = []byte("null")
		}
		response = fmt.Appendf(nil, `{"id":%s,"object":"response","created_at":%d,"model":%s,"output":[],"max_output_tokens":%s,`+
			`"parallel_tool_calls":true,"tool_choice":"auto","tools":[]}`, t.responseID(), time.Now().Unix(), jsonscan.Quote(t.request.Text(inspect.Model)), limit)
	}
	changed := []byte("{" + members + "}")
	response = jsonscan.Rewrite(response, func(key string, value []byte) []byte {
		if jsonscan.Find(changed, key) != nil {
			return nil
		}
		return value
	})
	if len(response) <= len("{}") || response[0] != '{' {
		return changed
	}
	return fmt.Appendf(nil, "%s,%s}", response[:len(response)-1], members)
}

func (responses) promptTokens([]byte) int { return 0 }

func (responses) start(b *block) [][]byte {
	b.id = newID("msg")
	if b.reasoning {
		b.id = newID("rs")
	}
	return [][]byte{
		typed("response.output_item.added", `,"sequence_number":0,"output_index":%d,"item":%s`, b.index, responseItem(b, "in_progress")),
		partEvent(b, "response.content_part.added", "part", responsePart(b)),
	}
}

func (responses) delta(b *block, escaped []byte) []byte {
	return textEvent(b, "delta", "delta", escaped)
}

func (responses) stop(b *block) [][]byte {
	return [][]byte{
		textEvent(b, "done", "text", b.text),
		partEvent(b, "response.content_part.done", "part", responsePart(b)),
		typed("response.output_item.done", `,"sequence_number":0,"output_index":%d,"item":%s`, b.index, responseItem(b, "completed")),
	}
}

// finish uses response.completed whatever the status is, as vLLM does.
func (responses) finish(t *Transcript, stop string, promptTokens, outputTokens int) [][]byte {
	status := `"status":"incomplete","incomplete_details":{"reason":"max_output_tokens"}`
	if stop != "" {
		status = `"status":"completed"`
	}
	members := fmt.Sprintf(`%s,"usage":{"input_tokens":%d,"input_tokens_details":{"cached_tokens":0},"output_tokens":%d,`+
		`"output_tokens_details":{"reasoning_tokens":0},"total_tokens":%d}`, status, promptTokens, outputTokens, promptTokens+outputTokens)
	return [][]byte{typed("response.completed", `,"sequence_number":0,"response":%s`, responseWith(t, members))}
}

func textEvent(b *block, stage, key string, escaped []byte) []byte {
	if b.reasoning {
		return partEvent(b, "response.reasoning_text."+stage, key, fmt.Appendf(nil, `"%s"`, escaped))
	}
	return partEvent(b, "response.output_text."+stage, key, fmt.Appendf(nil, `"%s","logprobs":[]`, escaped))
}

func partEvent(b *block, kind, key string, value []byte) []byte {
	return typed(kind, `,"sequence_number":0,"item_id":%s,"output_index":%d,"content_index":0,%q:%s`, b.id, b.index, key, value)
}

func responsePart(b *block) []byte {
	if b.reasoning {
		return fmt.Appendf(nil, `{"type":"reasoning_text","text":"%s"}`, b.text)
	}
	return fmt.Appendf(nil, `{"type":"output_text","text":"%s","annotations":[]}`, b.text)
}

func responseItem(b *block, status string) []byte {
	var part []byte
	if len(b.text) > 0 {
		part = responsePart(b)
	}
	kind := `"message","role":"assistant"`
	if b.reasoning {
		kind = `"reasoning","summary":[]`
	}
	return fmt.Appendf(nil, `{"id":%s,"type":%s,"status":%q,"content":[%s]}`, b.id, kind, status, part)
}
