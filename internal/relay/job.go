package relay

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/routing"
)

// job is a request as replicas get it. It knows no client, and does not change once the first attempt has begun.
type job struct {
	id       string
	settings *Settings
	route    *route
	target   string // the path that is forwarded

	headerLines []byte
	keyLines    []byte // the client's own key, for a pool that has none
	body        inspect.Request
	bodyBytes   int
	edits       []inspect.Edit // for every attempt

	model        string // behind any alias
	split        split
	slo          config.SLO
	pools        []string // that its tenant is pinned to
	pin          routing.Precision
	tenant       string
	holds        bool // Tool calls and structured output may be held until they are whole.
	batch        bool
	session      uint64 // names the conversation: by the client's header, or else by its first messages
	namedSession uint64 // by the header alone; 0 without one
	responseID   string // of a stored response that the request names
	owner        string // the replica that has that response
	prompt       quarantine.Prompt
}

// findRoute sets the job's route and target from a request's URI, and returns the route or nil.
func (j *job) findRoute(uri []byte) *route {
	path, query, _ := bytes.Cut(uri, []byte("?"))
	for i := range routes {
		id, ok := routes[i].match(path)
		if !ok {
			continue
		}
		j.route, j.target = &routes[i], routes[i].path
		if id != "" {
			j.responseID, j.target = id, string(path)
		}
		if id != "" && len(query) > 0 && visible(query) {
			j.target += "?" + string(query)
		}
		break
	}
	return j.route
}

// need describes the job's first attempt to the dispatcher.
func (j *job) need() dispatch.Need {
	b := &j.body
	return dispatch.Need{
		Request: routing.Request{
			Model: j.model, Blocks: b.Blocks, Bytes: b.Bytes, Tokens: b.Tokens, Messages: b.Messages, Media: b.Media,
			MaxTokens: b.MaxTokens, Sequences: b.Sequences, Stream: b.Stream, BodyBytes: j.bodyBytes,
			Pin: j.pin, Tenant: j.tenant, Batch: j.batch, Session: j.namedSession,
			Pools: j.pools, TTFT: j.slo.TTFT, TPOT: j.slo.TPOT,
		},
		Owner: j.owner, Fingerprint: j.prompt.Fingerprint, Withholds: b.MayWithhold(), Timeouts: &j.settings.Timeouts,
		Point: point(j.session), OtherModels: j.split.others,
	}
}

// detached reports whether the job only watches a response that runs by itself. Such a stream is relayed as it is,
// and a response that has been cancelled is no failure of its replica.
func (j *job) detached() bool { return j.route.light || j.body.Background() }

// call is one HTTP request that carries a job's headers and body to a replica.
type call struct {
	method, path string
	traceLines   []byte
	body         *inspect.Request // nil for the job's own, which is the only one that runs the model
	edits        []inspect.Edit   // beside the job's own
}

// send makes a call on a lease, and feeds the reply to the receiver.
func (j *job) send(lease *dispatch.Lease, c call, receiver http1.Receiver) error {
	lease.SetGenerates(!j.route.light && c.body == nil)
	return lease.Do(j.wireForm(lease, &c), receiver)
}

// wireForm returns a call's head, and then the pieces of its body. It adds the lease's own edits to c.
func (j *job) wireForm(lease *dispatch.Lease, c *call) [][]byte {
	const usualPieces, usualHead = 8, 192
	if lease.Tagged() {
		c.edits = append(j.body.KeepEventsTrue(), c.edits...)
	}
	if lease.Fallback != "" {
		c.edits = append(slices.Clip(c.edits), inspect.Set(inspect.Model, jsonscan.Quote(lease.Fallback)))
	}
	pieces := cmp.Or(c.body, &j.body).Splice(make([][]byte, 1, usualPieces), append(slices.Clip(j.edits), c.edits...))
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	head := make([]byte, 0, usualHead+len(j.headerLines)+len(j.keyLines)+len(c.traceLines))
	head = lease.Replica.AppendRequestLine(head, c.method, c.path)
	head = append(append(lease.AppendHeaders(head, j.keyLines), j.headerLines...), c.traceLines...)
	head = strconv.AppendInt(append(head, "Content-Length: "...), int64(size), 10)
	pieces[0] = append(head, "\r\n\r\n"...)
	return pieces
}
