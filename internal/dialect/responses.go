package dialect

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

// responses is OpenAI's Responses API.
type responses struct{}

func (responses) Read(r *sse.Reader, event []byte) (c sse.Chunk) {
	if r.Match(event, &c) {
		return c
	}
	s, c := openTyped(event)
	if !c.JSON {
		return c
	}
	var kind, delta, item, response, sequence []byte
	for key := range s.Members {
		switch string(key) {
		case "type":
			kind, _ = s.String()
		case "delta":
			delta, _ = s.String()
		case "item":
			item = s.Skip()
		case "sequence_number":
			sequence = s.Skip()
		case "response":
			response = s.Skip()
			members := jsonscan.New(response)
			for key := range members.Members {
				c.ReadMember(&members, key)
			}
		default:
			c.ReadMember(&s, key)
		}
	}
	if s.Finish() != nil || string(kind) == "ping" {
		return sse.Chunk{Failed: sse.NamedError(event)}
	}
	switch string(kind) {
	case "response.created", "response.queued", "response.in_progress":
		c.Mark = sse.Opening
	case "response.output_item.added":
		itemKind := string(jsonscan.Find(item, "type"))
		c.Mark, c.Calls = sse.BlockStart, itemKind != `"message"` && itemKind != `"reasoning"`
	case "response.output_item.done":
		c.Mark = sse.BlockEnd
	case "response.completed", "response.incomplete":
		c.Final, c.Finishes, c.Finish = true, 1, responseFinish(response, &c)
	case "response.cancelled":
		c.Final, c.Finishes, c.Finish = true, 1, finishAbort
	case "error", "response.failed":
		c.Failed = true
	}
	if len(delta) > 0 {
		setOutput(&c, delta, bytes.HasPrefix(kind, []byte("response.reasoning")), string(kind) == "response.output_text.delta")
		r.Learn(event, &c, sequence)
	}
	return c
}

// responseFinish reads how a response has ended. For most models vLLM calls an aborted response completed.
// That shows only if it has not one token, or ends in the middle of a call.
func responseFinish(response []byte, c *sse.Chunk) []byte {
	var last []byte
	s := jsonscan.New(jsonscan.Find(response, "output"))
	for range s.Elements {
		last = s.Skip()
	}
	if c.Usage.Exact && c.Usage.OutputTokens == 0 {
		return finishAbort
	}
	switch string(jsonscan.Find(response, "status")) {
	case `"incomplete"`:
		return finishLength
	case `"completed"`, "":
		var arguments string
		if json.Unmarshal(jsonscan.Find(last, "arguments"), &arguments) != nil || !breaksOff(arguments) {
			return finishStop
		}
	}
	return finishAbort
}

// breaksOff reports whether text is the start of a JSON value, and lacks its end.
func breaksOff(text string) bool {
	return errors.Is(json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage)), io.ErrUnexpectedEOF)
}

func (responses) ReadWhole(body []byte) sse.Chunk {
	c := sse.Parse(body)
	if c.JSON && string(jsonscan.Find(body, "object")) == `"response"` {
		c.Finish, c.Finishes = responseFinish(body, &c), 1
	}
	return c
}

func (responses) ErrorBody(r *Refusal) []byte { return choices{}.ErrorBody(r) }

func (responses) Closing() [][]byte { return nil }

// keepAlive is an event, since Codex does not count comments. OpenAI's clients take none before response.created.
func (d responses) keepAlive(t *Transcript) []byte {
	kind := "response.in_progress"
	if !t.Open() {
		kind = "response.created"
	}
	return d.statusEvent(t, kind, `"status":"in_progress"`)
}

// errorEvents gives two events. OpenAI's clients raise at the first, because of its "error" member, and Codex shows the second.
func (d responses) errorEvents(t *Transcript, status int, body []byte) []byte {
	message, code := sse.Parse(body).Message, "server_error"
	if message == nil {
		message = sse.Parse(jsonscan.Find(body, "response")).Message
	}
	if status == http.StatusTooManyRequests {
		code = "rate_limit_exceeded"
	} else if status >= http.StatusBadRequest && status < http.StatusInternalServerError {
		code = "invalid_prompt"
	}
	failure := fmt.Appendf(nil, `{"code":%q,"message":"%s"}`, code, message)
	details, ownCode := jsonscan.Find(body, "error"), jsonscan.Find(body, "error", "code")
	if !bytes.HasPrefix(ownCode, []byte(`"`)) {
		details, ownCode = failure, jsonscan.Quote(code)
	}
	var events []byte
	if !t.Open() {
		events = d.keepAlive(t)
	}
	t.restamped = true
	first := t.Add(typed("error", `,"code":%s,"message":"%s","param":null,"error":%s,"sequence_number":0`, ownCode, message, details), &sse.Chunk{JSON: true})
	return slices.Concat(events, first, d.statusEvent(t, "response.failed", `"status":"failed","error":`+string(failure)))
}

// statusEvent adds an event that holds the response as it stands, with these members changed, and returns it.
func (responses) statusEvent(t *Transcript, kind, members string) []byte {
	t.restamped = true
	return t.Add(typed(kind, `,"sequence_number":0,"response":%s`, responseWith(t, members)), &sse.Chunk{JSON: true})
}

// plan ends the input with the answer so far, as an item in progress. Only an answer can show how a replica renders that,
// so it is asked for some of one token. They also fill its cache for the continuation.
func (responses) plan(t *Transcript, replica Replica) (continuation, error) {
	if !t.HasText() {
		return continuation{}, notContinued("this API cannot continue a thought")
	}
	r := t.request
	// The tokens are only counted, so all of them are zero.
	count := func(edits []inspect.Edit) ([]int32, error) {
		off := []byte("false")
		reply, err := replica("/v1/responses", r, append(slices.Clip(edits), r.Limit(1), inspect.Set(inspect.Stream, off), inspect.Set("store", off))...)
		return make([]int32, min(sse.Parse(reply).Usage.PromptTokens, longestPrompt)), err
	}
	asInput := func(status string) func(thought, text string) []inspect.Edit {
		return func(thought, text string) []inspect.Edit {
			items := responseItem(&block{id: newID("msg"), text: jsonscan.AppendEscaped(nil, []byte(text))}, status)
			if thought != "" {
				reasoning := &block{reasoning: true, id: newID("rs"), text: jsonscan.AppendEscaped(nil, []byte(thought))}
				items = slices.Concat(responseItem(reasoning, "completed"), []byte(","), items)
			}
			return r.AppendInput(items)
		}
	}
	closed, err := renderer{asInput("completed"), count}.render(t.thought(), t.text())
	if err != nil {
		return closed, err
	}
	prompt, err := count(nil)
	if err != nil {
		return closed, err
	}
	c, err := renderer{asInput("in_progress"), count}.continueText(t, prompt)
	if err == nil && len(c.tokens) >= len(closed.tokens) {
		err = errIgnored // A turn that is left open lacks at least its end.
	}
	return c, err
}

// longestPrompt bounds the count of tokens that is believed of a replica.
const longestPrompt = 1 << 24

func (d responses) writer(s *Seam) writer { return newBlockWriter(s, d) }
