package agenttest

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Request returns the body of a streamed request for a script, with further members.
func Request(path, script string, maxTokens int, more map[string]any) map[string]any {
	body := object{"stream": true, "max_tokens": maxTokens, "messages": []object{{"role": "user", "content": script}}}
	switch path {
	case Chat:
		body["stream_options"] = object{"include_usage": true}
	case Responses:
		body = object{"stream": true, "max_output_tokens": maxTokens, "input": script}
	}
	for key, value := range more {
		switch {
		case key == "stop" && path == Messages:
			key = "stop_sequences"
		case key == "response_format" && path != Chat:
			key, value = map[string]string{Messages: "output_config", Responses: "text"}[path], object{"format": value}
		}
		body[key] = value
	}
	return body
}

// Answer is what a client has gathered from a stream.
type Answer struct {
	Thought, Text              string
	Calls                      []string // the arguments of each
	Finish                     string   // in the API's own words
	PromptTokens, OutputTokens int
	Error                      string // the message of the error that ended the stream
}

// Check compares an answer with the uninterrupted one. The white space that parsers pass on around thoughts and calls
// does not count. If thoughts may differ, so may the number of tokens.
func (a Answer) Check(want Answer, thoughtsDiffer bool) error {
	for _, x := range []*Answer{&a, &want} {
		x.Thought, x.Text = strings.TrimSpace(x.Thought), strings.Trim(x.Text, "\n")
	}
	if thoughtsDiffer && strings.HasSuffix(a.Thought, want.Thought) {
		a.Thought, a.OutputTokens = want.Thought, want.OutputTokens
	}
	if got, want := fmt.Sprintf("%+v", a), fmt.Sprintf("%+v", want); got != want {
		return fmt.Errorf("got %q, want %q", got, want)
	}
	return nil
}

// event has the members of any API's events.
type event struct {
	Type, ID, Text, Arguments string
	Index                     int
	Choices                   []struct {
		Delta  chatDelta
		Finish string `json:"finish_reason"`
	}
	Delta       json.RawMessage
	Usage       *usage
	Error       *struct{ Message string }
	Block       item `json:"content_block"`
	Item        item
	ItemID      string `json:"item_id"`
	OutputIndex int    `json:"output_index"`
	Sequence    int    `json:"sequence_number"`
	Response    *response
}

type chatDelta struct {
	Role, Content, Reasoning string
	Calls                    []struct {
		Index    int
		ID       string
		Function struct{ Arguments string }
	} `json:"tool_calls"`
}

type item struct {
	ID, Type, Arguments string
	Content             text
}

type response struct {
	ID, Status string
	Output     []item
	Usage      *usage
	Error      *struct{ Message string }
}

type usage struct {
	Prompt     int `json:"prompt_tokens"`
	Completion int `json:"completion_tokens"`
	Input      int `json:"input_tokens"`
	Cached     int `json:"cache_read_input_tokens"`
	Output     int `json:"output_tokens"`
}

type client struct {
	Answer
	id     string
	events int
	ended  bool
	blocks []item // each with its text so far as Content
	open   bool   // the last block
}

// Read gathers a whole stream. It fails unless the stream keeps its API's rules, and ends properly or with one error.
func Read(path, stream string) (Answer, error) {
	var c client
	take := map[string]func(*event) bool{Chat: c.takeChunk, Messages: c.takeMessageEvent, Responses: c.takeResponseEvent}[path]
	name := ""
	for line := range strings.Lines(stream) {
		field, data, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if field == "event" {
			name = data
		}
		if field != "data" {
			continue
		}
		var e event
		switch {
		case c.ended:
			return c.Answer, fmt.Errorf("%s follows the end", data)
		case data == "[DONE]" && path == Chat:
			c.ended = true
		case json.Unmarshal([]byte(data), &e) != nil || e.Type != name || !take(&e):
			return c.Answer, fmt.Errorf("%s is out of place", data)
		case e.Type != "ping":
			c.events++
		}
	}
	for _, b := range c.blocks {
		switch b.Type {
		case "text", "message":
			c.Text += string(b.Content)
		case "thinking", "reasoning":
			c.Thought += string(b.Content)
		default:
			c.Calls = append(c.Calls, string(b.Content))
		}
	}
	if !c.ended || (c.Finish == "") == (c.Error == "") {
		return c.Answer, errors.New("the stream does not end with either a finish reason or an error")
	}
	return c.Answer, nil
}

