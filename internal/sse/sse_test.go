package sse

import (
	"bytes"
	"reflect"
	"slices"
	"testing"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

func chat(delta, rest string) string {
	return `data: {"id":"c1","choices":[{"index":0,"delta":` + delta + `,"finish_reason":null}]` + rest + "}\n\n"
}

func TestChunks(t *testing.T) {
	type b = []byte
	for event, want := range map[string]Chunk{
		": ping\n\n":           {},
		"data: [DONE]\r\n\r\n": {Done: true},
		"data: {broken\n\n":    {},
		chat(`{"role":"assistant","content":""}`, ""):                                 {JSON: true, ID: b(`"c1"`), Choices: 1, Text: b{}},
		chat(`{"content":"\"error\""}`, `,"usage":null`):                              {JSON: true, ID: b(`"c1"`), Choices: 1, Text: b(`\"error\"`), Output: true},
		chat(`{"reasoning_content":"hm"}`, ""):                                        {JSON: true, ID: b(`"c1"`), Choices: 1, Thought: b("hm"), Output: true, Reasoning: true},
		chat(`{"tool_calls":[{"index":0}]}`, ""):                                      {JSON: true, ID: b(`"c1"`), Choices: 1, Output: true, Calls: true},
		chat(`{"tool_calls":[],"reasoning":null}`, ""):                                {JSON: true, ID: b(`"c1"`), Choices: 1},
		"data:{\"choices\":\ndata:[{\"text\":\"a\",\"finish_reason\":\"stop\"}]}\n\n": {JSON: true, Choices: 1, Text: b("a"), Output: true, Finish: b("stop"), Finishes: 1},
		`data: {"error": {"message": "dead", "code": 500}}` + "\n\n":                  {JSON: true, Failed: true, Message: b("dead"), Code: 500},
		`data: {"object":"error","message":"old","code":400}` + "\n\n":                {JSON: true, Failed: true, Message: b("old"), Code: 400},
		`data: {"choices":[],"usage":{"prompt_tokens":4,"completion_tokens":9,"prompt_tokens_details":{"cached_tokens":0}}}` + "\n\n": {
			JSON: true, Usage: timing.Usage{PromptTokens: 4, OutputTokens: 9, Exact: true, CachedKnown: true},
		},
	} {
		if got := new(Reader).Read([]byte(event)); !reflect.DeepEqual(got, want) {
			t.Errorf("%q:\n got %+v\nwant %+v", event, got, want)
		}
	}
}

func TestTextEventsMatchTheTemplateWithoutAllocating(t *testing.T) {
	var s Splitter
	var r Reader
	r.Read([]byte(chat(`{"content":"first"}`, "")))
	event, matched := []byte(chat(`{"content":" second\n"}`, "")), false
	allocs := testing.AllocsPerRun(100, func() {
		_ = s.Feed(event, func(event []byte) error {
			c := r.Read(event)
			matched = c.ID == nil && string(c.Text) == ` second\n`
			return nil
		})
	})
	if allocs != 0 || !matched {
		t.Errorf("%v allocations; matched the template: %t", allocs, matched)
	}
}

// However a stream is cut, it gives the events that reading it line by line gives, and the template changes no reading.
func FuzzStream(f *testing.F) {
	text := chat(`{"content":"a"}`, "")
	f.Add([]byte(text+text+chat(`{"content":"a","reasoning":"b"}`, "")+chat(`{"content":"a\"}`, "")), uint8(3))
	f.Add([]byte(": c\r\n\r\n\n\ndata: 1\r\ndata: 2\n\r\ntail"), uint8(0))
	f.Fuzz(func(t *testing.T, stream []byte, size uint8) {
		var want, got []string
		rest := ""
		for line := range bytes.Lines(stream) {
			if rest += string(line); string(line) == "\n" || string(line) == "\r\n" {
				want, rest = append(want, rest), ""
			}
		}
		var s Splitter
		var r Reader
		for piece := range slices.Chunk(stream, int(size)+1) {
			_ = s.Feed(piece, func(event []byte) error {
				got = append(got, string(event))
				quick, full := r.Read(event), Parse(Data(event))
				for _, c := range []*Chunk{&quick, &full} {
					c.ID, c.LastIndex, c.Message, c.Code = nil, 0, nil, 0
					c.Text, c.Thought = append([]byte(nil), c.Text...), append([]byte(nil), c.Thought...)
				}
				if !reflect.DeepEqual(quick, full) {
					t.Fatalf("%q:\n got %+v\nwant %+v", event, quick, full)
				}
				return nil
			})
		}
		if !slices.Equal(got, want) || string(s.Rest()) != rest {
			t.Fatalf("got %q and %q, want %q and %q", got, s.Rest(), want, rest)
		}
	})
}
