package proxy

import (
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"github.com/valyala/fasthttp"

	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/resume"
)

var errNoTokenizer = errors.New("it has no usable /tokenize, which resuming needs")

// prepareSeam readies a to go on with a stream that another attempt began. If nothing is left to generate, it ends the stream.
func (a *attempt) prepareSeam() (err error) {
	r := a.request
	if a.seam, err = resume.Prepare(&r.body, &r.transcript, a.tokenize); errors.Is(err, resume.ErrTemplate) {
		return &failure{reason: notResumable, err: err}
	} else if err != nil {
		return err
	}
	if r.transcript.Output {
		r.history[len(r.history)-1].Resumed = true
		r.gateway.metrics.Resume()
	}
	if a.seam.Complete {
		a.conclude(a.seam.Ending()...)
	}
	return nil
}

// tokenize asks a's replica for the tokens of the prompt. vLLM ignores the members that only generation needs.
func (a *attempt) tokenize(edits []inspect.Edit) ([]int32, error) {
	r := a.request
	a.waitingSince.Store(int64(r.gateway.now()))
	defer a.waitingSince.Store(notWaiting)
	reply, err := r.fetch(a.replica, &a.call, http.MethodPost, "/tokenize", r.body.Splice(nil, slices.Concat(r.edits, edits)))
	if err != nil {
		return nil, err
	}
	if why := a.judgeError(reply.status, reply.body); why != "" {
		return nil, a.refusedWith(why, reply.status, reply.body)
	}
	var found struct {
		Tokens []int32 `json:"tokens"`
	}
	if reply.status != http.StatusOK || json.Unmarshal(reply.body, &found) != nil || found.Tokens == nil {
		return nil, &failure{reason: notResumable, err: errNoTokenizer}
	}
	return found.Tokens, nil
}

// fetched is a reply that the gateway reads for itself.
type fetched struct {
	status int
	body   []byte
}

func (r *request) fetch(p *replica, call *http1.Call, method, path string, body [][]byte) (*fetched, error) {
	reply := new(fetched)
	return reply, p.conns.Do(call, r.wire(p, method, path, slices.Insert(body, 0, nil)), reply)
}

// Head implements http1.Receiver.
func (f *fetched) Head(h *fasthttp.ResponseHeader) error {
	f.status = h.StatusCode()
	return nil
}

// Body implements http1.Receiver.
func (f *fetched) Body(data []byte) error {
	if f.body = append(f.body, data...); len(f.body) > maxReply {
		return errReplyTooLarge
	}
	return nil
}
