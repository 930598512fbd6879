package dialect

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/agenttest"
	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/sse"
)

type api struct {
	path    string
	format  inspect.Format
	dialect Dialect
}

var apis = []api{{agenttest.Chat, inspect.Chat, Choices}, {agenttest.Messages, inspect.Anthropic, Messages}, {agenttest.Responses, inspect.Responses, Responses}}

// conversation is a request, and the stream that its client has been sent.
type conversation struct {
	api
	request    inspect.Request
	transcript Transcript
	stream     string
}

func converse(t testing.TB, a api, body map[string]any) *conversation {
	t.Helper()
	data, err := json.Marshal(body)
	c := &conversation{api: a}
	if err == nil {
		c.request, err = inspect.Parse(data, a.format)
	}
	if err != nil {
		t.Fatal(err)
	}
	c.transcript = NewTranscript(a.dialect, &c.request, new(buffers.Budget))
	return c
}

func (c *conversation) send(events ...[]byte) {
	for _, event := range events {
		chunk := c.dialect.Read(new(sse.Reader), event)
		c.stream += string(c.transcript.Add(event, &chunk))
	}
}

func answerOf(path string, body *inspect.Request, edits ...inspect.Edit) ([]string, error) {
	var spliced []byte
	for _, piece := range body.Splice(nil, edits) {
		spliced = append(spliced, piece...)
	}
	reply, err := agenttest.Engine{}.Answer(path, spliced)
	return reply.Parts, err
}

// breakAfter sends the engine's events up to the one with this text, and returns the Seam that continues from there.
func (c *conversation) breakAfter(t *testing.T, text string, edits ...inspect.Edit) *Seam {
	t.Helper()
	events, err := answerOf(c.path, &c.request, edits...)
	for i := 0; err == nil && !strings.Contains(c.stream, text); i++ {
		c.send([]byte(events[i]))
	}
	seam, failure := c.transcript.Continue(func(path string, body *inspect.Request, edits ...inspect.Edit) ([]byte, error) {
		parts, err := answerOf(path, body, edits...)
		return []byte(strings.Join(parts, "")), err
	})
	if err = errors.Join(err, failure); err != nil {
		t.Fatal(err)
	}
	return seam
}

// join sends the seam's events for a stream, until the answer ends.
func (c *conversation) join(seam *Seam, events []string) error {
	for _, event := range events {
		chunk := c.dialect.Read(new(sse.Reader), []byte(event))
		joined, stopped, err := seam.Join([]byte(event), &chunk)
		if c.send(joined...); stopped || err != nil {
			return err
		}
	}
	return nil
}

// The first replica here holds nothing back, so the client has the start of the stop string.
func TestStopStringAcrossTheSeamEndsTheAnswer(t *testing.T) {
	for _, a := range apis {
		c := converse(t, a, agenttest.Request(a.path, "ab«END» more", 99, map[string]any{"stop": []string{"«END»"}}))
		seam := c.breakAfter(t, "ab«", inspect.Set("stop", []byte("[]")), inspect.Set("stop_sequences", []byte("[]")))
		events, err := answerOf(a.path, &c.request, seam.Edits...)
		err = errors.Join(err, c.join(seam, events))
		got, failure := agenttest.Read(a.path, c.stream)
		if err != nil || failure != nil || got.Text != "ab«" || !slices.Contains([]string{"stop", "stop_sequence", "completed"}, got.Finish) {
			t.Errorf("%s: %+v, %v, %v in:\n%s", a.path, got, err, failure, c.stream)
		}
	}
}

func TestTextThatGoesOnAsReasoningIsNotTrusted(t *testing.T) {
	c := converse(t, apis[0], agenttest.Request(agenttest.Chat, "abcdef", 99, nil))
	if err := c.join(c.breakAfter(t, "abc"), []string{`data: {"choices":[{"delta":{"reasoning":"def"}}]}` + "\n\n"}); !errors.Is(err, ErrNotContinued) {
		t.Errorf("got %v", err)
	}
}

