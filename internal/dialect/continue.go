package dialect

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
)

// ErrNotContinued reports that a replica cannot go on from the answer so far. It can still be asked to Repeat it.
var ErrNotContinued = errors.New("the answer cannot be continued")

func notContinued(why string) error { return fmt.Errorf("%w: %s", ErrNotContinued, why) }

var (
	errNoPlace  = notContinued("the prompt has no place for it")
	errTemplate = notContinued("the chat template renders a continued answer differently")
	errIgnored  = notContinued("the engine ignores the start of an answer")
)

// seamTokens is how many of a prompt's last tokens may merge with the start of the answer.
const seamTokens = 2

// Replica posts a body with edits to the replica that is to continue, and returns its reply.
// If the replica refuses the request, the error wraps ErrNotContinued.
type Replica func(path string, body *inspect.Request, edits ...inspect.Edit) ([]byte, error)

// continuation is a prompt that ends with the answer so far.
type continuation struct {
	edits    []inspect.Edit
	prompt   int     // tokens of the original prompt
	tokens   []int32 // of the new prompt
	byTokens bool    // The edits give the prompt as token ids, which an engine may ignore.
	repeated string  // white space that the client has, and that the template has trimmed
}

// Continue works out how a replica can go on where the Transcript ends, which must have no Obstacle.
func (t *Transcript) Continue(replica Replica) (*Seam, error) {
	r := t.request
	if t.HasText() && r.Constrained() && t.Finishes == 0 {
		return nil, notContinued("its grammar would start again")
	}
	c, err := t.dialect.plan(t, replica)
	if err != nil {
		return nil, err
	}
	s := t.newSeam()
	s.prompt, s.spent = c.prompt, len(c.tokens)-c.prompt
	s.thinking, err = t.thoughtTokens(replica, s.spent)
	if err != nil {
		return nil, err
	}
	if t.Finishes > 0 { // Only the usage is lacking, and no replica will generate the tokens that the prompt does not show.
		unseen, err := t.endingTokens(replica)
		if err != nil {
			return nil, err
		}
		s.spent += unseen + utf8.RuneCountInString(c.repeated)
	}
	s.Complete = t.Finishes > 0 || r.MaxTokens > 0 && s.spent >= r.MaxTokens
	if s.Complete && r.MaxTokens > 0 {
		s.spent = min(s.spent, r.MaxTokens)
	}
	s.Edits = slices.Concat(c.edits, r.Spend(s.spent))
	if c.byTokens {
		s.expected = len(c.tokens)
	}
	stops, included := r.Stops()
	s.filter = &sequel{inText: t.HasText(), repeated: c.repeated, stops: unfinishedStops(t.text(), stops), stopIncluded: included}
	return s, nil
}

// endingTokens returns how many tokens have ended a finished answer without being part of its text.
func (t *Transcript) endingTokens(replica Replica) (int, error) {
	switch _, included := t.request.Stops(); {
	case !t.stopped, t.stop != "" && included:
		return 0, nil
	case t.stop == "":
		return 1, nil
	}
	tokens, err := tokenizeText(replica, t.request, t.stop)
	return len(tokens), err
}

// thoughtTokens returns how many of the tokens so far are reasoning.
func (t *Transcript) thoughtTokens(replica Replica, spent int) (int, error) {
	switch {
	case !t.HasThought():
		return 0, nil
	case !t.HasText():
		return spent, nil
	}
	tokens, err := tokenizeText(replica, t.request, t.thought())
	return min(len(tokens), spent), err
}

// renderer puts the start of an answer into a prompt, and has a replica say what the prompt then is.
type renderer struct {
	edits    func(thought, text string) []inspect.Edit
	tokenize func(edits []inspect.Edit) ([]int32, error)
}

func (r renderer) render(thought, text string) (c continuation, err error) {
	c.edits = r.edits(thought, text)
	if c.edits == nil {
		return c, errNoPlace
	}
	c.tokens, err = r.tokenize(c.edits)
	return c, err
}

