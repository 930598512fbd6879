package agenttest

import (
	"cmp"
	"fmt"
	"maps"
)

// toolName is the only tool that the model calls.
const toolName = "weather"

func writeChat(r *request, g *generation) (events []string, whole object) {
	envelope := func(choices []object, more object) object {
		o := object{"id": "chatcmpl-" + g.id, "created": 1, "model": "m", "choices": choices}
		maps.Copy(o, more)
		return o
	}
	send := func(choices []object, more object) {
		events = append(events, "data: "+encode(envelope(choices, more))+"\n\n")
	}
	delta := func(delta object) []object { return []object{{"index": 0, "delta": delta, "finish_reason": nil}} }
	opening := object{}
	if r.ShowsTokens {
		opening["prompt_token_ids"] = []rune(g.prompt)
	}
	send(delta(object{"role": "assistant", "content": ""}), opening)
	var calls []object
	texts := map[kind]string{}
	for _, block := range g.blocks() {
		k := block[0].kind
		texts[k] += joined(block)
		if k == callPiece {
			call := func(arguments string) object {
				return object{"index": len(calls), "id": fmt.Sprint("call_", g.id, len(calls)), "function": object{"name": toolName, "arguments": arguments}}
			}
			send(delta(object{"tool_calls": []object{call("")}}), nil)
			calls = append(calls, call(joined(block)))
		}
		for _, p := range block {
			send(delta(map[kind]object{
				textPiece: {"content": p.text}, thoughtPiece: {"reasoning": p.text},
				callPiece: {"tool_calls": []object{{"index": len(calls) - 1, "function": object{"arguments": p.text}}}},
			}[k]), nil)
		}
	}
	finish := g.finish
	if g.called && finish == "stop" {
		finish = "tool_calls"
	}
	usage := object{"usage": object{"prompt_tokens": g.promptTokens, "completion_tokens": g.tokens, "total_tokens": g.promptTokens + g.tokens}}
	last := object{"index": 0, "delta": object{}, "finish_reason": finish}
	if g.stop != "" {
		last["stop_reason"] = g.stop
	}
	if send([]object{last}, nil); r.Options.Usage {
		send([]object{}, usage)
	}
	message := object{"role": "assistant", "content": texts[textPiece], "reasoning": texts[thoughtPiece], "tool_calls": calls}
	return append(events, "data: [DONE]\n\n"), envelope([]object{{"index": 0, "message": message, "finish_reason": finish}}, usage)
}

func typedEvent(kind string, members object) string {
	members["type"] = kind
	return "event: " + kind + "\ndata: " + encode(members) + "\n\n"
}

func writeMessage(_ *request, g *generation) (events []string, whole object) {
	send := func(kind string, members object) { events = append(events, typedEvent(kind, members)) }
	whole = object{"id": "msg_" + g.id, "type": "message", "role": "assistant", "content": []object{}, "usage": object{"input_tokens": g.promptTokens, "output_tokens": 0}}
	send("message_start", object{"message": whole})
	content := []object{}
	for i, block := range g.blocks() {
		k := block[0].kind
		key := map[kind]string{textPiece: "text", thoughtPiece: "thinking", callPiece: "partial_json"}[k]
		start, deltaType := object{"type": key, key: ""}, key+"_delta"
		if k == callPiece {
			start, deltaType = object{"type": "tool_use", "id": fmt.Sprint("call_", g.id, i), "name": toolName}, "input_json_delta"
		}
		send("content_block_start", object{"index": i, "content_block": start})
		for _, p := range block {
			send("content_block_delta", object{"index": i, "delta": object{"type": deltaType, key: p.text}})
		}
		if k == thoughtPiece {
			send("content_block_delta", object{"index": i, "delta": object{"type": "signature_delta", "signature": g.id}})
		}
		send("content_block_stop", object{"index": i})
		start[key] = joined(block)
		content = append(content, start)
	}
	var reason any
	switch {
	case g.finish == "length":
		reason = "max_tokens"
	case g.finish != "stop":
	case g.stop != "":
		reason = "stop_sequence"
	case g.called:
		reason = "tool_use"
	default:
		reason = "end_turn"
	}
	cached := g.promptTokens - 1
	usage := object{"input_tokens": g.promptTokens - cached, "cache_read_input_tokens": cached, "output_tokens": g.tokens}
	send("message_delta", object{"delta": object{"stop_reason": reason}, "usage": usage})
	send("message_stop", object{})
	maps.Copy(whole, object{"content": content, "stop_reason": reason, "usage": usage})
	return events, whole
}

func writeResponse(r *request, g *generation) (events []string, whole object) {
	send := func(kind string, members object) {
		members["sequence_number"] = len(events)
		events = append(events, typedEvent("response."+kind, members))
	}
	output := []object{}
	whole = object{"id": cmp.Or(r.ID, "resp_"+g.id), "object": "response", "status": "in_progress", "output": output, "max_output_tokens": r.MaxOutputTokens}
	send("created", object{"response": whole})
	send("in_progress", object{"response": whole})
	for i, block := range g.blocks() {
		k, id := block[0].kind, fmt.Sprint("item_", g.id, i)
		in := func(key string, value any) object {
			return object{"item_id": id, "output_index": i, "content_index": 0, key: value}
		}
		item := object{"id": id, "type": map[kind]string{textPiece: "message", thoughtPiece: "reasoning", callPiece: "function_call"}[k]}
		name := map[kind]string{textPiece: "output_text", thoughtPiece: "reasoning_text", callPiece: "function_call_arguments"}[k]
		if send("output_item.added", object{"output_index": i, "item": item}); k != callPiece {
			send("content_part.added", in("part", object{"type": name, "text": ""}))
		}
		for _, p := range block {
			send(name+".delta", in("delta", p.text))
		}
		if part := (object{"type": name, "text": joined(block)}); k == callPiece {
			item["name"], item["arguments"] = toolName, joined(block)
			send(name+".done", in("arguments", joined(block)))
		} else {
			item["content"] = []object{part}
			send(name+".done", in("text", joined(block)))
			send("content_part.done", in("part", part))
		}
		send("output_item.done", object{"output_index": i, "item": item})
		output = append(output, item)
	}
	whole["status"] = cmp.Or(map[string]string{"stop": "completed", "length": "incomplete"}[g.finish], "cancelled")
	whole["output"], whole["usage"] = output, object{"input_tokens": g.promptTokens, "output_tokens": g.tokens, "total_tokens": g.promptTokens + g.tokens}
	send("completed", object{"response": whole})
	return events, whole
}
