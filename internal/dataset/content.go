package dataset

import (
	"encoding/json"
	"strings"
)

const partLeftOut = "a part of a message that is neither text nor a tool's call or result, such as an image, is left out"

// content gathers the text of messages.
type content struct {
	strings.Builder
	incomplete bool // whether a part had no text to take
}

type part struct {
	Type, Text, Name string
	Input, Content   json.RawMessage
}

// partsOf reads a list of parts. A string is one part, and so is any other value, as it was written.
func partsOf(value json.RawMessage) (parts []part) {
	var text string
	if json.Unmarshal(value, &text) != nil {
		if json.Unmarshal(value, &parts) == nil {
			return parts
		}
		text = string(value)
	}
	return []part{{Type: "text", Text: text}}
}

func (c *content) add(value json.RawMessage) {
	for _, p := range partsOf(value) {
		switch p.Type {
		case "tool_use":
			c.WriteString(p.Name + string(p.Input))
		case "tool_result":
			c.addText(partsOf(p.Content)...)
		default:
			c.addText(p)
		}
	}
}

func (c *content) addText(parts ...part) {
	for _, p := range parts {
		c.WriteString(p.Text)
		c.incomplete = c.incomplete || p.Text == "" && p.Type != "text"
	}
}

// addCalls adds the names and arguments in a message's tool_calls.
func (c *content) addCalls(list json.RawMessage) {
	var calls []struct {
		Function struct {
			Name      string
			Arguments json.RawMessage
		}
	}
	_ = json.Unmarshal(list, &calls) // Most messages have none, and the server judges their form.
	for _, call := range calls {
		c.WriteString(call.Function.Name)
		c.add(call.Function.Arguments)
	}
}
