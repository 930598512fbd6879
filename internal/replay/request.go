package replay

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/dataset"
)

// Fields are members of a request's body.
type Fields = map[string]json.RawMessage

// request is ready to send.
type request struct {
	path, id      string
	body          []byte
	input, output int // the lengths that are meant; 0 when unknown
	choices       int // 0 when the request does not say
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// marshal encodes values that cannot fail to encode.
func marshal[T int | bool | string | []message | Fields](value T) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}

func promptFields(model, path, text string) Fields {
	if isChat(path) {
		return Fields{"model": marshal(model), "messages": marshal([]message{{"user", text}})}
	}
	return Fields{"model": marshal(model), "prompt": marshal(text)}
}

// conversation makes the requests of one row, turn by turn.
type conversation struct {
	row
	bench   *Bench
	index   int    // its place in the run
	pass    int    // how often the data has started over
	salt    string // empty with a warm cache
	history []message
}

func (c *conversation) turns() int { return max(1, min(c.bench.options.Turns, len(c.Turns))) }

// request makes a turn's request. For any turn but the first, answer is the model's last one.
func (c *conversation) request(turn int, answer string) request {
	o := c.bench.options
	model, _ := c.bench.modelFor(c.Item)
	r := request{path: c.bench.path, input: c.Prompt, output: cmp.Or(o.OutputTokens, c.Output)}
	var fields Fields
	switch {
	case c.Body != nil:
		fields = c.whole(&r)
	case c.Turns == nil:
		fields = promptFields(model, r.path, c.bench.write(c.Row, c.index, o.Seed+uint64(c.pass)<<32))
	case isChat(r.path):
		if turn > 0 {
			c.history = append(c.history, message{"assistant", answer})
		} else if c.System != "" {
			c.history = append(c.history, message{"system", c.System})
		}
		c.history = append(c.history, message{"user", c.Turns[turn]})
		fields = Fields{"model": marshal(model), "messages": marshal(c.history)}
	case c.System != "":
		fields = promptFields(model, r.path, c.System+"\n\n"+c.Turns[0])
	default:
		fields = promptFields(model, r.path, c.Turns[0])
	}
	if c.Body == nil {
		r.output = c.outputLength(turn, o)
		fields["max_tokens"] = marshal(r.output)
	}
	if o.IgnoreEOS {
		fields["ignore_eos"] = marshal(true)
	}
	maps.Copy(fields, o.Extra)
	r.choices, _ = strconv.Atoi(string(fields["n"]))
	if own := fields["cache_salt"]; c.salt != "" && own != nil {
		fields["cache_salt"] = marshal(fmt.Sprintf("%s-%x", c.salt, xxh3.Hash(own)))
	} else if c.salt != "" {
		fields["cache_salt"] = marshal(c.salt)
	}
	fields["stream"], fields["stream_options"] = marshal(true), json.RawMessage(`{"include_usage":true}`)
	r.body = marshal(fields)
	if o.RequestID != "" {
		r.id = fmt.Sprintf("%s%d-%d", o.RequestID, c.index, turn+1)
	}
	return r
}

// whole adapts a request from a file: its model if it must be, and its output length if one is set.
func (c *conversation) whole(r *request) Fields {
	fields := maps.Clone(c.Body)
	r.path = c.bench.pathOf(c.Item)
	if !c.bench.keepsModel(c.Item) {
		fields["model"] = marshal(c.bench.client.Model)
	}
	if r.output > 0 {
		delete(fields, "max_completion_tokens")
		fields["max_tokens"] = marshal(r.output)
	}
	r.output = c.outputLength(0, c.bench.options)
	return fields
}

func (b *Bench) pathOf(item dataset.Item) string {
	switch {
	case item.Body == nil || item.Chat() == isChat(b.path):
		return b.path
	case item.Chat():
		return ChatPath
	}
	return TextPath
}

// modelFor is the row's own model if the server has it and the user named none, and otherwise the run's.
func (b *Bench) modelFor(item dataset.Item) (model string, own bool) {
	if !b.client.modelGiven && slices.Contains(b.client.models, item.Model) {
		return item.Model, true
	}
	return b.client.Model, false
}

func (b *Bench) keepsModel(item dataset.Item) bool {
	_, own := b.modelFor(item)
	return own
}

// outputLength is the number of tokens that a turn asks for, or 0 if it sets no limit.
func (r row) outputLength(turn int, o Options) int {
	switch length := cmp.Or(o.OutputTokens, r.StatedOutput(turn)); {
	case length > 0 || r.Body != nil:
		return length
	case r.answerTokens != nil:
		return r.answerTokens[turn]
	}
	return dataset.DefaultOutput
}
