package relay

import (
	"errors"

	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/internal/dispatch"
)

// maxReply bounds a reply that must be held whatever the memory budget says: a replica's error, or what the gateway reads for itself.
const maxReply = 32 << 20

var errReplyTooLarge = errors.New("the reply is larger than 32 MiB")

// fetched is a reply that the gateway reads for itself.
type fetched struct {
	status int
	body   []byte
}

// fetch makes a call and returns its whole reply.
func (j *job) fetch(lease *dispatch.Lease, c call) (*fetched, error) {
	reply := new(fetched)
	return reply, j.send(lease, c, reply)
}

// Head implements http1.Receiver.
func (f *fetched) Head(h *fasthttp.ResponseHeader) error {
	f.status = h.StatusCode()
	return nil
}

// Body implements http1.Receiver.
func (f *fetched) Body(data []byte) error {
	if len(f.body)+len(data) > maxReply {
		return errReplyTooLarge
	}
	f.body = append(f.body, data...)
	return nil
}
