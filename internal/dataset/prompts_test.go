package dataset

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
)

// describe prints what a row sends, and what it names as left out.
func describe(items []Item) string {
	var lines []string
	for _, i := range items {
		lines = append(lines, fmt.Sprintf("%v %q %q %q in %d out %d session %d unused %v %v",
			i.Arrival, i.System, i.Turns, i.Answers, i.Prompt, i.StatedOutput(0), i.Session, i.Unused, i.Caveats))
	}
	return strings.Join(lines, "\n")
}

func TestEachPartOfARowIsUsedOrNamed(t *testing.T) {
	const alpaca = `0s "" ["Sort these.\n\npear, fig"] [] in 0 out 3 session 0 unused [source] []`
	for name, c := range map[string]struct{ file, want string }{
		"Alpaca":        {`[{"instruction": "Sort these.", "input": "pear, fig", "output": "fig, pear", "source": 1}]`, alpaca},
		"Alpaca as CSV": {"Instruction,Input,Output,Source\r\nSort these.,\"pear, fig\",\"fig, pear\",1\r\n", alpaca},
		"Bailian": {
			`{"chat_id": 7, "parent_chat_id": -1, "timestamp": 0.5, "input_length": 30, "output_length": 6, "type": "text", "hash_ids": [1, 2]}
			 {"chat_id": 8, "parent_chat_id": 7, "timestamp": 2.5, "input_length": 45, "output_length": 4, "type": "text", "hash_ids": [1, 2, 3]}`,
			`0s "" [] [] in 30 out 6 session 1 unused [type] []` + "\n" + `2s "" [] [] in 45 out 4 session 1 unused [type] []`,
		},
		"AIPerf": {
			`{"timestamp": 0, "text": "one", "output_length": 5} {"timestamp": 1500, "text": "two", "image": "a.png"}`,
			`0s "" ["one"] [] in 0 out 5 session 0 unused [] []` + "\n" + `1.5s "" ["two"] [] in 0 out 0 session 0 unused [image] []`,
		},
		"ShareGPT with other roles": {
			`{"conversations": [{"from": " Human ", "value": "Hi"}, {"from": "narrator", "value": "Hello"}]}`,
			`0s "" ["Hi"] ["Hello"] in 0 out 0 session 0 unused [] [a message with an unknown role is taken for an answer]`,
		},
		"a chat with its answer": {
			`{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]}`,
			`0s "" [] [] in 0 out 0 session 0 unused [] [a request ends with an assistant's message, which is sent as part of the prompt]`,
		},
		"ShareGPT with parts": {
			`{"conversations": [{"role": "user", "content": [{"type": "text", "text": "Time?"}, {"type": "image_url", "image_url": {"url": "a.png"}}]},
				{"role": "assistant", "content": [{"type": "tool_use", "name": "clock", "input": {}}]},
				{"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "9:00"}]}]}, {"role": "assistant", "content": "Nine."}]}`,
			`0s "" ["Time?" "9:00"] ["clock{}" "Nine."] in 0 out 0 session 0 unused [] [` + partLeftOut + `]`,
		},
		"ShareGPT with tools": {
			`{"tools": "[clock]", "conversations": [{"from": "human", "value": "Time?"}, {"from": "function_call", "value": "clock()", "weight": 1},
				{"from": "observation", "value": "9:00"}, {"from": "gpt", "value": "Nine."}, {"from": "human", "value": "Thanks."}]}`,
			`0s "[clock]" ["Time?" "9:00"] ["clock()" "Nine."] in 0 out 0 session 0 unused [conversations.weight] [a last question with no answer is left out]`,
		},
	} {
		if items, err := readAll(t, c.file); err != nil || describe(items) != c.want {
			t.Errorf("%s: got %v\n%s\nwant\n%s", name, err, describe(items), c.want)
		}
	}
}

func load(t *testing.T, content string, options TraceOptions) Traffic {
	t.Helper()
	f, err := Open(write(t, content), options)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = f.Close() }()
	traffic, err := f.Load(Selection{})
	if err != nil {
		t.Fatal(err)
	}
	return traffic
}

func TestARequestsLengthCountsToolsAndNamesMedia(t *testing.T) {
	got := load(t, `{"messages": [{"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "read", "arguments": "12345678"}}]},
		{"role": "user", "content": [{"type": "tool_result", "content": "1234"}, {"type": "image_url", "image_url": {"url": "a.png"}}]}]}`, TraceOptions{})
	if got.Rows[0].Prompt != 4 || !strings.Contains(fmt.Sprint(got.Notes), partLeftOut) {
		t.Errorf("got %d tokens, and %q", got.Rows[0].Prompt, got.Notes)
	}
}

func TestABlockSizeThatChangesTheUnitIsNamed(t *testing.T) {
	for options, want := range map[TraceOptions]string{
		{}: "1.5s false", {BlockSize: 256}: "25m0s true", {BlockSize: 256, Unit: time.Millisecond}: "1.5s false",
	} {
		traffic := load(t, mooncake, options)
		if got := fmt.Sprint(traffic.Rows[1].Arrival, strings.Contains(fmt.Sprint(traffic.Notes), "read as seconds")); got != want {
			t.Errorf("%+v: got %s, want %s", options, got, want)
		}
	}
}

func TestParquetReadsAsJSONDoes(t *testing.T) {
	type message struct {
		From  string `parquet:"from"`
		Value string `parquet:"value"`
	}
	type row struct {
		ID            int64     `parquet:"id"`
		System        *string   `parquet:"system,optional"`
		Conversations []message `parquet:"conversations,list"`
	}
	var file bytes.Buffer
	rows := []row{{1, new("Be brief."), []message{{"human", "Hi"}, {"gpt", "Hello"}}}, {2, nil, []message{{"human", "Élan?"}, {"gpt", "Zest"}}}}
	if err := parquet.Write(&file, rows, parquet.Compression(&parquet.Snappy)); err != nil {
		t.Fatal(err)
	}
	want := `0s "Be brief." ["Hi"] ["Hello"] in 0 out 0 session 0 unused [id] []` + "\n" + `0s "" ["Élan?"] ["Zest"] in 0 out 0 session 0 unused [id] []`
	if items, err := readAll(t, file.String()); err != nil || describe(items) != want {
		t.Errorf("got %v\n%s", err, describe(items))
	}
	if _, err := readAll(t, file.String()[:file.Len()/2]); !strings.Contains(fmt.Sprint(err), "broken Parquet") {
		t.Errorf("half a file: got %v", err)
	}
}
