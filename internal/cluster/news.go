package cluster

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Gateways of different versions read each other's news during an upgrade, so fields may be added, but not changed.

// news is what one gateway has done since its previous entry. It holds hashes and counts, and no text of any prompt.
type news struct {
	From    string `json:"from"`
	Session int    `json:"session"` // a new one follows a reconnection, and ends the requests that the last left open

	Placed    []placed   `json:"placed,omitempty"`
	Progress  []progress `json:"progress,omitempty"`
	Ended     []ended    `json:"ended,omitempty"`
	Restarted []string   `json:"restarted,omitempty"` // replicas
	Running   []running  `json:"running,omitempty"`   // all that it has under way, for gateways that missed their placing

	Tenants map[string]Usage `json:"tenants,omitempty"`
	Spent   []Spend          `json:"spent,omitempty"`
	Marks   []Mark           `json:"marks,omitempty"` // all that the gateway knows, the oldest first
}

type placed struct {
	Ticket    uint64 `json:"ticket"`
	Replica   string `json:"replica"`
	Model     string `json:"model,omitempty"`
	Blocks    blocks `json:"blocks,omitempty"`
	Bytes     int    `json:"bytes,omitempty"`
	Tokens    int    `json:"tokens,omitempty"`
	Messages  int    `json:"messages,omitempty"`
	Media     int    `json:"media,omitempty"`
	MaxTokens int    `json:"max_tokens,omitempty"`
	Sequences int    `json:"sequences,omitempty"`
	Stream    bool   `json:"stream,omitempty"`
	Tenant    string `json:"tenant,omitempty"`
	Batch     bool   `json:"batch,omitempty"`
	Session   uint64 `json:"session,omitempty"` // a hash of the client's name for the conversation
	Copy      bool   `json:"copy,omitempty"`    // for a mirror
}

func placedOf(ticket uint64, replica string, q routing.Request) placed {
	return placed{ticket, replica, q.Model, q.Blocks, q.Bytes, q.Tokens, q.Messages, q.Media, q.MaxTokens, q.Sequences, q.Stream, q.Tenant, q.Batch, q.Session, q.Copy}
}

func (p *placed) request(now time.Duration) routing.Request {
	return routing.Request{
		Model: p.Model, Blocks: p.Blocks, Bytes: p.Bytes, Tokens: p.Tokens, Messages: p.Messages, Media: p.Media,
		MaxTokens: p.MaxTokens, Sequences: p.Sequences, Stream: p.Stream, Tenant: p.Tenant, Batch: p.Batch, Session: p.Session, Copy: p.Copy, Arrival: now,
	}
}

// running is a request that was placed earlier. It has no blocks, since the history has those.
type running struct {
	placed
	Events int `json:"events,omitempty"`
}

// progress is a ticket, and its events so far.
type progress [2]uint64

type ended struct {
	Ticket      uint64         `json:"ticket"`
	Outcome     timing.Outcome `json:"outcome"`
	Prompt      int            `json:"prompt,omitempty"`
	Output      int            `json:"output,omitempty"`
	Cached      int            `json:"cached,omitempty"`
	Exact       bool           `json:"exact,omitempty"`
	CachedKnown bool           `json:"cached_known,omitempty"`
	Duration    time.Duration  `json:"duration,omitempty"`
	TTFT        time.Duration  `json:"ttft,omitempty"`
	TPOT        time.Duration  `json:"tpot,omitempty"`
	Events      int            `json:"events,omitempty"`
}

func endedOf(ticket uint64, r *timing.Record) ended {
	return ended{ticket, r.Outcome, r.PromptTokens, r.OutputTokens, r.CachedTokens, r.Exact, r.CachedKnown, r.Duration, r.TTFT, r.TPOT, r.Events}
}

func (e *ended) record() timing.Record {
	return timing.Record{
		Outcome: e.Outcome, Duration: e.Duration, TTFT: e.TTFT, TPOT: e.TPOT, Events: e.Events,
		Usage: timing.Usage{PromptTokens: e.Prompt, OutputTokens: e.Output, CachedTokens: e.Cached, Exact: e.Exact, CachedKnown: e.CachedKnown},
	}
}

// Usage is a tenant's use of one gateway.
type Usage struct {
	Requests int     `json:"requests"`           // under way there
	Arrivals int     `json:"arrivals,omitempty"` // admitted since the last news
	Tokens   float64 `json:"tokens,omitempty"`   // charged since the last news; a refund is negative
	Owed     float64 `json:"owed,omitempty"`     // its whole debt of tokens, for a gateway that joins
}

// Spend is the tokens that a tenant has used on one process: on the latest day that it used any, and in that day's month.
type Spend struct {
	Origin      string `json:"origin"` // the process
	Tenant      string `json:"tenant"`
	Day         string `json:"day"` // in UTC, such as 2030-01-31
	DayTokens   int64  `json:"day_tokens"`
	MonthTokens int64  `json:"month_tokens"`
}

// Owner is where a response of the Responses API is kept, and for whom.
type Owner struct {
	Response uint64 `json:"response"` // a hash of its id
	Replica  string `json:"replica"`
	Tenant   string `json:"tenant,omitempty"`
	Session  uint64 `json:"session,omitempty"` // so that a split gives a follow-up the same model
}

// blocks travel as base64 of each hash and end, since they are most of the news.
type blocks []routing.Block

const packedBlock = 12

func (b blocks) MarshalText() ([]byte, error) {
	packed := make([]byte, 0, len(b)*packedBlock)
	for _, block := range b {
		packed = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(packed, block.Hash), uint32(block.End))
	}
	return base64.StdEncoding.AppendEncode(nil, packed), nil
}

func (b *blocks) UnmarshalText(text []byte) error {
	packed, err := base64.StdEncoding.AppendDecode(nil, text)
	if err != nil || len(packed)%packedBlock != 0 {
		return errors.New("malformed blocks")
	}
	*b = make(blocks, 0, len(packed)/packedBlock)
	var end int32
	for block := range slices.Chunk(packed, packedBlock) {
		end = max(end, int32(binary.LittleEndian.Uint32(block[8:])))
		*b = append(*b, routing.Block{Hash: binary.LittleEndian.Uint64(block), End: end})
	}
	return nil
}
