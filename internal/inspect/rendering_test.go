package inspect

import (
	"reflect"
	"strings"
	"testing"
)

func promptOf(t *testing.T, format Format, members string) Prompt {
	t.Helper()
	r, err := Parse([]byte("{"+members+"}"), format)
	if err != nil {
		t.Fatalf("%s: %v", members, err)
	}
	return r.Prompt
}

const (
	hello   = `"messages":[{"role":"user","content":"hello"}]`
	marked  = `"cache_control":{"type":"ephemeral"}`
	billing = `{"type":"text","text":"x-anthropic-billing-header: cch=1"}`
)

type pair struct {
	format     Format
	one, other string
}

func TestBodiesThatRenderAlikeGiveOnePrompt(t *testing.T) {
	for name, c := range map[string]pair{
		"system blocks": {Anthropic, hello + `,"system":"Be brief. é"`,
			hello + `,"system":[` + billing + `,{"type":"text","text":"Be ",` + marked + `},{"text":"brief. \u00e9","type":"text"}]`},
		"only a billing block": {Anthropic, hello, hello + `,"system":[` + billing + `]`},
		"billing in a system message": {Anthropic, `"messages":[{"role":"system","content":"a"},{"role":"user","content":"b"}]`,
			`"messages":[{"content":[` + billing + `,{"text":"a"}],"role":"system"},{"role":"system","content":"x-anthropic-billing-header: 2"},{"role":"user","content":"b"}]`},
		"tools": {Anthropic, `"tools":[{"name":"a<","input_schema":{"enum":[1,"b c"]}},{"name":"b"}]`,
			`"tools": [ {"name": "a\u003c", "input_schema": {"enum": [1, "b c"]}, ` + marked + `}, {` + marked + `, "name": "b"} ]`},
		"a tool's input": {Anthropic, `"messages":[{"content":[{"input":{"path":"/é"}}]}]`, `"messages":[{"content":[{"input": {"path": "\/\u00e9"},` + marked + `}]}]`},
		"a budget":       {Anthropic, hello + `,"thinking":{"type":"enabled","budget_tokens":1}`, hello + `,"thinking":{"budget_tokens":2,"type":"enabled"}`},
		"a format":       {Anthropic, hello, hello + `,"output_config":{"format":{},"effort":null}`},
		"tool calls": {Chat, `"messages":[{"content":"a","tool_calls":[{"function":{"arguments":"{\"é\": 1}"}}]}]`,
			`"messages":[{"tool_calls": [{"function": {"arguments": "{\"\u00e9\": 1}"}}],"content":"a",` + marked + `}]`},
		"template arguments":    {Chat, hello + `,"chat_template_kwargs":{"a":true}`, hello + `,"chat_template_kwargs": { "a": true }`},
		"no template arguments": {Chat, hello, hello + `,"chat_template_kwargs":{ }`},
		"another API's setting": {Chat, hello, hello + `,"thinking":{"type":"disabled"}`},
		"instructions":          {Responses, `"instructions":"é","input":"a"`, `"instructions":"\u00e9","input":"a","reasoning":{"summary":"auto"}`},
		"items": {Responses, `"input":[{"role":"assistant","content":"a"},{"call_id":"1","output":"b"}]`,
			`"input":[{"type":"message","id":"m","status":"completed","role":"assistant","content":[{"type":"output_text","text":"a","annotations":[]}]},
			{"type":"function_call_output","call_id":"1","output":[{"type":"input_text","text":"b"}]}]`},
	} {
		if one, other := promptOf(t, c.format, c.one), promptOf(t, c.format, c.other); !reflect.DeepEqual(one, other) || len(one.Blocks) == 0 {
			t.Errorf("%s:\n%+v\n%+v", name, one, other)
		}
	}
}