// continueText returns the prompt with the thought and the text so far.
// Many templates trim a message. The model then writes the trailing white space again, and the Seam must drop it.
func (r renderer) continueText(t *Transcript, prompt []int32) (continuation, error) {
	thought, text := t.thought(), t.text()
	c, err := r.render(thought, text)
	if trimmed := strings.TrimRightFunc(text, unicode.IsSpace); err == nil && trimmed != text {
		var without continuation
		if without, err = r.render(thought, trimmed); slices.Equal(c.tokens, without.tokens) {
			c, c.repeated = without, text[len(trimmed):]
		}
	}
	if err == nil && !extends(c.tokens, prompt) {
		err = errTemplate
	}
	c.prompt = len(prompt)
	return c, err
}

// continueChat returns the prompt of a chat with the answer so far. No template leaves a thought open, so one that is unfinished
// is given as token ids: those with which the template opens a thought, and then its own.
func continueChat(t *Transcript, replica Replica, chat *inspect.Request, prompt []int32) (continuation, error) {
	r := chatRenderer(replica, chat)
	if t.HasText() || !t.HasThought() {
		return r.continueText(t, prompt)
	}
	if chat.Media > 0 {
		return continuation{}, notContinued("a prompt with media cannot be given as token ids")
	}
	one, err := r.render("a", "text")
	if err != nil {
		return one, err
	}
	other, err := r.render("b", "text")
	if err != nil {
		return other, err
	}
	start := one.tokens[:commonPrefix(one.tokens, other.tokens)]
	if len(start) == len(one.tokens) { // The template renders no thoughts.
		if commonPrefix(start, prompt) == len(prompt) {
			return one, errTemplate
		}
		start = prompt // It ends with something that an answer without a thought lacks, which is the opening of one.
	}
	if !extends(start, prompt) {
		return one, errTemplate
	}
	thought, err := tokenizeText(replica, chat, t.thought())
	return continuation{prompt: len(prompt), tokens: slices.Concat(start, thought)}.asTokens(), err
}

func (c continuation) asTokens() continuation {
	ids, _ := json.Marshal(c.tokens) // Numbers cannot fail.
	c.edits, c.byTokens = []inspect.Edit{inspect.UseTokens(ids)}, true
	return c
}

func extends(tokens, prompt []int32) bool {
	return len(tokens) >= len(prompt) && commonPrefix(tokens, prompt) >= len(prompt)-seamTokens
}

func commonPrefix(a, b []int32) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// chatRenderer renders a chat or a completion. /tokenize ignores the members that only generation needs.
func chatRenderer(replica Replica, chat *inspect.Request) renderer {
	return renderer{chat.Continue, func(edits []inspect.Edit) ([]int32, error) {
		return tokenize(replica, chat, slices.Concat(edits, chat.ForTokenize()))
	}}
}

func tokenizeText(replica Replica, r *inspect.Request, text string) ([]int32, error) {
	body := fmt.Appendf(nil, `{"prompt":%s,"add_special_tokens":false`, jsonscan.Quote(text))
	if model := r.Value(inspect.Model); model != nil {
		body = fmt.Appendf(body, `,"model":%s`, model)
	}
	request, err := inspect.Parse(append(body, '}'), inspect.Opaque)
	if err != nil {
		return nil, err
	}
	return tokenize(replica, &request, nil)
}

func tokenize(replica Replica, body *inspect.Request, edits []inspect.Edit) ([]int32, error) {
	reply, err := replica("/tokenize", body, edits...)
	if err != nil {
		return nil, err
	}
	var found struct {
		Tokens []int32 `json:"tokens"`
	}
	if json.Unmarshal(reply, &found) != nil || found.Tokens == nil {
		return nil, notContinued("the replica has no usable /tokenize")
	}
	return found.Tokens, nil
}
