// Package agenttest is both ends of an agent's turn, for tests and benchmarks: an engine that thinks and calls tools
// in chat, Messages and Responses as vLLM does, and a strict client. Neither shares code with the gateway.
//
// The model recites the last user message, which Script makes. If its turn so far is not the start of that, it says "#",
// so that a wrong continuation shows. A token is one character.
package agenttest

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// The routes.
const (
	Chat      = "/v1/chat/completions"
	Messages  = "/v1/messages"
	Responses = "/v1/responses"
	Tokenize  = "/tokenize"
)

// The marks of the chat template and of the model's output.
const (
	userMark, modelMark, endMark = "☞", "☜", "¶"
	thoughtStart, thoughtEnd     = '⟨', '⟩'
	callStart, callEnd           = '⟦', '⟧'
)

const tokensPerEvent = 3

// Script returns the message that makes the model give this answer. Each call is given as its arguments.
func Script(thought, text string, calls ...string) string {
	lines := []string{renderThought(thought) + text}
	for _, arguments := range calls {
		lines = append(lines, string(callStart)+arguments+string(callEnd))
	}
	return strings.Join(lines, "\n")
}

func renderThought(thought string) string {
	if thought == "" {
		return ""
	}
	return string(thoughtStart) + "\n" + strings.TrimSpace(thought) + "\n" + string(thoughtEnd) + "\n\n"
}

// Engine describes a replica. The zero value is like vLLM 0.32.
type Engine struct {
	Old     bool   // It ignores a prompt of token ids, and takes an item in progress for a finished one.
	Trims   bool   // Its template strips the white space that ends a message.
	Musing  bool   // It begins a new thought with other words than the rest do, as sampling would.
	Context int    // cuts an answer at so many tokens with its prompt; 0 for no limit
	Ending  string // replaces the finish reason, such as by "abort"
}

// Reply is all that an Engine says to a request.
type Reply struct {
	Prompt string
	Stream bool
	Parts  []string // the events of a stream, or else one body
}

type turn struct {
	Type, Role, Status, Reasoning string
	Content                       text
}

// text is a string, or a list of parts that have text.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	var parts []struct{ Text string }
	if json.Unmarshal(data, &parts) != nil {
		return json.Unmarshal(data, (*string)(t))
	}
	for _, part := range parts {
		*t += text(part.Text)
	}
	return nil
}

type request struct {
	Prompt, Instructions string
	System               text
	Messages             []turn
	Input                json.RawMessage
	Stream               bool
	Stop                 []string
	StopSequences        []string        `json:"stop_sequences"`
	MaxTokens            int             `json:"max_tokens"`
	MaxOutputTokens      int             `json:"max_output_tokens"`
	Continues            bool            `json:"continue_final_message"`
	ShowsTokens          bool            `json:"return_token_ids"`
	ID                   string          `json:"request_id"`
	ResponseFormat       json.RawMessage `json:"response_format"`
	Text                 json.RawMessage
	OutputConfig         json.RawMessage `json:"output_config"`
	Options              struct {
		Usage bool `json:"include_usage"`
	} `json:"stream_options"`
	Transfer struct {
		Tokens []rune `json:"prompt_token_ids"`
	} `json:"kv_transfer_params"`
}

// Answer returns the reply to a request for one of the routes.
func (e Engine) Answer(path string, body []byte) (Reply, error) {
	var r request
	if err := json.Unmarshal(body, &r); err != nil {
		return Reply{}, err
	}
	prompt := e.render(path, &r)
	if path == Tokenize {
		return Reply{Prompt: prompt, Parts: []string{encode(object{"tokens": []rune(prompt)})}}, nil
	}
	g := e.generate(&r, prompt)
	w := map[string]func(*request, *generation) (events []string, whole object){Chat: writeChat, Messages: writeMessage, Responses: writeResponse}[path]
	if w == nil {
		return Reply{}, fmt.Errorf("there is no route %s", path)
	}
	events, whole := w(&r, g)
	if !r.Stream {
		events = []string{encode(whole)}
	}
	return Reply{Prompt: prompt, Stream: r.Stream, Parts: events}, nil
}

func (e Engine) render(path string, r *request) string {
	if r.Transfer.Tokens != nil && !e.Old {
		return string(r.Transfer.Tokens)
	}
	turns, open := r.Messages, r.Continues && path != Messages
	if path == Responses {
		turns = inputTurns(r.Input)
		open = !e.Old && len(turns) > 0 && turns[len(turns)-1].Status == "in_progress"
	}
	if turns == nil {
		return r.Prompt
	}
	if system := string(r.System) + r.Instructions; system != "" {
		turns = slices.Insert(turns, 0, turn{Role: "system", Content: text(system)})
	}
	var prompt strings.Builder
	for _, t := range turns {
		content := string(t.Content)
		if e.Trims && t.Role == "assistant" {
			content = strings.TrimRight(content, " \n\u00a0")
		}
		prompt.WriteString(map[string]string{"user": userMark, "assistant": modelMark}[t.Role] + renderThought(t.Reasoning) + content + endMark)
	}
	if open {
		return strings.TrimSuffix(prompt.String(), endMark)
	}
	return prompt.String() + modelMark
}

