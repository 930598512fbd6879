package replicatest

import (
	"encoding/json"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"time"
)

// Call is a valid inference request, and the means to answer it. Once its client has left, the methods do nothing.
type Call struct {
	Replica *Replica
	At      time.Time
	Header  http.Header
	Body    []byte

	Model, Salt  string
	Stream       bool
	Prompt       string // as the chat template renders it
	PromptTokens int
	CachedTokens int
	MaxTokens    int // 0 if the request sets none

	config  Config
	process *process
	w       http.ResponseWriter
	conn    net.Conn
	left    <-chan struct{}
	ended   time.Time

	id                                            string
	ids                                           []uint32
	stops                                         []string
	chat, wantsUsage, wantsRunningUsage, wantsIDs bool

	began, introduced bool
	allowed, produced int
	rest              string // of the answer
	text              []byte // generated so far
	sent              int    // bytes of text
	finish            string
}

// Ended returns when the replica stopped working on the call, which is zero until then.
func (c *Call) Ended() (at time.Time) {
	c.Replica.locked(func() { at = c.ended })
	return at
}

// Answer gives the whole answer, or what remains of it.
func (c *Call) Answer() {
	c.Emit(c.allowed)
	if c.finish == "" {
		return
	}
	if !c.Stream {
		choice := object{"text": string(c.text)}
		if c.chat {
			choice = object{"message": object{"role": "assistant", "content": string(c.text)}}
		}
		reply(c.w, http.StatusOK, c.envelope([]object{c.choice(choice)}, object{"usage": c.usage()}))
		return
	}
	if c.wantsUsage {
		c.event([]object{}, object{"usage": c.usage()})
	}
	c.Write("data: [DONE]\n\n")
}

// Emit generates up to n more tokens, taking the time that the Config gives.
func (c *Call) Emit(n int) {
	c.Begin()
	for end := c.produced + n; c.produced < end && c.finish == ""; {
		pause := c.config.Gap
		if c.produced == 0 {
			pause = c.config.Prefill * time.Duration(c.PromptTokens-c.CachedTokens)
		}
		if !c.Sleep(pause) {
			return
		}
		from, before := len(c.text), c.produced
		for c.produced < min(end, before+c.config.TokensPerChunk) && c.finish == "" {
			c.generate()
		}
		c.Replica.locked(func() { c.process.generated += c.produced - before })
		c.send(tokenize(string(c.text[min(from, len(c.text)):])))
	}
}

// generate adds a token. As in vLLM, stop strings are sought in generated text only, and the end of text is a token.
func (c *Call) generate() {
	c.produced++
	if c.rest == "" {
		c.finish = "stop"
		return
	}
	token := firstToken(c.rest)
	c.text, c.rest = append(c.text, token...), c.rest[len(token):]
	for _, stop := range c.stops {
		if i := strings.Index(string(c.text), stop); i >= 0 {
			c.text, c.finish = c.text[:i], "stop"
			return
		}
	}
	if c.produced >= c.allowed {
		c.finish = "length"
	}
}

// send streams the new text, holding back what may yet become a stop string.
func (c *Call) send(ids []uint32) {
	end := len(c.text)
	for _, stop := range c.stops {
		if c.finish == "" {
			end = max(c.sent, min(end, len(c.text)-len(stop)+1))
		}
	}
	text := string(c.text[c.sent:end])
	c.sent = end
	choice := object{"text": text}
	if c.chat {
		c.Role()
		choice = object{"delta": object{"content": text}}
	}
	if c.wantsIDs {
		choice["token_ids"] = ids
	}
	c.event([]object{c.choice(choice)}, nil)
}

// Role sends the chunk that opens a chat stream, once.
func (c *Call) Role() {
	if c.introduced {
		return
	}
	c.introduced = true
	extra := object{}
	if c.wantsIDs {
		extra["prompt_token_ids"] = c.ids
	}
	c.event([]object{{"index": 0, "delta": object{"role": "assistant", "content": ""}, "finish_reason": nil}}, extra)
}

// Delta sends a chat chunk with the given JSON, as one token.
func (c *Call) Delta(delta string) {
	c.Role()
	c.produced++
	c.event([]object{c.choice(object{"delta": json.RawMessage(delta)})}, nil)
}

func (c *Call) choice(o object) object {
	o["index"], o["finish_reason"] = 0, nil
	if c.finish != "" {
		o["finish_reason"] = c.finish
	}
	return o
}

func (c *Call) usage() object {
	return object{
		"prompt_tokens": c.PromptTokens, "completion_tokens": c.produced, "total_tokens": c.PromptTokens + c.produced,
		"prompt_tokens_details": object{"cached_tokens": c.CachedTokens},
	}
}

func (c *Call) envelope(choices []object, extra object) string {
	o := object{"id": c.id, "object": "text_completion", "created": c.At.Unix(), "model": c.config.Model, "choices": choices}
	if c.chat {
		o["id"], o["object"] = "chat"+c.id, "chat.completion"
	}
	if c.chat && c.Stream {
		o["object"] = "chat.completion.chunk"
	}
	if c.wantsRunningUsage {
		usage := c.usage()
		delete(usage, "prompt_tokens_details")
		o["usage"] = usage
	}
	maps.Copy(o, extra)
	return o.String()
}

func (c *Call) event(choices []object, extra object) {
	if c.Stream {
		c.Write("data: " + c.envelope(choices, extra) + "\n\n")
	}
}

// Begin sends a stream's header, as vLLM does before it queues the request.
func (c *Call) Begin() { c.Write("") }

// Write sends bytes of a stream. It does nothing for a request that is not streamed.
func (c *Call) Write(text string) {
	if !c.Stream {
		return
	}
	if !c.began {
		c.began = true
		c.w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	}
	_, _ = io.WriteString(c.w, text) // Sleep notices a client that has left
	_ = http.NewResponseController(c.w).Flush()
}

// Sleep reports whether the client is still there after d.
func (c *Call) Sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-c.left:
		return false
	}
}

// Hang waits for the client to leave.
func (c *Call) Hang() { <-c.left }

// Reset breaks the connection.
func (c *Call) Reset() { reset(c.conn) }

// Error answers with a status other than 200.
func (c *Call) Error(status int, message string) { reply(c.w, status, errorBody(status, message)) }

// Fail ends the call as a failing engine does: with an error event in a stream, and otherwise with status 500.
func (c *Call) Fail() {
	const message = "EngineCore encountered an issue."
	if !c.Stream {
		c.Error(http.StatusInternalServerError, message)
	}
	c.Write(`data: {"error": {"message": "` + message + `", "type": "InternalServerError", "param": null, "code": 500}}` + "\n\ndata: [DONE]\n\n")
}
