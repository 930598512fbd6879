package replica

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"
)

// ticketLease is how long a computed prompt is held for its decoder.
const ticketLease = 30 * time.Second

var errTransfer = errors.New("the KV transfer failed")

// Link joins the replicas that can fetch KV from each other, as vLLM's NixlConnector does. The zero value is ready.
type Link struct {
	mu     sync.Mutex
	broken bool
	held   map[string]heldPrompt // by the prefiller's request id
	stats  LinkStats
}

// LinkStats counts what became of the prompts that were held for a decoder.
type LinkStats struct {
	Held, Fetched, Freed int
	Stale                int // tickets that came a second time or after their lease, with which vLLM reads another request's blocks
}

type heldPrompt struct {
	by    *process
	until time.Time
}

// transferParams is kv_transfer_params.
type transferParams struct {
	RemoteDecode  bool    `json:"do_remote_decode"`
	RemotePrefill bool    `json:"do_remote_prefill"`
	BlockIDs      [][]int `json:"remote_block_ids"`
	EngineID      string  `json:"remote_engine_id"`
	RequestID     string  `json:"remote_request_id"`
	Host          string  `json:"remote_host"`
	Port          int     `json:"remote_port"`
	Cached        int     `json:"remote_prefill_cached_tokens"`
}

// Stats returns the counts so far.
func (l *Link) Stats() LinkStats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stats
}

// Break makes every transfer fail, or work again.
func (l *Link) Break(broken bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.broken = broken
}

// hold keeps a computed prompt, and returns its ticket.
func (l *Link) hold(p *process, g *generation) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[string]heldPrompt{}
	}
	for id, h := range l.held {
		if time.Now().After(h.until) {
			delete(l.held, id)
		}
	}
	l.stats.Held++
	address, _ := p.listener.Addr().(*net.TCPAddr)
	ticket := transferParams{
		RemotePrefill: true, BlockIDs: [][]int{make([]int, g.Prompt/blockSize+1)}, EngineID: address.String(),
		RequestID: fmt.Sprint("held-", l.stats.Held), Host: address.IP.String(), Port: address.Port, Cached: g.Cached,
	}
	l.held[ticket.RequestID] = heldPrompt{p, time.Now().Add(ticketLease)}
	text, _ := json.Marshal(ticket) // No field fails.
	return text
}

// fetch takes a held prompt for a decoder, or with none only frees it.
func (l *Link) fetch(ticket *transferParams, decoder *process) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	h, found := l.held[ticket.RequestID]
	found = found && time.Now().Before(h.until)
	switch {
	case decoder == nil && found:
		l.stats.Freed++
	case decoder == nil:
	case !found:
		l.stats.Stale++
		return errTransfer
	case l.broken || h.by.status().State != Up || h.by.options.FP8 != decoder.options.FP8 || h.by.options.Version != decoder.options.Version:
		return errTransfer
	default:
		l.stats.Fetched++
	}
	delete(l.held, ticket.RequestID)
	return nil
}

// ticket returns the request's ticket for a prompt that another replica holds, or nil.
func (p *process) ticket(req *request) *transferParams {
	if p.options.Link == nil || req.Transfer == nil || !req.Transfer.RemotePrefill {
		return nil
	}
	return req.Transfer
}

// refuseTicket frees the prompt of a request that will not run.
func (p *process) refuseTicket(req *request) {
	if ticket := p.ticket(req); ticket != nil {
		_ = p.options.Link.fetch(ticket, nil) // Freeing cannot fail.
	}
}

// useTicket fetches the request's prompt, if another replica holds it. After a failure it has answered, and returns false.
func (p *process) useTicket(w http.ResponseWriter, out *reply) bool {
	ticket := p.ticket(out.request)
	if ticket == nil {
		return true
	}
	if len(ticket.BlockIDs) == 0 {
		out.generation.fatal = true // vLLM's engine dies of an assertion.
		return true
	}
	if p.options.Link.fetch(ticket, p) == nil {
		out.generation.Transferred = true
		return true
	}
	p.metrics.failedTransfers.Inc()
	if out.request.Stream {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		_, _ = fmt.Fprint(w, `data: {"error": {"message": "Internal server error", "type": "InternalServerError", "param": null, "code": 500}}`+"\n\n"+done)
	} else {
		writeError(w, http.StatusInternalServerError, "InternalServerError", "Internal server error")
	}
	return false
}

// holdPrompt returns the member that a whole reply ends with if it was asked to compute a prompt for another replica.
func (p *process) holdPrompt(out *reply) string {
	if t := out.request.Transfer; p.options.Link == nil || t == nil || !t.RemoteDecode {
		return ""
	}
	return `,"kv_transfer_params":` + string(p.options.Link.hold(p, out.generation))
}

// cachedTokens is what the usage reports. After a transfer that is the prefiller's count.
func (r *reply) cachedTokens() int {
	if r.generation.Transferred {
		return r.request.Transfer.Cached
	}
	return r.generation.Cached
}