func TestMessagesAreRewordedAsVLLMRewordsThem(t *testing.T) {
	const body = `{"model":"m","thinking":{"type":"disabled"},"tools":[{"name":"f","input_schema":{"z":1,"a":2}}],
		"system":[{"type":"text","text":"x-anthropic-billing-header: 1"},{"type":"text","text":"A"},{"type":"text","text":"B"}],
		"messages":[{"role":"user","content":[{"type":"text","text":"C"},{"type":"text","text":"D"}]},
		{"role":"assistant","content":[{"type":"thinking","thinking":"E"},{"type":"tool_use","id":"1","name":"f","input":{"z":1}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":[{"type":"text","text":"F"},{"type":"text","text":"G"}]}]},
		{"role":"system","content":"H"}]}`
	const chat = `{"model":"m","messages":[{"role":"system","content":%q},` +
		`{"role":"user","content":[{"type":"text","text":"C"},{"type":"text","text":"D"}]},` +
		`{"role":"assistant","reasoning":"E","tool_calls":[{"id":"1","type":"function","function":{"name":"f","arguments":"{\"z\":1}"}}]},` +
		`{"role":"tool","content":"F\nG","tool_call_id":"1"}%s],` +
		`"tools":[{"type":"function","function":{"name":"f","parameters":{"z":1,"a":2,"type":"object"}}}],"reasoning_effort":%q}`
	const inline = `,{"role":"system","content":"H"}`
	var r messagesRequest
	if err := json.Unmarshal([]byte(body), &r); err != nil {
		t.Fatal(err)
	}
	want := []string{fmt.Sprintf(chat, "AB", inline, "none"), fmt.Sprintf(chat, "AB", inline, "low"), fmt.Sprintf(chat, "ABH", "", "none"), fmt.Sprintf(chat, "ABH", "", "low")}
	if got := r.chats(); fmt.Sprintf("%s", got) != fmt.Sprint(want) {
		t.Errorf(" got %s\nwant %s", got, want)
	}
}

// Whatever two replicas send, the template changes no reading, and every event that the gateway makes is valid JSON.
func FuzzSeam(f *testing.F) {
	for i, a := range apis {
		c := converse(f, a, agenttest.Request(a.path, agenttest.Script("a thought", "some text", "{}"), 99, nil))
		events, err := answerOf(a.path, &c.request)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(uint8(i), strings.Join(events[:6], ""), strings.Join(events, ""))
	}
	f.Fuzz(func(t *testing.T, which uint8, first, second string) {
		c := converse(t, apis[int(which)%len(apis)], map[string]any{})
		var reader sse.Reader
		for event := range strings.SplitAfterSeq(first, "\n\n") {
			quick, full := c.dialect.Read(&reader, []byte(event)), c.dialect.Read(new(sse.Reader), []byte(event))
			if fmt.Sprintf("%q %v %v %v", quick.Text, quick.Thought, quick.Output, quick.Calls) != fmt.Sprintf("%q %v %v %v", full.Text, full.Thought, full.Output, full.Calls) {
				t.Fatalf("%q:\n got %+v\nwant %+v", event, quick, full)
			}
			c.send([]byte(event))
		}
		c.stream = string(c.transcript.KeepAlive())
		events := strings.SplitAfter(second, "\n\n")
		events = slices.DeleteFunc(events, func(event string) bool {
			return !strings.HasSuffix(event, "\n\n") || !json.Valid(sse.Data([]byte(event)))
		})
		_ = c.join(c.transcript.Repeat(), events)
		c.stream += string(c.transcript.ErrorEvents(502, c.dialect.ErrorBody(&Refusal{Message: "no"})))
		for event := range strings.SplitAfterSeq(c.stream, "\n\n") {
			if data := sse.Data([]byte(event)); data != nil && string(data) != "[DONE]" && !sse.Parse([]byte(`{"a":`+string(data)+"}")).JSON {
				t.Fatalf("%q is not JSON", event)
			}
		}
	})
}
