package quality

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/kvrouter/kvrouter/internal/replay"
)

// leastLogprob bounds one token's loss, since vLLM gives -9999 for a probability of zero.
const leastLogprob = -50

// continuedTokens are decoded after each forced answer.
const continuedTokens = 16

// score is a model's opinion at one position of a text that it was forced through.
type score struct {
	logprob    float64 // of the forced token
	top        string  // the likeliest token
	topLogprob float64
}

// newScore reads the log-probabilities at one position. Of tokens that tie, it always takes the same.
func newScore(logprobs map[string]float64, forced string) (s score, ok bool) {
	s.logprob, ok = logprobs[forced]
	s.logprob, s.topLogprob = max(s.logprob, leastLogprob), math.Inf(-1)
	for _, token := range slices.Sorted(maps.Keys(logprobs)) {
		if logprobs[token] > s.topLogprob {
			s.top, s.topLogprob = token, logprobs[token]
		}
	}
	return s, ok
}

// sampleAnswer draws an answer from the model's own distribution. Another model's mean extra loss on such answers is the
// Kullback-Leibler divergence between the two. A greedy answer would reward a model for being too sure.
// It sends no seed, because vLLM 0.32 on a CPU dies when it prefills a seeded request in several steps.
func (r replica) sampleAnswer(ctx context.Context, prompt []int, maxTokens int) ([]int, error) {
	settings := greedy(maxTokens)
	settings.Temperature, settings.ReturnIDs = 1, true
	choice, err := complete[struct {
		Text string
		IDs  []int `json:"token_ids"`
	}](ctx, r, replay.TextPath, request{Prompt: encode(prompt), sampling: settings})
	if err != nil || choice.IDs != nil || choice.Text == "" {
		return choice.IDs, err
	}
	return r.tokenizeText(ctx, choice.Text) // older versions of vLLM return no ids
}

// scoreAtOnce scores an answer in one prefill, and then decodes a few tokens more, which must read the cache.
func (r replica) scoreAtOnce(ctx context.Context, prompt, answer []int) (scores []score, continued []decodedToken, err error) {
	settings := greedy(continuedTokens)
	settings.PromptLogprobs, settings.Logprobs, settings.IgnoreEOS = 1, encode(1), true
	choice, err := complete[struct {
		Positions []json.RawMessage `json:"prompt_logprobs"`
		Logprobs  struct {
			Tokens []string
			Values []float64 `json:"token_logprobs"`
		}
	}](ctx, r, replay.TextPath, request{Prompt: encode(slices.Concat(prompt, answer)), sampling: settings})
	if err != nil {
		return nil, nil, err
	}
	for i := range min(len(choice.Logprobs.Tokens), len(choice.Logprobs.Values)) {
		continued = append(continued, decodedToken{choice.Logprobs.Tokens[i], choice.Logprobs.Values[i]})
	}
	missing := fmt.Errorf("%s does not return prompt_logprobs for every token: it must be a real vLLM replica", r.base.Host)
	if len(choice.Positions) != len(prompt)+len(answer) {
		return nil, nil, missing
	}
	scores = make([]score, len(answer))
	for i, position := range choice.Positions[len(prompt):] {
		var entries map[string]struct{ Logprob float64 }
		_ = json.Unmarshal(position, &entries) // if it fails, the forced token is missing
		logprobs := map[string]float64{}
		for token, entry := range entries {
			logprobs[token] = entry.Logprob
		}
		var ok bool
		scores[i], ok = newScore(logprobs, strconv.Itoa(answer[i]))
		if !ok {
			return nil, nil, missing
		}
	}
	return scores, continued, nil
}

// scoreByToken scores an answer with a request for each token, so that the engine reads what came before from its prefix cache.
// vLLM reports log-probabilities from before allowed_token_ids applies.
func (r replica) scoreByToken(ctx context.Context, prompt, answer []int) ([]score, error) {
	text, scores := slices.Concat(prompt, answer), make([]score, len(answer))
	for i, token := range answer {
		settings := greedy(1)
		settings.Logprobs, settings.TokensAsIDs, settings.AllowedTokens = encode(1), true, []int{token}
		choice, err := complete[struct {
			Logprobs struct {
				Top []map[string]float64 `json:"top_logprobs"`
			}
		}](ctx, r, replay.TextPath, request{Prompt: encode(text[:len(prompt)+i]), sampling: settings})
		if err != nil {
			return nil, err
		}
		ok := len(choice.Logprobs.Top) == 1
		if ok {
			scores[i], ok = newScore(choice.Logprobs.Top[0], "token_id:"+strconv.Itoa(token))
		}
		if !ok {
			return nil, fmt.Errorf("%s does not return the log-probability of a forced token", r.base.Host)
		}
	}
	return scores, nil
}

// answer is a model's own greedy reply to a chat.
type answer struct {
	Message struct {
		Content   string
		ToolCalls []toolCall `json:"tool_calls"`
	}
	FinishReason string `json:"finish_reason"`
	Logprobs     struct{ Content []decodedToken }
}

type decodedToken struct {
	Token   string
	Logprob float64
}

type toolCall struct {
	Function struct{ Name, Arguments string }
}

func (r replica) answer(ctx context.Context, c chat, maxTokens int) (answer, error) {
	settings := greedy(maxTokens)
	settings.Logprobs = encode(true)
	return complete[answer](ctx, r, replay.ChatPath, request{chat: c, sampling: settings})
}

// gap is how far one side was from the baseline on one prompt. Each field is a sum over tokens.
type gap struct {
	agreement, extraLoss, change sum
	// These two compare the likeliest token's log-probability: in the forced text, and in decoding.
	forcedTopChange, decodedTopChange sum
}

func newGap(baseline, other []score, baselineText, otherText []decodedToken) (g gap) {
	for i, b := range baseline {
		o := other[i]
		g.agreement.add(indicator(o.top == b.top))
		g.extraLoss.add(b.logprob - o.logprob)
		g.change.add(math.Abs(b.logprob - o.logprob))
		g.forcedTopChange.add(math.Abs(b.topLogprob - o.topLogprob))
	}
	// Two greedy texts have the same context up to and including the token at which they part. The first token comes from the prefill.
	for i := 1; i < min(len(baselineText), len(otherText)) && baselineText[i-1].Token == otherText[i-1].Token; i++ {
		g.decodedTopChange.add(math.Abs(baselineText[i].Logprob - otherText[i].Logprob))
	}
	return g
}