func (c *client) count(u *usage) {
	if u != nil {
		c.PromptTokens, c.OutputTokens = u.Prompt+u.Input+u.Cached, u.Completion+u.Output
	}
}

func (c *client) takeChunk(e *event) (ok bool) {
	if ok = c.Error == ""; e.Error != nil {
		c.Error = e.Error.Message
		return ok
	}
	c.id = cmp.Or(c.id, e.ID)
	c.count(e.Usage)
	for _, choice := range e.Choices {
		d := choice.Delta
		ok = ok && c.Finish == "" && (d.Role != "") == (c.events == 0)
		c.Thought, c.Text, c.Finish = c.Thought+d.Reasoning, c.Text+d.Content, choice.Finish
		for _, call := range d.Calls {
			if call.ID != "" {
				c.Calls = append(c.Calls, "")
			}
			if ok = ok && call.Index == len(c.Calls)-1; ok {
				c.Calls[call.Index] += call.Function.Arguments
			}
		}
	}
	return ok && e.ID == c.id
}

func (c *client) startBlock(index int, b item) bool {
	ok := !c.open && index == len(c.blocks) && (b.ID == "" || !slices.ContainsFunc(c.blocks, func(other item) bool { return other.ID == b.ID }))
	c.blocks, c.open = append(c.blocks, b), true
	return ok
}

// block returns the open block if it has this index, and otherwise nil.
func (c *client) block(index int) *item {
	if !c.open || index != len(c.blocks)-1 {
		return nil
	}
	return &c.blocks[index]
}

func (c *client) takeMessageEvent(e *event) bool {
	var d struct {
		Type, Text, Thinking string
		JSON                 string `json:"partial_json"`
		Stop                 string `json:"stop_reason"`
	}
	_ = json.Unmarshal(e.Delta, &d) // Most events have none.
	switch b := c.block(e.Index); {
	case e.Type == "ping":
	case e.Type == "error":
		c.Error, c.ended = e.Error.Message, true
	case e.Type == "message_start" || c.events == 0:
		return e.Type == "message_start" && c.events == 0
	case e.Type == "content_block_start":
		return c.startBlock(e.Index, e.Block)
	case e.Type == "message_delta":
		c.Finish = d.Stop
		c.count(e.Usage)
		return !c.open
	case e.Type == "message_stop":
		c.ended = true
	case b == nil:
		return false
	case e.Type == "content_block_stop":
		c.open = false
	default:
		b.Content += text(d.Text + d.Thinking + d.JSON)
		return b.Type == map[string]string{"text_delta": "text", "thinking_delta": "thinking", "signature_delta": "thinking", "input_json_delta": "tool_use"}[d.Type]
	}
	return true
}

func (c *client) takeResponseEvent(e *event) bool {
	if e.Sequence != c.events || (e.Type == "response.created") != (c.events == 0) {
		return false
	}
	if e.Response != nil {
		return c.takeResponse(e.Type, e.Response)
	}
	kind, stage, _ := strings.Cut(strings.TrimPrefix(e.Type, "response."), ".")
	switch b := c.block(e.OutputIndex); {
	case e.Type == "error":
		c.Error = e.Error.Message
		return true
	case e.Type == "response.output_item.added":
		return c.startBlock(e.OutputIndex, e.Item)
	case b == nil || cmp.Or(e.ItemID, e.Item.ID) != b.ID:
		return false
	case kind == "output_item":
		c.open = false
		return e.Item.flat() == *b
	case stage == "delta":
		var delta string
		_ = json.Unmarshal(e.Delta, &delta) // The text is compared at the block's end.
		b.Content += text(delta)
		return b.Type == map[string]string{"output_text": "message", "reasoning_text": "reasoning", "function_call_arguments": "function_call"}[kind]
	default:
		return kind == "content_part" || e.Text+e.Arguments == string(b.Content)
	}
}

func (c *client) takeResponse(kind string, r *response) bool {
	c.id = cmp.Or(c.id, r.ID)
	switch kind {
	case "response.failed":
		c.ended = true
		return r.ID == c.id && r.Error != nil && r.Error.Message == c.Error
	case "response.completed":
		c.Finish, c.ended = r.Status, !c.open
		c.count(r.Usage)
	}
	return r.ID == c.id && slices.EqualFunc(r.Output, c.blocks, func(a, b item) bool { return a.flat() == b })
}

// flat returns an item with its arguments as its Content.
func (i item) flat() item {
	return item{ID: i.ID, Type: i.Type, Content: i.Content + text(i.Arguments)}
}
