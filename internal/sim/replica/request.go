package replica

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const maxBody = 256 << 20

// request is the body of a chat, a completion or a call of /tokenize. Like vLLM, it lets unknown fields pass.
type request struct {
	Model    string          `json:"model"`
	Prompt   prompt          `json:"prompt"`
	Messages []message       `json:"messages"`
	Tools    json.RawMessage `json:"tools"`

	AddSpecialTokens     *boolean `json:"add_special_tokens"`
	AddGenerationPrompt  *boolean `json:"add_generation_prompt"`
	ContinueFinalMessage boolean  `json:"continue_final_message"`
	CacheSalt            string   `json:"cache_salt"`
	SessionID            string   `json:"session_id"`

	Transfer *transferParams `json:"kv_transfer_params"`

	MaxTokens           *integer `json:"max_tokens"`
	MaxCompletionTokens *integer `json:"max_completion_tokens"`
	N                   *integer `json:"n"`
	IgnoreEOS           boolean  `json:"ignore_eos"`
	Stop                texts    `json:"stop"`

	Stream         boolean `json:"stream"`
	ReturnTokenIDs boolean `json:"return_token_ids"`
	StreamOptions  *struct {
		IncludeUsage boolean `json:"include_usage"`
		Continuous   boolean `json:"continuous_usage_stats"`
	} `json:"stream_options"`
}

type message struct {
	Role      string          `json:"role"`
	Content   content         `json:"content"`
	ToolCalls json.RawMessage `json:"tool_calls"`
}

func readRequest(w http.ResponseWriter, r *http.Request) (*request, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		return nil, err
	}
	var req request
	return &req, json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), &req)
}

// tokens renders the messages in the chat template, or else the prompt.
func (r *request) tokens(chat bool) ([]int32, error) {
	if !chat {
		if r.Prompt.ids != nil {
			return r.Prompt.ids, nil
		} else if r.AddSpecialTokens.or(true) {
			return tokenize([]int32{beginToken}, r.Prompt.text), nil
		}
		return tokenize([]int32{}, r.Prompt.text), nil
	}
	if len(r.Messages) == 0 {
		return nil, errors.New("messages must hold at least one message")
	}
	opensTurn := r.AddGenerationPrompt.or(true)
	if opensTurn && bool(r.ContinueFinalMessage) {
		return nil, refusal("Cannot set both `continue_final_message` and `add_generation_prompt` to True.")
	}
	header := func(ids []int32, role string) []int32 { return append(tokenize(ids, role), headerToken) }
	ids := tokenize([]int32{beginToken}, unlessNull(r.Tools))
	for _, m := range r.Messages {
		ids = tokenize(header(ids, m.Role), string(m.Content))
		ids = append(tokenize(ids, unlessNull(m.ToolCalls)), endToken)
	}
	if opensTurn {
		return header(ids, "assistant"), nil
	} else if r.ContinueFinalMessage {
		return ids[:len(ids)-1], nil
	}
	return ids, nil
}

// maxTokens returns the limit on output that applies, 0 if there is none, or why the request cannot be answered.
func (r *request) maxTokens(chat bool, promptTokens, limit int) (int, error) {
	const completionDefault = 16
	most := r.MaxTokens
	if chat {
		most = cmp.Or(r.MaxCompletionTokens, most)
	} else if most == nil {
		most = new(integer(min(completionDefault, limit)))
	}
	switch {
	case !chat && r.Prompt.text == "" && len(r.Prompt.ids) == 0:
		return 0, refusal("Either prompt or prompt_embeds must be provided and non-empty.")
	case r.StreamOptions != nil && !bool(r.Stream):
		return 0, refusal("Stream options can only be defined when `stream=True`.")
	case r.N != nil && *r.N != 1:
		return 0, errors.New("the simulator makes one choice: n must be 1")
	case slices.Contains(r.Stop, ""):
		return 0, refusal("stop cannot contain an empty string.")
	case most != nil && *most < 1:
		return 0, refusal(fmt.Sprintf("max_tokens must be at least 1, got %d.", *most))
	case most != nil && int(*most) > limit:
		return 0, refusal(fmt.Sprintf("max_tokens=%d cannot be greater than max_model_len=%d. Please request fewer output tokens.", *most, limit))
	case promptTokens > limit:
		return 0, refusal(fmt.Sprintf("This model's maximum context length is %d tokens. However, your prompt contains at least %d input tokens, "+
			"which exceeds this limit even without any output tokens. Please reduce the length of the input prompt.", limit, limit+1))
	case promptTokens == limit:
		return 0, refusal(fmt.Sprintf("Input length (%d) exceeds model's maximum context length (%d).", promptTokens, limit))
	case most == nil:
		return 0, nil
	}
	return int(*most), nil
}

