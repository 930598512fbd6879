package dataset

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// readPrompt reads a row that has text, and no recorded conversation.
func readPrompt(r record, timed bool, unit time.Duration) (item Item, err error) {
	if timed {
		item.Arrival, err = r.schedule(unit)
		if err != nil {
			return item, err
		}
	}
	if r.has("outputtokens", "outputlength") {
		item.Output, err = r.tokens("output length", "outputtokens", "outputlength")
		if err != nil {
			return item, err
		}
		if item.Output == 0 {
			item.Skip = "no output"
		}
	}
	switch {
	case r.has("body"):
		return item, item.readBatchRow(r)
	case r.raw != nil && (r.has("messages") || r.has("prompt") && (r.has("model", "maxtokens", "maxcompletiontokens", "temperature", "stream") || r.fields["prompt"][0] == '[')):
		return item, item.readWholeRequest(r)
	case r.has("turns"):
		err = item.readTurns(r)
	case r.names("instruction") && !r.has("prompt"):
		item.readAlpaca(r)
	case r.raw == nil:
		item.Turns = []string{r.text(textNames...)}
	default:
		name := textNames[max(0, slices.IndexFunc(textNames, func(name string) bool { return r.has(name) }))]
		item.Turns = make([]string, 1)
		item.Turns[0], err = decode[string](r, name, "present, and a string")
	}
	if len(item.Turns) == 0 || slices.Contains(item.Turns, "") {
		item.Skip = "an empty prompt"
	}
	return item, err
}

func (i *Item) readBatchRow(r record) (err error) {
	if url := unquote(r.take("url")); url != "" && !strings.HasSuffix(url, "/completions") {
		i.Skip = "a url other than chat or text completions"
		return nil
	}
	r.take("method")
	i.Body, err = decode[map[string]json.RawMessage](r, "body", "an object")
	if err != nil {
		return err
	}
	return i.checkRequest()
}

// readWholeRequest takes every field for the request's own, but for those that say how the row is to be replayed.
func (i *Item) readWholeRequest(r record) error {
	if r.text("messagemode") == "delta" {
		return errors.New(`"message_mode": "delta" is not supported: give each row the whole history`)
	}
	i.Body = map[string]json.RawMessage{}
	if r.has("extra") && json.Unmarshal(r.take("extra"), &i.Body) != nil {
		return errors.New(`"extra" must be an object`)
	}
	request := map[string]json.RawMessage{}
	for key, value := range r.raw {
		name := fieldName(key)
		if r.names(name) && !slices.Contains([]string{"timestamp", "delay", "sessionid", "outputlength", "outputtokens", "extra"}, name) {
			request[key] = value
		}
	}
	for key := range request {
		r.take(fieldName(key))
	}
	maps.Copy(request, i.Body)
	i.Body = request
	return i.checkRequest()
}

// checkRequest checks the body, and notes the model that it names.
func (i *Item) checkRequest() error {
	_ = json.Unmarshal(i.Body["model"], &i.Model) // The server judges a name that is no string.
	if messages := i.Body["messages"]; messages == nil && i.Body["prompt"] == nil || messages != nil && messages[0] != '[' {
		return errors.New(`a request needs a "prompt" or a list of "messages"`)
	}
	var messages []struct{ Role string }
	_ = json.Unmarshal(i.Body["messages"], &messages) // The server judges their form.
	if n := len(messages); n > 0 && messages[n-1].Role == "assistant" && i.Body["continue_final_message"] == nil {
		i.Caveats = append(i.Caveats, "a request ends with an assistant's message, which is sent as part of the prompt")
	}
	return nil
}

// readTurns reads MT-Bench's list of strings, or AIPerf's of objects.
func (i *Item) readTurns(r record) error {
	list := r.take("turns")
	if json.Unmarshal(list, &i.Turns) == nil {
		return nil
	}
	var turns []struct {
		Role, Text string
		Output     int `json:"output_length"`
	}
	if json.Unmarshal(list, &turns) != nil {
		return errors.New(`"turns" must be a list of strings, or of {"text": …}`)
	}
	i.Turns, i.Unused = nil, unusedInside("turns", list, "role", "text", "output_length")
	for _, turn := range turns {
		switch {
		case turn.Output < 0 || turn.Output > maxTokens:
			return fmt.Errorf("a turn's output length is %d: want a number from 0 to %d", turn.Output, maxTokens)
		case turn.Role == "system":
			i.System = paragraphs(i.System, turn.Text)
		case turn.Role == "" || turn.Role == "user":
			i.Turns, i.Outputs = append(i.Turns, turn.Text), append(i.Outputs, turn.Output)
		default:
			i.Caveats = append(i.Caveats, "a turn whose role is neither user nor system is left out")
		}
	}
	return nil
}

// readAlpaca reads an instruction with its input. The recorded answer gives only the output length.
func (i *Item) readAlpaca(r record) {
	i.System, i.Turns = r.text("system"), []string{paragraphs(r.text("instruction"), r.text("input", "context"))}
	if i.Output == 0 {
		i.Output = Estimate(len(r.text("output", "response")))
	}
}

// readConversation reads ShareGPT. Tool definitions join the system prompt, a tool call is an answer, and its result is the next question.
func readConversation(r record) (item Item, err error) {
	name := conversationNames[max(0, slices.IndexFunc(conversationNames, func(name string) bool { return r.has(name) }))]
	item.Unused = unusedInside(name, r.fields[name], "from", "role", "value", "content", "tool_calls")
	type message struct {
		From, Role     string
		Value, Content json.RawMessage
		Calls          json.RawMessage `json:"tool_calls"`
	}
	messages, err := decode[[]message](r, name, `a list of {"from": …, "value": …}`)
	item.System = r.text("system")
	question := ""
	for _, m := range messages {
		var said content
		if said.add(m.Value); said.Len() == 0 {
			said.add(m.Content)
		}
		if said.incomplete {
			item.Caveats = append(item.Caveats, partLeftOut)
		}
		text := said.String()
		if len(m.Calls) > len("null") {
			text = paragraphs(text, string(m.Calls))
		}
		role := fieldName(cmp.Or(m.From, m.Role))
		asks := slices.Contains([]string{"human", "user", "tool", "observation", "function", "functionresponse", "toolresponse"}, role)
		if !asks && !slices.Contains([]string{"system", "gpt", "assistant", "chatgpt", "bing", "bard", "model", "functioncall", "toolcall"}, role) {
			item.Caveats = append(item.Caveats, "a message with an unknown role is taken for an answer")
		}
		switch last := len(item.Answers) - 1; {
		case role == "system":
			item.System = paragraphs(item.System, text)
		case asks:
			question = paragraphs(question, text)
		case text == "":
		case question != "":
			item.Turns, item.Answers, question = append(item.Turns, question), append(item.Answers, text), ""
		case last >= 0:
			item.Answers[last] = paragraphs(item.Answers[last], text)
		default:
			item.Caveats = append(item.Caveats, "an answer before the first question is left out")
		}
	}
	if tools := r.text("tools"); tools != "[]" {
		item.System = paragraphs(item.System, tools)
	}
	if item.Turns == nil {
		item.Skip = "no question with an answer"
	} else if question != "" {
		item.Caveats = append(item.Caveats, "a last question with no answer is left out")
	}
	return item, err
}

func paragraphs(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "\n\n" + b
}
