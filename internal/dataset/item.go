package dataset

import (
	"encoding/json"
	"math"
	"strconv"

	"github.com/kvrouter/kvrouter/internal/workload"
)

// Item is one row of a data set: a request, or a conversation. It has Turns, a Body, a Conversation, or lengths alone.
type Item struct {
	workload.Row // of a row with text, Prompt and Blocks are not set

	System  string
	Turns   []string                   // what the user says
	Answers []string                   // the recorded answer to each turn, whose length is to be matched
	Outputs []int                      // or the tokens that each turn asks for; 0 where it does not say
	Body    map[string]json.RawMessage // a whole request

	Conversation workload.Conversation // of agents

	Place
	Unused  []string // its fields that mean nothing here
	Caveats []string // where it runs otherwise than it was recorded, as a clause
	Skip    string   // why the row cannot run, as in "12 rows have …"

	// Of a capture's row.
	promptID string
	refused  bool
}

// Chat reports whether Body is a chat completion.
func (i Item) Chat() bool { return i.Body["messages"] != nil }

// Text is the text of the first request, with tools' calls and results but no media. A prompt of token ids is given as it was written.
func (i Item) Text() string { return i.content().String() }

func (i Item) content() *content {
	c := new(content)
	var messages []struct {
		Content json.RawMessage
		Calls   json.RawMessage `json:"tool_calls"`
	}
	switch {
	case i.Turns != nil:
		c.WriteString(i.System + i.Turns[0])
	case i.Body == nil:
	case json.Unmarshal(i.Body["messages"], &messages) != nil:
		c.add(i.Body["prompt"])
	default:
		for _, m := range messages {
			c.add(m.Content)
			c.addCalls(m.Calls)
		}
	}
	return c
}

// DefaultOutput is the output length of a prompt that states none, as in vllm bench serve.
const DefaultOutput = 256

// Estimate counts the tokens in text where no tokenizer is at hand.
func Estimate(bytes int) int { return (bytes + bytesPerToken - 1) / bytesPerToken }

const bytesPerToken = 4

// StatedOutput is the output length that the row gives for a turn, or 0 if it gives none.
func (i Item) StatedOutput(turn int) (length int) {
	switch {
	case turn < len(i.Outputs) && i.Outputs[turn] > 0:
		return i.Outputs[turn]
	case i.Output > 0:
		return i.Output
	}
	for _, name := range []string{"max_tokens", "max_completion_tokens"} {
		// vLLM also takes 5.0 and "5", and judges any other value itself.
		if n, err := strconv.ParseFloat(unquote(i.Body[name]), 32); err == nil && n >= 1 && n <= math.MaxInt32 {
			length = int(n)
		}
	}
	return length
}