// mentions reports whether the prompt or a message contains text, which must not be empty to count.
func (r *request) mentions(text string) bool {
	return text != "" && (strings.Contains(r.Prompt.text, text) ||
		slices.ContainsFunc(r.Messages, func(m message) bool { return strings.Contains(string(m.Content), text) }))
}

// refusal is an error in vLLM's own words, which clients match.
type refusal string

func (r refusal) Error() string { return string(r) }

func unlessNull(raw json.RawMessage) string {
	if string(raw) == "null" {
		return ""
	}
	return string(raw)
}

// boolean and integer are read as loosely as vLLM reads them.
type (
	boolean bool
	integer int
)

func (b *boolean) or(fallback bool) bool {
	if b == nil {
		return fallback
	}
	return bool(*b)
}

func (b *boolean) UnmarshalJSON(data []byte) error {
	switch strings.ToLower(strings.Trim(string(data), `"`)) {
	case "true", "1", "1.0", "t", "y", "yes", "on":
		*b = true
	case "false", "0", "0.0", "f", "n", "no", "off", "null":
		*b = false
	default:
		return fmt.Errorf("%.40s is not a valid boolean", data)
	}
	return nil
}

func (n *integer) UnmarshalJSON(data []byte) error {
	value, err := strconv.ParseFloat(strings.Trim(string(data), `"`), 64)
	if err != nil || value != math.Trunc(value) || math.Abs(value) > math.MaxInt32 {
		return fmt.Errorf("%.40s is not a valid integer", data)
	}
	*n = integer(value)
	return nil
}

// texts is a string or a list of them.
type texts []string

func (t *texts) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		*t = texts{""}
		return json.Unmarshal(data, &(*t)[0])
	}
	return json.Unmarshal(data, (*[]string)(t))
}

// prompt is text or token ids, alone or as a list of one.
type prompt struct {
	text string
	ids  []int32
}

func (p *prompt) UnmarshalJSON(data []byte) error {
	*p = prompt{}
	if data[0] != '[' {
		return json.Unmarshal(data, &p.text)
	} else if json.Unmarshal(data, &p.ids) == nil {
		return nil
	}
	var list []json.RawMessage
	if json.Unmarshal(data, &list) != nil || len(list) != 1 {
		return errors.New("the simulator takes one prompt a request")
	}
	p.ids = nil
	if list[0][0] == '[' {
		return json.Unmarshal(list[0], &p.ids)
	}
	return json.Unmarshal(list[0], &p.text)
}

// content is a string or a list of text parts.
type content string

func (c *content) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(c))
	}
	var parts []struct{ Type, Text string }
	if err := json.Unmarshal(data, &parts); err != nil {
		return err
	}
	lines := make([]string, len(parts))
	for i, part := range parts {
		lines[i] = part.Text
		if part.Type != "text" {
			return fmt.Errorf("the simulated model takes text, not %.40q", part.Type)
		}
	}
	*c = content(strings.Join(lines, "\n"))
	return nil
}
