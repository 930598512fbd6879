package replicatest

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
)

// members is a JSON object, read as loosely as vLLM reads it: the last of two equal keys counts,
// and a string or a number may stand for a flag or a count.
type members map[string]json.RawMessage

func (m members) has(key string) bool { return m[key] != nil && string(m[key]) != "null" }

func (m members) into(key string, value any) bool {
	return m.has(key) && json.Unmarshal(m[key], value) == nil
}

func (m members) flag(key string) bool {
	return slices.Contains([]string{"true", "1", "1.0", "yes", "on"}, strings.ToLower(strings.Trim(string(m[key]), `"`)))
}

func (m members) count(key string) int {
	n, _ := strconv.ParseFloat(strings.Trim(string(m[key]), `"`), 64)
	return int(n)
}

func (c *Call) parse(path string) error {
	var body, options members
	if err := json.Unmarshal(bytes.TrimPrefix(c.Body, []byte("\ufeff")), &body); err != nil {
		return err
	}
	body.into("model", &c.Model)
	body.into("cache_salt", &c.Salt)
	body.into("stream_options", &options)
	if stop := ""; body.into("stop", &stop) {
		c.stops = []string{stop}
	} else {
		body.into("stop", &c.stops)
	}
	c.Stream, c.wantsIDs = body.flag("stream"), body.flag("return_token_ids")
	c.wantsUsage = options.flag("include_usage")
	c.wantsRunningUsage = c.wantsUsage && options.flag("continuous_usage_stats")
	c.chat = path == ChatPath || path == "/tokenize" && body.has("messages")

	limit := "max_tokens"
	if c.chat && body.has("max_completion_tokens") {
		limit = "max_completion_tokens"
	}
	c.MaxTokens = body.count(limit)
	if !c.chat && !body.has(limit) {
		c.MaxTokens = 16
	}
	switch {
	case body.has(limit) && c.MaxTokens < 1:
		return errors.New("max_tokens must be at least 1")
	case c.MaxTokens > 0 && body.count("min_tokens") > c.MaxTokens:
		return errors.New("min_tokens must be less than or equal to max_tokens")
	case len(options) > 0 && !c.Stream:
		return errors.New("stream options can only be defined when `stream=True`")
	case c.chat:
		if err := c.render(body); err != nil {
			return err
		}
	case !body.into("prompt", &c.Prompt) && body.into("prompt", &c.ids):
		c.Prompt = detokenize(c.ids)
	}
	if c.Prompt == "" {
		return errors.New("the prompt is empty")
	}
	c.ids = tokenize(c.Prompt)
	c.PromptTokens = len(c.ids)
	return nil
}

// TemplateTokens is what the chat template adds to a lone message.
const TemplateTokens = 3

// render applies the chat template: a mark for the role, the text, and a mark for its end.
func (c *Call) render(body members) error {
	var messages []members
	if !body.into("messages", &messages) || len(messages) == 0 {
		return errors.New("messages must be a list that is not empty")
	}
	open, prompted := body.flag("continue_final_message"), body.flag("add_generation_prompt") || !body.has("add_generation_prompt")
	if open && prompted {
		return errors.New("cannot set both `continue_final_message` and `add_generation_prompt` to True")
	}
	marks := map[string]string{"system": "§", "user": "»", "assistant": "«", "tool": "†"}
	var prompt strings.Builder
	for i, message := range messages {
		var role, text string
		var parts []struct{ Text string }
		message.into("role", &role)
		if !message.into("content", &text) && message.into("content", &parts) {
			for _, part := range parts {
				text += part.Text
			}
		}
		if c.config.Trims {
			text = strings.TrimRight(text, " \t\r\n")
		}
		prompt.WriteString(marks[role] + text)
		if !open || i < len(messages)-1 {
			prompt.WriteString("¶")
		}
	}
	if prompted {
		prompt.WriteString(marks["assistant"])
	}
	c.Prompt = prompt.String()
	return nil
}
