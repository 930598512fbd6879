package dialect

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// plan gives the prompt as token ids, since vLLM takes a last assistant turn in Messages for a finished one.
// Only a chat can be tokenized, so the request is reworded as vLLM rewords it. That depends on settings of the replica
// which it does not publish. The right wording is the one with as many tokens as the stream's first event has reported.
func (d messages) plan(t *Transcript, replica Replica) (continuation, error) {
	var request messagesRequest
	if t.request.Media > 0 || json.Unmarshal(t.request.Body(), &request) != nil {
		return continuation{}, notContinued("the prompt cannot be given as token ids")
	}
	for _, body := range request.chats() {
		chat, err := inspect.Parse(body, inspect.Chat)
		if err != nil {
			return continuation{}, notContinued(err.Error())
		}
		prompt, err := chatRenderer(replica, &chat).tokenize(nil)
		if errors.Is(err, ErrNotContinued) || err == nil && len(prompt) != d.promptTokens(t.opening.Bytes) {
			continue
		}
		if err != nil {
			return continuation{}, err
		}
		c, err := continueChat(t, replica, &chat, prompt)
		return c.asTokens(), err
	}
	return continuation{}, notContinued("the replica renders the prompt in an unknown way")
}

// messagesRequest is the part of a Messages request that shapes its prompt.
type messagesRequest struct {
	Model    string
	System   content
	Messages []struct {
		Role    string
		Content content
	}
	Tools []struct {
		toolFunction
		Schema json.RawMessage `json:"input_schema"`
	}
	Thinking          struct{ Type string }
	Output            struct{ Effort string } `json:"output_config"`
	TemplateArguments json.RawMessage         `json:"chat_template_kwargs"`
}

// content is a list of blocks, for which a string may stand.
type content struct {
	blocks   []contentBlock
	isString bool
}

type contentBlock struct {
	Type, Text, Thinking, ID, Name string
	Input                          json.RawMessage
	CallID                         string `json:"tool_use_id"`
	Content                        content
}

func (c *content) UnmarshalJSON(data []byte) error {
	c.isString = data[0] == '"'
	if !c.isString {
		return json.Unmarshal(data, &c.blocks)
	}
	c.blocks = []contentBlock{{Type: "text"}}
	return json.Unmarshal(data, &c.blocks[0].Text)
}

func (c content) texts() (all []string) {
	for _, b := range c.blocks {
		if b.Type == "text" {
			all = append(all, b.Text)
		}
	}
	return all
}

func (c content) systemText() string {
	return strings.Join(slices.DeleteFunc(c.texts(), func(text string) bool { return strings.HasPrefix(text, inspect.BillingPrefix) }), "")
}

type chatRequest struct {
	Model             string          `json:"model,omitempty"`
	Messages          []chatMessage   `json:"messages"`
	Tools             []chatTool      `json:"tools,omitempty"`
	Effort            string          `json:"reasoning_effort,omitempty"`
	TemplateArguments json.RawMessage `json:"chat_template_kwargs,omitempty"`
}

type chatMessage struct {
	Role      string          `json:"role"`
	Content   json.RawMessage `json:"content,omitempty"`
	Reasoning string          `json:"reasoning,omitempty"`
	Calls     []chatTool      `json:"tool_calls,omitempty"`
	CallID    string          `json:"tool_call_id,omitempty"`
}

// chatTool is a tool, or a call of one.
type chatTool struct {
	ID       string       `json:"id,omitempty"`
	Type     string       `json:"type"`
	Function toolFunction `json:"function"`
}

type toolFunction struct {
	Name         string          `json:"name"`
	Description  *string         `json:"description,omitempty"`
	Parameters   json.RawMessage `json:"parameters,omitempty"`
	Strict       *bool           `json:"strict,omitempty"`
	DeferLoading *bool           `json:"defer_loading,omitempty"`
	Arguments    string          `json:"arguments,omitempty"`
}

// chats returns the bodies of the chats that the request may stand for.
func (r *messagesRequest) chats() (bodies [][]byte) {
	efforts := []string{r.Output.Effort}
	if r.Thinking.Type == "disabled" {
		efforts = []string{"none", "low"}
	}
	chat := chatRequest{Model: r.Model, TemplateArguments: r.TemplateArguments}
	for _, tool := range r.Tools {
		tool.Parameters = tool.Schema
		if jsonscan.Find(tool.Schema, "type") == nil {
			tool.Parameters = withMember(tool.Schema, "type", []byte(`"object"`))
		}
		chat.Tools = append(chat.Tools, chatTool{Type: "function", Function: tool.toolFunction})
	}
	for _, mergeSystem := range []bool{false, true} {
		chat.Messages = r.turns(mergeSystem)
		for _, chat.Effort = range efforts {
			if body, err := json.Marshal(chat); err == nil && !slices.ContainsFunc(bodies, func(b []byte) bool { return string(b) == string(body) }) {
				bodies = append(bodies, body)
			}
		}
	}
	return bodies
}

// turns returns the chat's messages. Where a template allows only one system message, vLLM merges all into the first.
func (r *messagesRequest) turns(mergeSystem bool) (all []chatMessage) {
	var system strings.Builder
	system.WriteString(r.System.systemText())
	for _, m := range r.Messages {
		switch {
		case m.Role != "system":
			all = appendTurn(all, m.Role, m.Content)
		case mergeSystem:
			system.WriteString(m.Content.systemText())
		case m.Content.systemText() != "":
			all = append(all, chatMessage{Role: m.Role, Content: jsonscan.Quote(m.Content.systemText())})
		}
	}
	if system.Len() > 0 {
		all = slices.Insert(all, 0, chatMessage{Role: "system", Content: jsonscan.Quote(system.String())})
	}
	return all
}

// appendTurn adds the results of tools that a turn holds, and then the rest of it.
func appendTurn(all []chatMessage, role string, c content) []chatMessage {
	turn := chatMessage{Role: role}
	for _, b := range c.blocks {
		switch b.Type {
		case "thinking":
			turn.Reasoning += b.Thinking
		case "tool_use":
			call := toolFunction{Name: b.Name, Arguments: cmp.Or(string(b.Input), "{}")}
			turn.Calls = append(turn.Calls, chatTool{ID: b.ID, Type: "function", Function: call})
		case "tool_result":
			all = append(all, chatMessage{Role: "tool", CallID: b.CallID, Content: jsonscan.Quote(strings.Join(b.Content.texts(), "\n"))})
		}
	}
	texts := slices.DeleteFunc(c.texts(), func(text string) bool { return text == "" && !c.isString })
	switch {
	case len(texts) == 1:
		turn.Content = jsonscan.Quote(texts[0])
	case len(texts) > 1:
		for i, text := range texts {
			texts[i] = `{"type":"text","text":` + string(jsonscan.Quote(text)) + `}`
		}
		turn.Content = []byte("[" + strings.Join(texts, ",") + "]")
	case role == "user":
		return all
	}
	return append(all, turn)
}
