package replica

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim"
)

const done = "data: [DONE]\n\n"

// reply writes an answer with vLLM's fields, in vLLM's order.
type reply struct {
	request    *request
	options    *Options
	generation *generation
	chat       bool
	id         string
	prompt     []int32
	maxTokens  int
	answer     answer
}

// prepare checks a request and composes its answer, which the engine then only paces.
func prepare(req *request, chat bool, options *Options) (*reply, error) {
	ids, err := req.tokens(chat)
	if err != nil {
		return nil, err
	}
	limit := options.profile().MaxModelLen
	asked, err := req.maxTokens(chat, len(ids), limit)
	if err != nil {
		return nil, err
	}
	room := limit - len(ids)
	most := min(cmp.Or(asked, room), room)
	a := compose(ids, most, asked == 0 && !bool(req.IgnoreEOS), req.Stop)
	return &reply{
		request: req, options: options, chat: chat, prompt: ids, maxTokens: most, answer: a,
		generation: &generation{
			Request:    sim.Request{Prompt: len(ids), Output: len(a.ids), Blocks: blockIDs(req.CacheSalt, ids, a.ids), BlockSize: blockSize},
			source:     source{prompt: ids, answer: a.ids},
			streamed:   bool(req.Stream),
			fatal:      req.mentions(options.CrashOnPrompt),
			fatalOnHit: req.mentions(options.CrashOnHit),
		},
	}, nil
}

// Answer is the content of a complete reply.
type Answer struct {
	Text, FinishReason         string
	PromptTokens, OutputTokens int
}

// Answer returns what the replica says to the body of a chat or text completion, without running it.
func (r *Replica) Answer(body []byte) (Answer, error) {
	var req request
	if err := json.Unmarshal(body, &req); err != nil {
		return Answer{}, err
	}
	out, err := prepare(&req, req.Messages != nil, &r.options)
	if err != nil {
		return Answer{}, err
	}
	return Answer{out.answer.text, out.answer.finish, len(out.prompt), len(out.answer.ids)}, nil
}

// head is a reply or chunk up to its choices.
func (r *reply) head(chatObject string) []byte {
	object := "text_completion"
	if r.chat {
		object = chatObject
	}
	return fmt.Appendf(nil, `{"id":%s,"object":%q,"created":%d,"model":%s,"choices":[`,
		quote(r.id), object, time.Now().Unix(), quote(r.options.Model.Name))
}

// whole sends the answer in one piece, with any further members at its end.
func (r *reply) whole(w http.ResponseWriter, further string) {
	tokens := len(r.answer.ids)
	choice := `{"index":0,"text":%q,"logprobs":null,"finish_reason":%q,"stop_reason":%s,"token_ids":%s,"prompt_token_ids":%s}]`
	if r.chat {
		choice = `{"index":0,"message":{"role":"assistant","content":%q,"refusal":null,"annotations":null,"audio":null,"function_call":null,"reasoning":null},` +
			`"logprobs":null,"finish_reason":%q,"stop_reason":%s,"token_ids":%s}],"prompt_token_ids":%s`
	}
	writeJSON(w, http.StatusOK, "%s"+choice+`,"service_tier":null,"system_fingerprint":%q%s%s}`, r.head("chat.completion"),
		r.answer.text, r.answer.finish, r.stopReason(), r.ids(r.answer.ids), r.ids(r.prompt), r.options.fingerprint(), r.usage(nil, tokens, true), further)
}

// stream sends the answer as await releases its tokens. Chunks that are due together share a write.
func (r *reply) stream(w http.ResponseWriter, await func(want int) (int, error)) error {
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	flush := http.NewResponseController(w).Flush
	head := append([]byte("data: "), r.head("chat.completion.chunk")...)
	total := len(r.answer.ids)
	var b []byte
	for sent, next := 0, 1; sent < total; {
		if err := flush(); err != nil {
			return err
		}
		generated, err := await(next)
		if err != nil {
			return err
		}
		if b = b[:0]; sent == 0 && r.chat {
			b = r.roleChunk(append(b, head...))
		}
		for ; sent < total && next <= generated; sent, next = next, min(next+r.options.TokensPerChunk, total) {
			b = r.chunk(append(b, head...), sent, next)
		}
		if sent == total {
			b = r.ending(b, head)
		}
		if _, err := w.Write(b); err != nil {
			return err
		}
	}
	return nil
}

func (r *reply) roleChunk(b []byte) []byte {
	b = append(b, `{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}]`...)
	return fmt.Appendf(r.continuousUsage(b, 0), `,"prompt_token_ids":%s,"prompt_text":null}`+"\n\n", r.ids(r.prompt))
}

func (r *reply) chunk(b []byte, from, to int) []byte {
	last := to == len(r.answer.ids)
	if text := r.answer.textOf(from, to); r.chat {
		b = append(append(append(b, `{"index":0,"delta":{"content":"`...), text...), `"}`...)
	} else {
		b = append(append(append(b, `{"index":0,"text":"`...), text...), '"')
	}
	switch b = append(b, `,"logprobs":null,"finish_reason":`...); {
	case last:
		b = fmt.Appendf(b, `%q,"stop_reason":%s`, r.answer.finish, r.stopReason())
	case r.chat:
		b = append(b, "null"...)
	default:
		b = append(b, `null,"stop_reason":null`...)
	}
	if !r.chat && from == 0 {
		b = append(append(b, `,"prompt_token_ids":`...), r.ids(r.prompt)...)
	} else if !r.chat {
		b = append(b, `,"prompt_token_ids":null`...)
	}
	b = append(append(b, `,"token_ids":`...), r.ids(r.answer.ids[from:to])...)
	b = r.continuousUsage(append(b, "}]"...), to)
	if last && !r.includesUsage() {
		b = append(b, `,"system_fingerprint":"`+r.options.fingerprint()+`"`...)
	}
	return append(b, "}\n\n"...)
}

func (r *reply) ending(b, head []byte) []byte {
	if r.includesUsage() {
		b = r.usage(append(append(b, head...), ']'), len(r.answer.ids), true)
		b = append(b, `,"system_fingerprint":"`+r.options.fingerprint()+`"}`+"\n\n"...)
	}
	return append(b, done...)
}

func (r *reply) includesUsage() bool {
	return r.request.StreamOptions != nil && bool(r.request.StreamOptions.IncludeUsage)
}

func (r *reply) continuousUsage(b []byte, tokens int) []byte {
	if r.includesUsage() && bool(r.request.StreamOptions.Continuous) {
		return r.usage(b, tokens, false)
	}
	return b
}

func (r *reply) usage(b []byte, tokens int, final bool) []byte {
	b = fmt.Appendf(b, `,"usage":{"prompt_tokens":%d,"total_tokens":%d,"completion_tokens":%d`, len(r.prompt), len(r.prompt)+tokens, tokens)
	if final && !r.options.NoCachedTokens {
		b = fmt.Appendf(b, `,"prompt_tokens_details":{"cached_tokens":%d}`, r.cachedTokens())
	}
	return append(b, '}')
}

func (r *reply) ids(ids []int32) string {
	if !r.request.ReturnTokenIDs {
		return "null"
	}
	return string(list(ids))
}

func (r *reply) stopReason() string {
	if r.answer.stop == "" {
		return "null"
	}
	return string(quote(r.answer.stop))
}
