package quality

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"github.com/kvrouter/kvrouter/internal/replay"
)

const (
	// maxReply holds the log-probabilities of a million tokens.
	maxReply       = 256 << 20
	requestTimeout = 15 * time.Minute
)

// replica sends requests to one vLLM server. Copies with different salts share no cached prefix.
type replica struct {
	client *http.Client
	base   *url.URL
	key    string
	model  string
	salt   string
}

func newReplica(server replay.Server, model string) (replica, error) {
	base, err := replay.ParseURL(server.URL)
	client := &http.Client{
		Transport:     &http.Transport{DialContext: server.Dial, TLSClientConfig: server.TLS, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       requestTimeout,
	}
	return replica{client: client, base: base, key: server.APIKey, model: model}, err
}

// chat is what a model is asked.
type chat struct {
	Messages       json.RawMessage `json:"messages,omitempty"`
	Tools          json.RawMessage `json:"tools,omitempty"`
	TemplateValues json.RawMessage `json:"chat_template_kwargs,omitempty"`
}

// request has the fields of every route that is used.
type request struct {
	chat
	Model            string          `json:"model"`
	Salt             string          `json:"cache_salt,omitempty"`
	Prompt           json.RawMessage `json:"prompt,omitempty"`
	AddSpecialTokens *bool           `json:"add_special_tokens,omitempty"`
	*sampling
}

// sampling states every setting that a model's generation_config.json could otherwise change.
type sampling struct {
	MaxTokens         int     `json:"max_tokens"`
	Temperature       float64 `json:"temperature"`
	TopP              float64 `json:"top_p"`
	TopK              int     `json:"top_k"`
	MinP              float64 `json:"min_p"`
	RepetitionPenalty float64 `json:"repetition_penalty"`

	IgnoreEOS      bool            `json:"ignore_eos,omitempty"`
	Logprobs       json.RawMessage `json:"logprobs,omitempty"` // true for a chat, a count for a completion
	PromptLogprobs int             `json:"prompt_logprobs,omitempty"`
	ReturnIDs      bool            `json:"return_token_ids,omitempty"`
	TokensAsIDs    bool            `json:"return_tokens_as_token_ids,omitempty"`
	AllowedTokens  []int           `json:"allowed_token_ids,omitempty"`
}

func greedy(maxTokens int) *sampling {
	return &sampling{MaxTokens: maxTokens, TopP: 1, TopK: -1, RepetitionPenalty: 1}
}

// refusal is a reply whose status is not 200.
type refusal struct {
	status  int
	message string
}

func (r refusal) Error() string { return fmt.Sprintf("status %d: %s", r.status, r.message) }

// isBadRequest reports whether a working server refused this one request.
func isBadRequest(err error) bool {
	r, _ := errors.AsType[refusal](err)
	return r.status == http.StatusBadRequest || r.status == http.StatusUnprocessableEntity
}

func post[Reply any](ctx context.Context, to replica, route string, body request) (reply Reply, err error) {
	body.Model = to.model
	if body.sampling != nil {
		body.Salt = to.salt
	}
	data, err := to.send(ctx, route, encode(body))
	if err == nil {
		err = json.Unmarshal(data, &reply)
	}
	if err != nil {
		return reply, fmt.Errorf("%s%s: %w", to.base.Host, route, err)
	}
	return reply, nil
}

// complete returns the first choice of a completion or a chat.
func complete[Choice any](ctx context.Context, to replica, route string, body request) (choice Choice, err error) {
	reply, err := post[struct{ Choices []Choice }](ctx, to, route, body)
	if err != nil || len(reply.Choices) == 0 {
		return choice, cmp.Or(err, fmt.Errorf("%s%s: the reply has no choice", to.base.Host, route))
	}
	return reply.Choices[0], nil
}

func (r replica) send(ctx context.Context, route string, body []byte) ([]byte, error) {
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, r.base.JoinPath(route).String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if call.Header.Set("Content-Type", "application/json"); r.key != "" && r.base.User == nil {
		call.Header.Set("Authorization", "Bearer "+r.key)
	}
	response, err := r.client.Do(call)
	if err != nil {
		return nil, errors.Unwrap(err) // the caller names the server
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	switch {
	case response.StatusCode != http.StatusOK:
		return nil, refusal{response.StatusCode, r.errorMessage(data)}
	case len(data) > maxReply:
		return nil, fmt.Errorf("the reply is over %d MiB", maxReply>>20)
	}
	return data, err
}

// errorMessage makes a server's words safe to print: one short line, without the key.
func (r replica) errorMessage(body []byte) string {
	var reply struct{ Error struct{ Message string } }
	_ = json.Unmarshal(body, &reply) // any other body is shown as it is
	message := cmp.Or(reply.Error.Message, string(body))
	if len(r.key) >= 8 { // a shorter key would match ordinary words
		message = strings.ReplaceAll(message, r.key, "…")
	}
	return fmt.Sprintf("%.300s", strings.Join(strings.FieldsFunc(message, func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) }), " "))
}

// tokenize returns the ids of a chat, with its template.
func (r replica) tokenize(ctx context.Context, c chat) ([]int, error) {
	return r.tokens(ctx, request{chat: c})
}

// tokenizeText returns the ids of plain text.
func (r replica) tokenizeText(ctx context.Context, text string) ([]int, error) {
	return r.tokens(ctx, request{Prompt: encode(text), AddSpecialTokens: new(false)})
}

func (r replica) tokens(ctx context.Context, body request) ([]int, error) {
	reply, err := post[struct{ Tokens []int }](ctx, r, "/tokenize", body)
	if err == nil && len(reply.Tokens) == 0 {
		err = fmt.Errorf("%s/tokenize gave no token ids", r.base.Host)
	}
	return reply.Tokens, err
}

// encode is for values that always have a JSON form.
func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}