func TestBodiesThatRenderApartShareNoBlock(t *testing.T) {
	for name, c := range map[string]pair{
		"effort in Messages":  {Anthropic, hello + `,"output_config":{"effort":"low"}`, hello + `,"output_config":{"effort":"high"}`},
		"thinking":            {Anthropic, hello + `,"thinking":{"type":"enabled"}`, hello + `,"thinking":{"type":"disabled"}`},
		"effort in Responses": {Responses, `"input":"a","reasoning":{"effort":"low"}`, `"input":"a"`},
		"media settings":      {Chat, hello + `,"mm_processor_kwargs":{"fps":1}`, hello + `,"mm_processor_kwargs":{"fps":2}`},
		"a billing string":    {Anthropic, `"system":"x-anthropic-billing-header: 1"`, `"system":"x-anthropic-billing-header: 2"`},
		"a user's billing":    {Anthropic, `"messages":[{"role":"user","content":[` + billing + `,{"text":"hello"}]}]`, hello},
		"a parameter's name":  {Anthropic, `"tools":[{"input_schema":{"cache_control":1}}]`, `"tools":[{"input_schema":{}}]`},
		"spaces in a string":  {Chat, `"tools":[{"a": "b c"}]`, `"tools":[{"a": "bc"}]`},
	} {
		if promptOf(t, c.format, c.one).Blocks[0].Hash == promptOf(t, c.format, c.other).Blocks[0].Hash {
			t.Errorf("%s changes nothing", name)
		}
	}
}

func TestAMediumCountsAsOneWhereverItStands(t *testing.T) {
	for _, c := range []pair{
		{format: Responses, one: `"input":[{"type":"function_call_output","output":[{"type":"input_image","image_url":DATA}]}]`},
		{format: Responses, one: `"input":[{"content":[{"type":"input_file","file_data":DATA,"image_url":null}]}]`},
		{format: Anthropic, one: `"messages":[{"content":[{"type":"tool_result","content":[{"type":"image","source":{"data":DATA}}]}]}]`},
		{format: Chat, one: `"messages":[{"role":"tool","content":[{"video_embeds":DATA}]}]`},
		{format: Pooling, one: `"input":[{"role":"user","content":[{"type":"input_image","image_url":DATA}]}]`},
		{format: Pooling, one: `"query":"a","documents":{"content":[{"image_url":{"url":DATA}}]}`},
		{format: Pooling, one: `"documents":["a",{"content":[{"image_url":{"url":DATA}}]}]`},
		{format: Pooling, one: `"images":[DATA]`},
	} {
		p := promptOf(t, c.format, strings.Replace(c.one, "DATA", `"`+strings.Repeat("A", 5000)+`"`, 1))
		if p.Media != 1 || p.Bytes > 10 {
			t.Errorf("%s has %d media and %d bytes", c.one, p.Media, p.Bytes)
		}
	}
}

// BenchmarkParseAgentTurn reads a turn of 400 KB with many tools and short parts, in two encoders' spellings.
func BenchmarkParseAgentTurn(b *testing.B) {
	text := strings.Repeat(`if a < b {\n\treturn \"name\"\n}\n`, 30)
	tool := `{"name":"look","description":"` + text + `","input_schema":{"type":"object","properties":{` + strings.Repeat(`"path":{"type":"string"},`, 8) + `"n":{}}}}`
	turn := `{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"look","input":{"path":"a.go"}}]},` +
		`{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":"` + text + text + `"}]}`
	compact := `{"system":[` + billing + `,{"type":"text","text":"` + strings.Repeat(text, 15) + `"}],"tools":[` + strings.Repeat(tool+",", 39) + tool +
		`],"messages":[` + strings.Repeat(turn+",", 149) + turn + `]}`
	for name, body := range map[string]string{"compact": compact, "spaced and escaped": strings.NewReplacer(`":`, `": `, "<", `\u003c`).Replace(compact)} {
		b.Run(name, func(b *testing.B) {
			data := []byte(body)
			b.SetBytes(int64(len(data)))
			for b.Loop() {
				_, _ = Parse(data, Anthropic)
			}
		})
	}
}
