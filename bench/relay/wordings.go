package main

import (
	"fmt"
	"io"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
)

// wording is the events of one API, as vLLM writes them.
type wording struct {
	opening string
	token   func(w io.Writer, text time.Duration, number int, last bool)
	end     func(w io.Writer, prompt, output int, usageAsked bool)
}

const (
	chunk = `data: {"id":"chatcmpl-0123456789abcdef","object":"chat.completion.chunk","created":1790000000,"model":"` + model + `","choices":[`
	item  = `"item_id":"msg_0123456789abcdef"`
)

func event(kind, members string) string {
	return "event: " + kind + "\ndata: {" + members + `"type":"` + kind + "\"}\n\n"
}

var (
	messageDelta  = event("content_block_delta", `"delta":{"type":"text_delta","text":"%d"},"index":0,`)
	responseDelta = event("response.output_text.delta", `"content_index":0,"delta":"%d",`+item+`,"logprobs":[],"output_index":0,"sequence_number":%d,`)
)

var wordings = map[string]wording{
	rig.Chat: {
		opening: chunk + `{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}],"prompt_token_ids":null}` + "\n\n",
		token: func(w io.Writer, text time.Duration, _ int, last bool) {
			finish := "null"
			if last {
				finish = `"length"`
			}
			fmt.Fprintf(w, chunk+`{"index":0,"delta":{"content":"%d"},"logprobs":null,"finish_reason":%s,"token_ids":null}]}`+"\n\n", text, finish)
		},
		end: func(w io.Writer, prompt, output int, usageAsked bool) {
			if usageAsked {
				fmt.Fprintf(w, chunk+`],"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d}}`+"\n\n", prompt, prompt+output, output)
			}
			fmt.Fprint(w, "data: [DONE]\n\n")
		},
	},
	rig.Messages: {
		opening: event("message_start", `"message":{"id":"chatcmpl-0123456789abcdef","content":[]},`) +
			event("content_block_start", `"content_block":{"type":"text","text":""},"index":0,`),
		token: func(w io.Writer, text time.Duration, _ int, _ bool) { fmt.Fprintf(w, messageDelta, text) },
		end: func(w io.Writer, prompt, output int, _ bool) {
			last := fmt.Sprintf(`"delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":%d,"output_tokens":%d},`, prompt, output)
			fmt.Fprint(w, event("content_block_stop", `"index":0,`), event("message_delta", last), event("message_stop", ""))
		},
	},
	rig.Responses: {
		opening: event("response.created", `"response":{"id":"resp_0123456789abcdef","output":[]},"sequence_number":0,`) +
			event("response.output_item.added", `"item":{"id":"msg_0123456789abcdef","type":"message"},"output_index":0,"sequence_number":1,`),
		token: func(w io.Writer, text time.Duration, number int, _ bool) {
			fmt.Fprintf(w, responseDelta, text, number+1)
		},
		end: func(w io.Writer, prompt, output int, _ bool) {
			const last = `"response":{"status":"completed","usage":{"input_tokens":%d,"output_tokens":%d}},"sequence_number":%d,`
			fmt.Fprint(w, event("response.completed", fmt.Sprintf(last, prompt, output, output+2)))
		},
	},
}
