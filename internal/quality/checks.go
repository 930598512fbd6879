package quality

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// The names of the checks that an answer passes or fails.
const (
	Retrieval = "retrieval"
	ToolCalls = "tool_calls"
	ValidJSON = "json"
	NoRepeats = "no_repeats"
)

func checkNames() []string { return []string{Retrieval, ToolCalls, ValidJSON, NoRepeats} }

// taskTokens is enough for the answer to any task.
const taskTokens = 64

// task is a question whose answer a program can judge.
type task struct {
	check    string
	question string
	tools    json.RawMessage
	passes   func(answer) bool
}

// fact is a sentence to hide in a long text.
type fact struct {
	place string
	code  int
}

func (f fact) String() string {
	return fmt.Sprintf("The secret code of the %s is %d.", f.place, f.code)
}

// newFacts returns facts that look alike, so that finding one takes more than finding a number.
func newFacts(random *rand.Rand) (facts []fact) {
	places := strings.Fields("harbour library orchard castle bakery museum lighthouse stadium factory theatre airport hospital")
	for _, i := range random.Perm(len(places))[:3] {
		facts = append(facts, fact{places[i], 100_000 + random.IntN(900_000)})
	}
	return facts
}

const orderTool = `[{"type": "function", "function": {"name": "order_parts", "description": "Order parts for a site.", "parameters":
	{"type": "object", "properties": {"site": {"type": "string"}, "count": {"type": "integer"}}, "required": ["site", "count"]}}}]`

// newTasks asks about a text that contains the fact.
func newTasks(f fact) []task {
	count := 2 + f.code%97
	return []task{
		{Retrieval, fmt.Sprintf("What is the secret code of the %s in the text above? Answer with the number.", f.place), nil,
			func(a answer) bool {
				return strings.Contains(strings.ReplaceAll(a.Message.Content, ",", ""), fmt.Sprint(f.code))
			}},
		{ValidJSON, fmt.Sprintf(`The %s needs %d parts. Write that as a JSON object with the keys "site" and "count". Reply with the JSON alone.`, f.place, count), nil,
			func(a answer) bool { return hasKeys(unfenced(a.Message.Content), []string{"site", "count"}) }},
		{ToolCalls, fmt.Sprintf("Use the tool to order %d parts for the %s.", count, f.place), json.RawMessage(orderTool),
			func(a answer) bool {
				return a.callsAreValid(json.RawMessage(orderTool))
			}},
	}
}

// unfenced returns the first block of code in Markdown, or else the whole text.
func unfenced(text string) string {
	if parts := strings.SplitN(text, "```", 3); len(parts) == 3 {
		return strings.TrimPrefix(parts[1], "json")
	}
	return text
}

func hasKeys(text string, keys []string) bool {
	var object map[string]json.RawMessage
	return json.Unmarshal([]byte(text), &object) == nil && object != nil && !slices.ContainsFunc(keys, func(key string) bool { return object[key] == nil })
}

// callsAreValid reports whether there are calls, and each names one of the tools, and gives its required arguments as JSON.
func (a answer) callsAreValid(tools json.RawMessage) bool {
	var list []struct {
		Function struct {
			Name       string
			Parameters struct{ Required []string }
		}
	}
	_ = json.Unmarshal(tools, &list) // the server has accepted them
	required := map[string][]string{}
	for _, tool := range list {
		required[tool.Function.Name] = tool.Function.Parameters.Required
	}
	return len(a.Message.ToolCalls) > 0 && !slices.ContainsFunc(a.Message.ToolCalls, func(call toolCall) bool {
		keys, known := required[call.Function.Name]
		return !known || !hasKeys(call.Function.Arguments, keys)
	})
}

// repeats reports whether the answer ran to its limit in a cycle: three or more equal rounds that fill at least 24 tokens.
func (a answer) repeats() bool {
	const leastRounds, leastTokens = 3, 24
	tokens := a.Logprobs.Content
	for period := 1; a.FinishReason == "length" && leastRounds*period <= len(tokens); period++ {
		start := len(tokens) - period
		for start > 0 && tokens[start-1].Token == tokens[start-1+period].Token {
			start--
		}
		if len(tokens)-start >= max(leastRounds*period, leastTokens) {
			return true
		}
	}
	return false
}
