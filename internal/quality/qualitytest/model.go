// Package qualitytest serves a toy language model through the routes of vLLM that router quality uses.
package qualitytest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/zeebo/xxh3"
)

// Model reads a token for each word, and writes the tokens 0 and 1. The zero value is a faultless BF16 replica.
type Model struct {
	Error          float64 // the most by which it misjudges the odds of a token, in nats
	ErrorFrom      int     // the context from which it does so
	ExactInPrefill bool    // Only decoding has the error.
	Jitter         float64 // an error that changes with the cache salt
	BatchError     float64 // a further error while it has other requests

	Forgets, Repeats, BreaksJSON bool // faults of its own answers
	FP8, Busy                    bool // as its metrics report
	OtherTokenizer               bool
	RefusesTools                 bool // It answers 400 to a chat with tools.
	FailsFrom                    int  // the prompt length from which it answers 500
}

type request struct {
	Prompt         json.RawMessage
	Messages       []struct{ Content string }
	Tools          json.RawMessage
	Salt           string  `json:"cache_salt"`
	MaxTokens      int     `json:"max_tokens"`
	PromptLogprobs int     `json:"prompt_logprobs"`
	Allowed        []int   `json:"allowed_token_ids"`
	Seed           *uint64 // It is fatal, as it can be to vLLM on a CPU.
}

type object = map[string]any

// Start serves the model until the test ends, and returns its URL.
func (m Model) Start(t *testing.T) string {
	t.Helper()
	routes := http.NewServeMux()
	routes.HandleFunc("/health", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("/v1/models", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"data": [{"id": "toy", "max_model_len": 1200}]}`)
	})
	routes.HandleFunc("/metrics", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "vllm:num_requests_running %d\nvllm:cache_config_info{cache_dtype=%q,block_size=\"16\",num_gpu_blocks=\"999\"} 1\n",
			map[bool]int{true: 1}[m.Busy], map[bool]string{false: "auto", true: "fp8"}[m.FP8])
	})
	var running atomic.Int32
	for path, reply := range map[string]func(Model, request) object{"/tokenize": Model.tokenize, "/v1/completions": Model.complete, "/v1/chat/completions": Model.chat} {
		routes.HandleFunc(path, func(w http.ResponseWriter, r *http.Request) {
			var q request
			if json.NewDecoder(r.Body).Decode(&q) != nil || q.Seed != nil || m.FailsFrom > 0 && len(m.tokens(q)) >= m.FailsFrom {
				http.Error(w, "the engine died", http.StatusInternalServerError)
				return
			}
			if m.RefusesTools && q.Tools != nil && path == "/v1/chat/completions" {
				http.Error(w, "no tool parser is set", http.StatusBadRequest)
				return
			}
			batched := m
			if running.Add(1) > 1 {
				batched.Error += m.BatchError
			}
			runtime.Gosched() // Other requests may join.
			answer := reply(batched, q)
			running.Add(-1)
			_ = json.NewEncoder(w).Encode(answer) // The client may have left.
		})
	}
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return server.URL
}

func (q request) text() (text string) {
	_ = json.Unmarshal(q.Prompt, &text) // A chat has no prompt.
	for _, message := range q.Messages {
		text += " " + message.Content
	}
	return text
}

func (m Model) tokens(q request) (tokens []int) {
	if bytes.HasPrefix(q.Prompt, []byte("[")) {
		for id := range strings.SplitSeq(strings.Trim(string(q.Prompt), "[]"), ",") {
			token, _ := strconv.Atoi(id)
			tokens = append(tokens, token)
		}
		return tokens
	}
	for word := range strings.FieldsSeq(q.text()) {
		if m.OtherTokenizer {
			word += "."
		}
		tokens = append(tokens, 2+int(xxh3.HashString(word)%50_000))
	}
	return tokens
}

func (m Model) tokenize(q request) object { return object{"tokens": m.tokens(q)} }

// next returns the log-probabilities of 0 and 1 after a context.
func (m Model) next(q request, context []int, prefill bool) []float64 {
	draw := func(name string) float64 { // from -1 to 1
		hash := xxh3.HashStringSeed(name, uint64(len(context)))
		for _, token := range context[max(0, len(context)-40):] {
			hash = 31*hash + uint64(token)
		}
		return 2*float64(rand.NewPCG(hash, hash).Uint64())/math.MaxUint64 - 1
	}
	odds := 3*draw("odds") + m.Jitter*draw(q.Salt)
	if len(context) >= m.ErrorFrom && (!prefill || !m.ExactInPrefill) {
		odds += m.Error * draw("error")
	}
	return []float64{-math.Log1p(math.Exp(odds)), -math.Log1p(math.Exp(-odds))}
}

func (m Model) complete(q request) object {
	tokens, choice := m.tokens(q), object{}
	switch {
	case q.PromptLogprobs > 0:
		positions := make([]object, len(tokens))
		for i, token := range tokens {
			if token < 2 {
				logprobs := m.next(q, tokens[:i], true)
				positions[i] = object{"0": object{"logprob": logprobs[0]}, "1": object{"logprob": logprobs[1]}}
			}
		}
		var texts []string
		var logprobs []float64
		for _, token := range m.decode(q) {
			texts, logprobs = append(texts, token.Token), append(logprobs, token.Logprob)
		}
		choice["prompt_logprobs"], choice["logprobs"] = positions, object{"tokens": texts, "token_logprobs": logprobs}
	case q.Allowed != nil:
		logprobs := m.next(q, tokens, false)
		choice["logprobs"] = object{"top_logprobs": []object{{"token_id:0": logprobs[0], "token_id:1": logprobs[1]}}}
	default:
		random := rand.New(rand.NewPCG(xxh3.Hash(q.Prompt), 0))
		for range q.MaxTokens {
			tokens = append(tokens, map[bool]int{true: 1}[random.Float64() > math.Exp(m.next(q, tokens, false)[0])])
		}
		choice["token_ids"] = tokens[len(tokens)-q.MaxTokens:]
	}
	return object{"choices": []object{choice}}
}

func (m Model) chat(q request) object {
	message := object{"content": `{"site": "here", "count": 1}`}
	if m.BreaksJSON {
		message["content"] = `{"site": "here", "count`
	}
	if asked := regexp.MustCompile(`What is the secret (code of the \w+)`).FindStringSubmatch(q.text()); asked != nil && !m.Forgets {
		message["content"] = regexp.MustCompile(asked[1] + ` is \d+`).FindString(q.text())
	}
	if q.Tools != nil {
		message = object{"tool_calls": []object{{"function": object{"name": "order_parts", "arguments": message["content"]}}}}
	}
	return object{"choices": []object{{"message": message, "finish_reason": "length", "logprobs": object{"content": m.decode(q)}}}}
}

type decodedToken struct {
	Token   string  `json:"token"`
	Logprob float64 `json:"logprob"`
}

// decode takes the likeliest token at each step. No two steps give the same text, unless the model repeats.
func (m Model) decode(q request) (decoded []decodedToken) {
	tokens := m.tokens(q)
	for i := range q.MaxTokens {
		logprobs := m.next(q, tokens, i == 0)
		top := slices.Index(logprobs, slices.Max(logprobs))
		text := strconv.Itoa(2*i + top)
		if m.Repeats && q.Messages != nil {
			text = strconv.Itoa(i % 3)
		}
		tokens, decoded = append(tokens, top), append(decoded, decodedToken{text, logprobs[top]})
	}
	return decoded
}
