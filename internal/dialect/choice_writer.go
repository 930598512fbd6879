package dialect

import (
	"fmt"
	"slices"

	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// choiceWriter gives the new replica's chunks the first stream's identity and counts.
type choiceWriter struct {
	seam        *Seam
	thoughtKeys []string // Engines name reasoning in two ways, and some in both.
}

func (w *choiceWriter) promptTokens(payload []byte) (n int) {
	s := jsonscan.New(jsonscan.Find(payload, "prompt_token_ids"))
	for range s.Elements {
		n++
	}
	return n
}

func (w *choiceWriter) join(event []byte, c *sse.Chunk, d delta) [][]byte {
	if d.newThought {
		d.thought = "\n\n" + d.thought // A chat has only one block of reasoning.
	}
	t := w.seam.transcript
	chunk := jsonscan.Rewrite(sse.Data(event), func(key string, value []byte) []byte {
		switch key {
		case "id", "created":
			return t.opened(key)
		case "usage":
			return w.seam.recount(value)
		case "choices":
			return jsonscan.RewriteElements(value, func(choice []byte) []byte { return w.choice(choice, d) })
		case "prompt_token_ids":
			return nil
		}
		return value
	})
	if d == (delta{}) && c.Choices > 0 && c.Finishes == 0 && !c.Calls {
		return nil // the role again, or output that the client has
	}
	return [][]byte{sse.Event(chunk)}
}

func (w *choiceWriter) choice(choice []byte, d delta) []byte {
	return jsonscan.Rewrite(choice, func(key string, value []byte) []byte {
		switch key {
		case "text":
			return jsonscan.Quote(d.text)
		case "delta":
			return w.delta(value, d)
		case "token_ids":
			return nil
		}
		return value
	})
}

func (w *choiceWriter) delta(original []byte, d delta) []byte {
	out := jsonscan.Rewrite(original, func(key string, value []byte) []byte {
		if !isThoughtKey(key) && key != "role" && key != "content" {
			return value
		}
		if isThoughtKey(key) && value[0] == '"' && !slices.Contains(w.thoughtKeys, key) {
			w.thoughtKeys = append(w.thoughtKeys, key)
		}
		return nil
	})
	if d.thought != "" {
		for _, key := range w.thoughtKeys {
			out = withMember(out, key, jsonscan.Quote(d.thought))
		}
	}
	if d.text != "" {
		out = withMember(out, "content", jsonscan.Quote(d.text))
	}
	return out
}

func (w *choiceWriter) end(d delta, promptTokens, outputTokens int) (events [][]byte) {
	t := w.seam.transcript
	object, payload, reason := "text_completion", `"text":%s`, finishLength
	if t.request.Format == inspect.Chat {
		object, payload = "chat.completion.chunk", `"delta":{"content":%s}`
	}
	if d.stop != "" {
		reason = finishStop
	}
	chunk := func(rest string) {
		events = append(events, sse.Event(fmt.Appendf(nil, `{"id":%s,"object":%q,"created":%s,"model":%s,%s}`,
			t.opened("id"), object, t.opened("created"), t.opened("model"), rest)))
	}
	if t.Finishes == 0 {
		chunk(fmt.Sprintf(`"choices":[{"index":0,`+payload+`,"logprobs":null,"finish_reason":%q}]`, jsonscan.Quote(d.text), reason))
	}
	chunk(fmt.Sprintf(`"choices":[],"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d}`,
		promptTokens, promptTokens+outputTokens, outputTokens))
	return append(events, []byte(done))
}

// Split divides a chunk into the output that can be sent at once, and the rest. Calls wait, and text does if textWaits is set.
func Split(event []byte, textWaits bool) (now, later []byte) {
	part := func(isLater bool) []byte {
		var edit func(key string, value []byte) []byte
		edit = func(key string, value []byte) []byte {
			early := isThoughtKey(key) || key == "role" || key == "content" && !textWaits
			late := key == "tool_calls" || key == "usage" || key == "content" && textWaits
			switch {
			case key == "choices":
				return jsonscan.RewriteElements(value, func(choice []byte) []byte { return jsonscan.Rewrite(choice, edit) })
			case key == "delta":
				return jsonscan.Rewrite(value, edit)
			case isLater && early, !isLater && late:
				return nil
			case !isLater && key == "finish_reason":
				return []byte("null")
			}
			return value
		}
		return sse.Event(jsonscan.Rewrite(sse.Data(event), edit))
	}
	return part(false), part(true)
}

func isThoughtKey(key string) bool { return key == "reasoning" || key == "reasoning_content" }

// withMember adds a member to a compact object. Anything else is taken for an empty one.
func withMember(object []byte, key string, value []byte) []byte {
	if len(object) <= len("{}") || object[0] != '{' {
		return fmt.Appendf(nil, `{%q:%s}`, key, value)
	}
	return fmt.Appendf(nil, `%s,%q:%s}`, object[:len(object)-1], key, value)
}
