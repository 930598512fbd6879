package inspect

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func parse(t *testing.T, body string) *Request {
	t.Helper()
	format := Chat
	if strings.Contains(body, `"prompt"`) {
		format = Completion
	}
	r, err := Parse([]byte(body), format)
	if err != nil {
		t.Fatalf("%s: %v", body, err)
	}
	r.Scope(r.Model, r.Value(CacheSalt))
	return &r
}

func TestFieldsAreReadAsVLLMReadsThem(t *testing.T) {
	for body, want := range map[string]string{
		`{}`:                                    " false 0 1",
		"\ufeff" + `{"model":"a","model":"b"}`:  "b false 0 1",
		`{"mod\u0065l":"\u0061","Stream":true}`: "a false 0 1",
		`{"stream":"TRUE","max_tokens":"7"}`:    " true 7 1",
		`{"stream":1,"max_tokens":7.0,"n":3}`:   " true 7 3",
		`{"stream":true,"stream":null}`:         " false 0 1",
		`{"stream":"no","max_tokens":1e99}`:     " false 2147483647 1",
		`{"model":5,"max_tokens":NaN}`:          " false 0 1",

		`{"max_completion_tokens":5,"max_tokens":9}`:    " false 5 1",
		`{"max_completion_tokens":null,"max_tokens":9}`: " false 9 1",
		`{"prompt":["a","b"],"n":2,"max_tokens":null}`:  " false 16 4",
	} {
		if r := parse(t, body); fmt.Sprintf("%s %t %d %d", r.Model, r.Stream, r.MaxTokens, r.Sequences) != want {
			t.Errorf("%s: got %q %t %d %d", body, r.Model, r.Stream, r.MaxTokens, r.Sequences)
		}
	}
}

func TestPromptsAreSized(t *testing.T) {
	image := `{"type":"image_url","image_url":{"url":"data:` + strings.Repeat("A", 5000) + `"}}`
	for body, want := range map[string][4]int{
		`{"messages":[{"role":"user","content":"four"},{"content":"\u4e16"}]}`:         {7, 0, 2, 0},
		`{"messages":[{"content":[{"type":"text","text":"four"},` + image + `]}]}`:     {4, 0, 1, 1},
		`{"messages":[{"content":"gone"}],"messages":[{"content":"x","content":"y"}]}`: {1, 0, 1, 0},
		`{"prompt":[1,2,3]}`:                {12, 3, 0, 0},
		`{"prompt":[[1],[1,2,3],[4]]}`:      {12, 3, 0, 0},
		`{"prompt":["a","the longest",""]}`: {11, 0, 0, 0},
	} {
		if p := parse(t, body).Prompt; [4]int{p.Bytes, p.Tokens, p.Messages, p.Media} != want {
			t.Errorf("%.90s: got %+v, want %v", body, p, want)
		}
	}
}

func TestPromptsShareTheBlocksOfACommonPrefix(t *testing.T) {
	long := strings.Repeat("word ", 250) // three blocks
	const base = `{"model":"m","messages":[{"role":"system","content":"%s"},{"role":"user","content":"é/"}%s]%s}`
	first := parse(t, fmt.Sprintf(base, long, "", "")).Blocks
	for body, want := range map[string]int{
		fmt.Sprintf(base, long, `,{"role":"assistant","content":"a"}`, `,"seed":1`): 4,
		fmt.Sprintf(base, long+"more", "", ""):                                      2,
		fmt.Sprintf(base, long, "", `,"cache_salt":"s"`):                            0,
		fmt.Sprintf(base, long, "", `,"model":"adapter"`):                           0,
		fmt.Sprintf(base, long, "", `,"tools":[{}]`):                                0,
		fmt.Sprintf(base, long, "", `,"tools":[]`):                                  4,
		fmt.Sprintf(base, long, "", `,"chat_template_kwargs":{"a":1}`):              0,

		strings.Replace(fmt.Sprintf(base, long, "", ""), "user", "tool", 1): 3,

		`{"messages": [{"content": "` + long + `", "role": "system", "name": null},
			{"role": "user", "content": [{"type": "text", "text": "\u00e9\/"}]}], "model": "m"}`: 4,
	} {
		other, shared := parse(t, body).Blocks, 0
		for shared < min(len(first), len(other)) && first[shared] == other[shared] {
			shared++
		}
		if shared != want {
			t.Errorf("…%s shares %d blocks, want %d", body[len(body)-70:], shared, want)
		}
	}
}

func TestBadBodiesAreRefused(t *testing.T) {
	for body, want := range map[string]string{
		``: "not valid JSON: unexpected end", `[]`: "must be a JSON object", `{"messages":[{"content":"a]}`: "not valid JSON",
		`{` + strings.Repeat(`"n":1,`, 300) + `"a":1}`: "repeats its keys",
	} {
		if _, err := Parse([]byte(body), Chat); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40s: got %v", body, err)
		}
	}
}

func spliced(r *Request, edits ...Edit) string { return string(bytes.Join(r.Splice(nil, edits), nil)) }

