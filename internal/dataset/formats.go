package dataset

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/workload"
)

// Format is a kind of data.
type Format string

// The formats.
const (
	Prompts   Format = "prompts"   // prompts, lists of turns, whole requests or an OpenAI batch
	ShareGPT  Format = "ShareGPT"  // conversations with their recorded answers
	Trace     Format = "trace"     // lengths without text: Mooncake, Azure, BurstGPT
	Capture   Format = "capture"   // a trace that router serve recorded
	Agents    Format = "agents"    // conversations as lengths and pauses, for a closed loop: WEKA
	Generated Format = "generated" // lengths that were drawn here
)

// HasText reports whether rows bring their own text.
func (f Format) HasText() bool { return f == Prompts || f == ShareGPT }

// Item is one row of a data set: a request, or a conversation. It has Turns, a Body, a Conversation, or lengths alone.
type Item struct {
	workload.Row // of a row with text, only Output may be set

	System  string
	Turns   []string                   // what the user says
	Answers []string                   // the recorded answer to each turn, whose length is to be matched
	Body    map[string]json.RawMessage // a whole request

	Conversation workload.Conversation // of agents
	EmptyTurns   int                   // that it leaves out, for lack of input or output

	Place
	Unused []string // its fields that mean nothing here
	Skip   string   // why the row cannot run, as in "12 rows have …"
}

// Chat reports whether Body is a chat completion.
func (i Item) Chat() bool { return i.Body["messages"] != nil }

// Text is the text of the first request, without media. A prompt of token ids is given as it was written.
func (i Item) Text() string {
	if i.Turns != nil {
		return i.System + i.Turns[0]
	} else if i.Body == nil {
		return ""
	}
	var messages []struct{ Content json.RawMessage }
	if json.Unmarshal(i.Body["messages"], &messages) != nil {
		return contentText(i.Body["prompt"])
	}
	var text strings.Builder
	for _, m := range messages {
		text.WriteString(contentText(m.Content))
	}
	return text.String()
}

func contentText(content json.RawMessage) (text string) {
	var parts []struct{ Text string }
	if json.Unmarshal(content, &text) != nil && json.Unmarshal(content, &parts) != nil {
		return string(content)
	}
	var joined strings.Builder
	for _, part := range parts {
		joined.WriteString(part.Text)
	}
	return text + joined.String()
}

// TraceOptions say how to read a trace's numbers. A zero field takes the published traces' value.
type TraceOptions struct {
	BlockSize int           // tokens for each of hash_ids; 512, as in Mooncake
	Unit      time.Duration // of a numeric timestamp
}

const mooncakeBlock = 512

// detect chooses the format, and how to read each row, from the first row.
func (f *File) detect(first record, options TraceOptions) error {
	switch {
	case first.has("kvroutercapture"):
		return f.detectCapture(first)
	case first.has("requests"):
		f.Format, f.read = Agents, readWEKA
	case first.has("conversations"):
		f.Format, f.read = ShareGPT, readConversation
	case first.names("prompt", "turns", "messages", "body"):
		f.Format, f.read = Prompts, readPrompt
	case first.names(inputNames...):
		options.BlockSize = cmp.Or(options.BlockSize, mooncakeBlock)
		unit, numeric := likelyUnit(first, options.BlockSize)
		options.Unit = cmp.Or(options.Unit, unit)
		f.Format, f.Timed, f.Dated, f.Hashed = Trace, first.names(arrivalNames...), !numeric, first.names("hashids")
		f.read = func(r record) (Item, error) { return readLengths(r, f.Timed, options) }
	default:
		return errors.New(`unknown format: a row needs "prompt", "turns", "messages", "body", "conversations", "requests" or "input_length"`)
	}
	return nil
}

