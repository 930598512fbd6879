package dialect

import (
	"bytes"
	"fmt"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
)

type responses struct{ notContinued }

func (responses) Read(_ *sse.Reader, event []byte) sse.Chunk {
	s, c := openTyped(event)
	if !c.JSON {
		return c
	}
	var kind, delta []byte
	for key := range s.Members {
		switch string(key) {
		case "type":
			kind, _ = s.String()
		case "delta":
			delta, _ = s.String()
		case "response":
			for key := range s.Members {
				c.ReadMember(&s, key)
			}
		default:
			c.ReadMember(&s, key)
		}
	}
	if s.Finish() != nil {
		return sse.Chunk{Failed: sse.NamedError(event)}
	}
	if len(delta) > 0 {
		c.Output, c.Structured, c.Reasoning = true, true, bytes.HasPrefix(kind, []byte("response.reasoning"))
	}
	c.Final = string(kind) == "response.completed" || string(kind) == "response.incomplete"
	c.Failed = c.Failed || string(kind) == "error" || string(kind) == "response.failed"
	return c
}

func (responses) ErrorBody(r *Refusal) []byte { return openAI{}.ErrorBody(r) }

// ErrorEvent is the API's own error event. It also has the "error" member, without which OpenAI's clients do not raise.
func (d responses) ErrorEvent(r *Refusal) []byte {
	members := d.ErrorBody(r)[1:]
	return typedError(fmt.Appendf(nil, `{"type":"error","code":%q,"message":%s,"param":null,%s`, r.Code, jsonscan.Quote(r.Message), members))
}

func (responses) FrameError(payload []byte) []byte { return typedError(payload) }