func TestUsageIsAskedForAndPrivilegesAreRemoved(t *testing.T) {
	for body, want := range map[string]string{
		` {"a" : 1 } `:    ` {"a" : 1 } `,
		`{"stream":true}`: `{"stream":true,"stream_options":{"include_usage":true}}`,

		`{"stream_options":{"continuous_usage_stats":true,"x":1},"stream":true}`: `{"stream_options":{"x":1,"include_usage":true},"stream":true}`,
		`{"stream":true,"stream_options":{"include_usage": "yes"}}`:              `{"stream":true,"stream_options":{"include_usage": "yes"}}`,
		`{"priority":1, "pri\u006frity":2,"a":",","kv_transfer_params":{}}`:      `{ "a":","}`,
	} {
		r := parse(t, body)
		var edits []Edit
		if edit, ok := r.AskUsage(); ok {
			edits = append(edits, edit)
		}
		if got := spliced(r, edits...); got != want {
			t.Errorf("%s became %s", body, got)
		}
	}
}

func TestAnAnswerIsContinuedInThePrompt(t *testing.T) {
	for body, want := range map[string]string{
		`{"prompt":"a"}`: `{"prompt":"a\"b\n","max_tokens":13}`,
		`{"messages":[{"content":"a"}],"continue_final_message":true,"add_generation_prompt":false,"min_tokens":2}`: `{"messages":[{"content":"a\"b\n"}],` +
			`"continue_final_message":true,"add_generation_prompt":false,"min_tokens":0}`,
		`{"messages":[{"content":"a"}],"max_completion_tokens":9}`: `{"messages":[{"content":"a"},{"role":"assistant","content":"\"b\n"}],` +
			`"max_completion_tokens":6,"continue_final_message":true,"add_generation_prompt":false}`,
	} {
		r := parse(t, body)
		if got := spliced(r, slices.Concat(r.Continue("", "\"b\n"), r.Spend(3))...); got != want || r.Obstacle() != "" {
			t.Errorf("%s became %s, with the obstacle %q", body, got, r.Obstacle())
		}
	}
}

func TestWhatPreventsAResumeIsNamed(t *testing.T) {
	for extra, want := range map[string]string{
		`"tools":[{}]`: "", `"tools":[],"logprobs":false,"echo":null`: "", `"logprobs":0`: "logprobs",
		`"response_format":{"type":"json_object"}`: "", `"include":["message.output_text.logprobs"]`: "logprobs",
		`"best_of":1,"echo":0`: "", `"best_of":2`: "best_of", `"echo":1`: "echo",
		`"n":2`: "several choices or prompts",
	} {
		if got := parse(t, `{"messages":[{"content":"a"}],`+extra+`}`).Obstacle(); got != want {
			t.Errorf("%s: got %q, want %q", extra, got, want)
		}
	}
}

// An edited body must read, by encoding/json, as the original with exactly those edits.
func FuzzSplice(f *testing.F) {
	f.Add([]byte(`{"priority":0,"model":"a","messages":[{"content":[{"text":"b"}]}],"prompt":[["x"],1],"priority":[1,2]}`))
	f.Add([]byte(` { "priority" : 1 } `))
	f.Add([]byte(`{"messages":[{"":`))
	f.Add([]byte(`{"messages":[{"a":"`))
	f.Fuzz(func(t *testing.T, body []byte) {
		var want, got map[string]json.RawMessage
		standard := json.Unmarshal(body, &want) == nil && want != nil && utf8.Valid(body)
		for _, format := range []Format{Chat, Completion, Responses, Anthropic, Pooling} {
			r, err := Parse(body, format)
			if !standard || len(body) > 500 {
				continue
			}
			if err != nil {
				t.Fatal(err)
			}
			if r.Obstacle() == "" && !json.Valid([]byte(spliced(&r, r.Continue("y", "x")...))) {
				t.Fatalf("%s is continued as invalid JSON", body)
			}
			want["model"] = []byte(`"m"`)
			maps.DeleteFunc(want, func(key string, _ json.RawMessage) bool { return knownFields[key].role == privileged })
			out := spliced(&r, Set(Model, []byte(`"first"`)), Set(Model, want["model"]))
			if json.Unmarshal([]byte(out), &got) != nil || !maps.EqualFunc(got, want, func(a, b json.RawMessage) bool { return bytes.Equal(a, b) }) {
				t.Fatalf("%s became %s", body, out)
			}
		}
	})
}

func BenchmarkParse(b *testing.B) {
	message := `{"role":"user","content":"` + strings.Repeat(`The cache returns \"name\" for each request, because it is done.\n\n`, 60) + `"}`
	body := []byte(`{"messages":[` + strings.Repeat(message+",", 99) + message + `],"model":"m","stream":true}`)
	for name, read := range map[string]func(){"inspect": func() { _, _ = Parse(body, Chat) }, "json.Valid": func() { json.Valid(body) }} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			for b.Loop() {
				read()
			}
		})
	}
}

func BenchmarkParseOneKilobyte(b *testing.B) {
	body := []byte(`{"model":"m","stream":true,"messages":[{"role":"user","content":"` + strings.Repeat(`It is done.\n`, 77) + `"}]}`)
	b.ReportAllocs()
	for b.Loop() {
		_, _ = Parse(body, Chat)
	}
}