// likelyUnit knows a Unix time by its size. Other numbers are milliseconds in Mooncake's format, and otherwise seconds.
func likelyUnit(first record, blockSize int) (unit time.Duration, numeric bool) {
	mooncake := first.raw != nil && first.names("timestamp") && first.names("inputlength") && blockSize == mooncakeBlock
	first.fields = maps.Clone(first.fields)
	stamp, err := strconv.ParseFloat(unquote(first.take(arrivalNames...)), 64)
	for unit := time.Second; unit > 0; unit /= 1000 {
		if seconds := stamp * unit.Seconds(); seconds > 1e9 && seconds < 4e9 {
			return unit, true
		}
	}
	if mooncake {
		return time.Millisecond, err == nil
	}
	return time.Second, err == nil
}

func readLengths(r record, timed bool, options TraceOptions) (item Item, err error) {
	if timed {
		if item.Arrival, err = r.arrival(options.Unit); err != nil {
			return item, err
		}
	}
	if item.Prompt, err = r.tokens("input length", inputNames...); err != nil {
		return item, err
	}
	if item.Output, err = r.tokens("output length", outputNames...); err != nil {
		return item, err
	}
	if item.Blocks, err = r.ids("hashids"); err != nil {
		return item, err
	}
	item.BlockSize = options.BlockSize
	switch needed := (item.Prompt + item.BlockSize - 1) / item.BlockSize; {
	case item.Prompt == 0 || item.Output == 0:
		item.Skip = "no input or no output"
	case len(item.Blocks) > needed+1 && !r.has("promptbytes"): // a capture's blocks are of bytes
		return item, fmt.Errorf("%d hash_ids are too many for %d tokens in blocks of %d: give the size with --timed-trace-chunk-hash-size",
			len(item.Blocks), item.Prompt, item.BlockSize)
	default:
		item.Blocks = item.Blocks[:min(needed, len(item.Blocks))]
	}
	return item, nil
}

func readPrompt(r record) (item Item, err error) {
	if r.has("outputtokens") {
		if item.Output, err = r.tokens("output length", "outputtokens"); err != nil {
			return item, err
		}
		if item.Output == 0 {
			item.Skip = "no output"
		}
	}
	switch {
	case r.has("body"):
		if url := unquote(r.take("url")); url != "" && !strings.HasSuffix(url, "/completions") {
			item.Skip = "a url other than chat or text completions"
			return item, nil
		}
		r.take("method")
		if item.Body, err = decode[map[string]json.RawMessage](r, "body", "an object"); err == nil {
			err = checkRequest(item.Body)
		}
		return item, err
	case r.has("messages") || r.has("prompt") && (r.has("model", "maxtokens", "maxcompletiontokens", "temperature", "stream") || r.fields["prompt"][0] == '['):
		item.Body = r.raw
		delete(item.Body, "output_tokens")
		clear(r.fields)
		return item, checkRequest(item.Body)
	case r.has("turns"):
		item.Turns, err = decode[[]string](r, "turns", "a list of strings")
	default:
		item.Turns = make([]string, 1)
		item.Turns[0], err = decode[string](r, "prompt", "present, and a string")
	}
	if len(item.Turns) == 0 || slices.Contains(item.Turns, "") {
		item.Skip = "an empty prompt"
	}
	return item, err
}

func checkRequest(body map[string]json.RawMessage) error {
	if messages := body["messages"]; messages == nil && body["prompt"] == nil || messages != nil && messages[0] != '[' {
		return errors.New(`a request needs a "prompt" or a list of "messages"`)
	}
	return nil
}

func readConversation(r record) (item Item, err error) {
	type message struct{ From, Role, Value, Content string }
	messages, err := decode[[]message](r, "conversations", `a list of {"from": …, "value": …}`)
	question := ""
	for _, m := range messages {
		switch text := cmp.Or(m.Value, m.Content); strings.ToLower(cmp.Or(m.From, m.Role)) {
		case "system":
			item.System = text
		case "human", "user":
			question = text
		default:
			if question != "" && text != "" {
				item.Turns, item.Answers = append(item.Turns, question), append(item.Answers, text)
			}
			question = ""
		}
	}
	if item.Turns == nil {
		item.Skip = "no question with an answer"
	}
	return item, err
}
