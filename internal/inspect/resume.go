package inspect

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// grammars lists the fields that, whatever their value, bind the answer's text to a grammar.
var grammars = []Field{"structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar", "structural_tag"}

// answerSettings lists the further fields that resuming reads or edits.
var answerSettings = []Field{"text", "stop_sequences", "background", "store", "include"}

// Obstacle names what keeps a half-given answer from being finished by another replica, or is empty if nothing does.
func (r *Request) Obstacle() string {
	for _, m := range r.members {
		if m.role == stateful && !r.featureIsOff(m.field) {
			return string(m.field)
		}
	}
	switch {
	case r.Sequences > 1:
		return "several choices or prompts"
	case bytes.Contains(r.Value("include"), []byte("logprobs")):
		return "logprobs"
	}
	return ""
}

// featureIsOff reports whether a member has the value that leaves its feature off.
func (r *Request) featureIsOff(field Field) bool {
	switch value := r.Value(field); field {
	case "best_of":
		return integer(value) <= 1
	case "echo", "use_beam_search", "return_token_ids", "return_prompt_text":
		return !boolean(value)
	default:
		return unset(value)
	}
}

// Background reports whether the request asks for a response that runs on without its client.
func (r *Request) Background() bool { return r.Format == Responses && boolean(r.Value("background")) }

// Constrained reports whether the answer's text must obey a grammar, which an engine cannot take up in the middle.
func (r *Request) Constrained() bool {
	for _, format := range [...][]byte{r.Value(responseFormat), memberOf(r.Value("text"), "format"), memberOf(r.Value("output_config"), "format")} {
		if kind := text(memberOf(format, "type")); kind != "" && kind != "text" {
			return true
		}
	}
	return slices.ContainsFunc(grammars, func(field Field) bool { return !unset(r.Value(field)) })
}

// TakesAnswer reports whether the prompt of a chat or a completion has a place for the start of an answer.
func (r *Request) TakesAnswer() bool {
	switch {
	case r.Format == Completion:
		return r.textEnd > 0
	case r.Format != Chat || r.Messages == 0:
		return false
	case boolean(r.Value(continueFinalMessage)):
		return r.textEnd > 0
	}
	return r.Value(addGenerationPrompt) == nil || boolean(r.Value(addGenerationPrompt))
}

// Continue returns the edits that put the start of an answer into the prompt of a chat or a completion,
// or nil if the prompt has no place for it.
func (r *Request) Continue(thought, answer string) []Edit {
	escaped := jsonscan.AppendEscaped([]byte{}, []byte(answer))
	switch {
	case !r.TakesAnswer():
		return nil
	case r.Format == Completion:
		return []Edit{{field: PromptText, value: escaped, insert: r.textEnd}}
	case boolean(r.Value(continueFinalMessage)):
		if thought != "" {
			return nil
		}
		return []Edit{{field: Messages, value: escaped, insert: r.textEnd}}
	}
	message := fmt.Appendf(nil, `,{"role":"assistant","content":"%s"`, escaped)
	if thought != "" {
		message = fmt.Appendf(message, `,"reasoning":%s,"reasoning_content":%[1]s`, jsonscan.Quote(thought))
	}
	return []Edit{
		{field: Messages, value: append(message, '}'), insert: int(r.last(Messages).end) - 1},
		Set(continueFinalMessage, []byte("true")),
		Set(addGenerationPrompt, []byte("false")),
	}
}

// AppendInput returns the edit that adds items to the input of a Responses request. There is none if the input is empty
// or ends with the model's own output, with which vLLM would merge them.
func (r *Request) AppendInput(items []byte) []Edit {
	value := r.Value(input)
	if text(value) != "" {
		return []Edit{Set(input, fmt.Appendf(nil, `[{"role":"user","content":%s},%s]`, value, items))}
	}
	var last []byte
	s := jsonscan.New(value)
	for range s.Elements {
		last = s.Skip()
	}
	if kind := text(memberOf(last, "type")); last == nil || text(memberOf(last, "role")) == "assistant" || kind == "reasoning" || kind == "function_call" {
		return nil
	}
	return []Edit{{field: input, value: slices.Concat(comma, items), insert: int(r.last(input).end) - 1}}
}

// UseTokens returns the edit that has vLLM take these token ids, a JSON list, in place of the rendered prompt.
func UseTokens(ids []byte) Edit {
	return Set(kvTransfer, fmt.Appendf(nil, `{"prompt_token_ids":%s}`, ids))
}

// ForTokenize returns the edits with which /tokenize renders a chat as /v1/chat/completions does.
// Before vLLM 0.35 it takes reasoning_effort and documents only as arguments of the template.
func (r *Request) ForTokenize() []Edit {
	var members [][]byte
	effort, given := r.Value(reasoningEffort), r.Value(chatTemplateArguments)
	if effort != nil {
		members = append(members, fmt.Appendf(nil, `"enable_thinking":%t`, text(effort) != "none"))
	}
	if len(given) > 0 && given[0] == '{' && len(bytes.TrimSpace(given[1:len(given)-1])) > 0 {
		members = append(members, given[1:len(given)-1]) // Of equal keys the last counts.
	}
	before := len(members)
	for _, field := range [...]Field{reasoningEffort, "documents"} {
		if value := r.Value(field); value != nil {
			members = append(members, fmt.Appendf(nil, `%q:%s`, field, value))
		}
	}
	if r.Format != Chat || len(members) == before {
		return nil
	}
	return []Edit{Set(chatTemplateArguments, fmt.Appendf(nil, "{%s}", bytes.Join(members, comma)))}
}

// Limit returns the edit that bounds the answer to so many tokens.
func (r *Request) Limit(tokens int) Edit {
	return Set(r.limitField(), strconv.AppendInt(nil, int64(tokens), 10))
}

// Spend returns the edits that take tokens already given off the answer's bounds, which must leave at least one.
func (r *Request) Spend(tokens int) (edits []Edit) {
	if r.MaxTokens > 0 {
		edits = append(edits, r.Limit(r.MaxTokens-tokens))
	}
	if least := integer(r.Value(minTokens)); least > 0 {
		edits = append(edits, Set(minTokens, strconv.AppendInt(nil, int64(max(0, least-tokens)), 10)))
	}
	return edits
}

// Stops returns the stop strings, and whether one that is met belongs to the answer.
func (r *Request) Stops() (stops []string, included bool) {
	value := r.Value(stop)
	if r.Format == Anthropic {
		value = r.Value("stop_sequences")
	}
	if one := text(value); one != "" {
		stops = append(stops, one)
	} else if value != nil {
		s := jsonscan.New(value)
		for range s.Elements {
			if one := text(s.Skip()); one != "" {
				stops = append(stops, one)
			}
		}
	}
	return stops, boolean(r.Value(includeStop))
}

// Body returns the body as the client sent it.
func (r *Request) Body() []byte { return r.body }