// inputTurns reads the input of a response. A reasoning item belongs to the message that follows it.
func inputTurns(input []byte) (turns []turn) {
	var items []turn
	if json.Unmarshal(input, &items) != nil {
		items = []turn{{Role: "user"}}
		_ = json.Unmarshal(input, &items[0].Content) // Any other input is an empty one.
	}
	thought := ""
	for _, item := range items {
		if item.Type == "reasoning" {
			thought = string(item.Content)
			continue
		}
		item.Reasoning, thought = thought, ""
		turns = append(turns, item)
	}
	return turns
}

// kind is what a piece of output is.
type kind uint8

const (
	textPiece kind = iota
	thoughtPiece
	callPiece
)

type piece struct {
	kind  kind
	text  string
	first bool // of its block
}

// generation is an answer as vLLM's parsers leave it.
type generation struct {
	id           string
	prompt       string
	pieces       []piece
	tokens       int
	finish, stop string
	promptTokens int
	called       bool
}

func (e Engine) generate(r *request, prompt string) *generation {
	g := &generation{id: strings.ToLower(rand.Text()), prompt: prompt, promptTokens: utf8.RuneCountInString(prompt), finish: "stop"}
	said := prompt[strings.LastIndex(prompt, modelMark)+len(modelMark):]
	script, _, _ := strings.Cut(prompt[strings.LastIndex(prompt, userMark)+len(userMark):], endMark)
	rest := e.recite(script, said)
	constrained := r.ResponseFormat != nil || r.Text != nil || r.OutputConfig != nil
	if _, after, _ := strings.Cut(said, string(thoughtEnd)); constrained && said != "" && (after != "" || !strings.ContainsRune(said, thoughtStart)) {
		rest = "{" + rest // A grammar starts again.
	}
	output, limit := []rune(rest), r.MaxTokens+r.MaxOutputTokens
	if room := e.Context - g.promptTokens; e.Context > 0 {
		limit = min(cmp.Or(limit, room), room)
	}
	g.tokens = len(output) + 1
	if limit > 0 && limit < g.tokens {
		output, g.tokens, g.finish = output[:limit], limit, "length"
	}
	// An engine holds back what may become a stop string, so no part of one is ever sent.
	for _, stop := range slices.Concat(r.Stop, r.StopSequences) {
		if before, _, found := strings.Cut(string(output), stop); found {
			output, g.tokens, g.finish, g.stop = []rune(before), utf8.RuneCountInString(before+stop), "stop", stop
		}
	}
	g.parse(output, strings.ContainsRune(said, thoughtStart) && !strings.ContainsRune(said, thoughtEnd))
	g.finish = cmp.Or(e.Ending, g.finish)
	return g
}

func (e Engine) recite(script, said string) string {
	scripts := []string{script, strings.Replace(script, string(thoughtStart)+"\n", string(thoughtStart)+"\nWell. ", 1)}
	if e.Musing {
		slices.Reverse(scripts)
	}
	for _, script := range scripts {
		if rest, ok := strings.CutPrefix(script, said); ok {
			return rest
		}
	}
	return "#"
}

func (g *generation) parse(output []rune, inThought bool) {
	current, fresh, length := textPiece, true, 0
	if inThought {
		current = thoughtPiece
	}
	for _, token := range output {
		if next, isMark := map[rune]kind{thoughtStart: thoughtPiece, thoughtEnd: textPiece, callStart: callPiece, callEnd: textPiece}[token]; isMark {
			current, fresh = next, true
			g.called = g.called || next == callPiece
			continue
		}
		if fresh || length == tokensPerEvent {
			g.pieces, fresh, length = append(g.pieces, piece{kind: current, first: fresh}), false, 0
		}
		g.pieces[len(g.pieces)-1].text += string(token)
		length++
	}
}

// blocks returns the pieces of each block.
func (g *generation) blocks() (all [][]piece) {
	for _, p := range g.pieces {
		if p.first {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], p)
	}
	return all
}

func joined(pieces []piece) (text string) {
	for _, p := range pieces {
		text += p.text
	}
	return text
}

// object is JSON to be written.
type object map[string]any

func encode(value object) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}
