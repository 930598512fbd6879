package dialect

import (
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

func TestTypedEvents(t *testing.T) {
	type reading struct {
		id                               string
		output, reasoning, final, failed bool
		usage                            timing.Usage
	}
	usage := timing.Usage{PromptTokens: 30, OutputTokens: 4, CachedTokens: 16, CachedKnown: true, Exact: true}
	const counted = `"usage":{"input_tokens":30,"input_tokens_details":{"cached_tokens":16},"output_tokens":4}`
	for data, want := range map[string]reading{
		`{"response":{"id":"resp_1","error":null,"usage":null},"type":"response.created"}`: {id: `"resp_1"`},
		`{"item":{"id":"msg_1"},"type":"response.output_item.added"}`:                      {},
		`{"delta":"","type":"response.output_text.delta"}`:                                 {},
		`{"delta":"Hi","type":"response.output_text.delta"}`:                               {output: true},
		`{"delta":"{","type":"response.function_call_arguments.delta"}`:                    {output: true},
		`{"delta":"Hm","type":"response.reasoning_text.delta"}`:                            {output: true, reasoning: true},
		`{"text":"Hi","type":"response.output_text.done"}`:                                 {},
		`{"response":{` + counted + `},"type":"response.completed"}`:                       {final: true, usage: usage},
		`{"response":{` + counted + `},"type":"response.incomplete"}`:                      {final: true, usage: usage},
		`{"response":{"error":{"code":"server_error"}},"type":"response.failed"}`:          {failed: true},

		`{"type":"message_start","message":{"id":"c1","content":[]}}`:                           {},
		`{"type":"content_block_delta","delta":{"type":"text_delta","text":"Hi"}}`:              {output: true},
		`{"type":"content_block_delta","delta":{"type":"input_json_delta","partial_json":"{"}}`: {output: true},
		`{"type":"content_block_delta","delta":{"type":"thinking_delta","thinking":"Hm"}}`:      {output: true, reasoning: true},
		`{"type":"content_block_delta","delta":{"type":"signature_delta","signature":"0a"}}`:    {},
		`{"type":"message_stop"}`: {final: true},
		`{"type":"error","error":{"type":"internal_error","message":"no"}}`: {failed: true},
		`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":10,` +
			`"output_tokens":4,"cache_creation_input_tokens":4,"cache_read_input_tokens":16}}`: {usage: usage},
	} {
		api := Messages
		if strings.Contains(data, `"type":"response.`) {
			api = Responses
		}
		c := api.Read(new(sse.Reader), []byte("event: any\ndata: "+data+"\n\n"))
		if got := (reading{string(c.ID), c.Output, c.Reasoning, c.Final, c.Failed, c.Usage}); got != want || !c.JSON {
			t.Errorf("%s:\n got %+v\nwant %+v", data, got, want)
		}
	}
}
