package inspect

import (
	"slices"
	"strconv"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// Obstacle names the field that keeps a half-given answer from being continued, or is empty if none does.
func (r *Request) Obstacle() string {
	if !r.Format.HasChoices() {
		return "this API"
	}
	for _, m := range r.members {
		if m.role == stateful && !r.featureIsOff(m.field) {
			return string(m.field)
		}
	}
	format := r.Value(responseFormat)
	continues := boolean(r.Value(continueFinalMessage))
	switch {
	case r.Sequences > 1:
		return "several choices or prompts"
	case !unset(r.Value(tools)) && text(r.Value(toolChoice)) != "none":
		return string(tools)
	case format != nil && text(memberOf(format, "type")) != "text":
		return string(responseFormat)
	case r.Format == Completion && r.textEnd == 0:
		return "a prompt of token ids"
	case r.Format == Chat && (r.Messages == 0 || continues && r.textEnd == 0):
		return string(Messages)
	case r.Format == Chat && !continues && r.Value(addGenerationPrompt) != nil && !boolean(r.Value(addGenerationPrompt)):
		return string(addGenerationPrompt)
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

// Continue returns the edits that put the start of an answer into the prompt. The request must have no Obstacle.
func (r *Request) Continue(answer []byte) []Edit {
	escaped := jsonscan.AppendEscaped([]byte{}, answer)
	switch {
	case r.Format == Completion:
		return []Edit{{field: PromptText, value: escaped, insert: r.textEnd}}
	case boolean(r.Value(continueFinalMessage)):
		return []Edit{{field: Messages, value: escaped, insert: r.textEnd}}
	}
	message := slices.Concat([]byte(`,{"role":"assistant","content":"`), escaped, []byte(`"}`))
	return []Edit{
		{field: Messages, value: message, insert: int(r.last(Messages).end) - 1},
		Set(continueFinalMessage, []byte("true")),
		Set(addGenerationPrompt, []byte("false")),
	}
}

// Spend returns the edits that take tokens already given off the answer's bounds, which must leave at least one.
func (r *Request) Spend(tokens int) (edits []Edit) {
	if r.MaxTokens > 0 {
		edits = append(edits, Set(r.limitField(), strconv.AppendInt(nil, int64(r.MaxTokens-tokens), 10)))
	}
	if least := integer(r.Value(minTokens)); least > 0 {
		edits = append(edits, Set(minTokens, strconv.AppendInt(nil, int64(max(0, least-tokens)), 10)))
	}
	return edits
}

// Stops returns the stop strings, and whether one that is met belongs to the answer.
func (r *Request) Stops() (stops []string, included bool) {
	value := r.Value(stop)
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
