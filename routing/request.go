package routing

import (
	"errors"
	"time"
)

// The reasons for which a request is refused.
var (
	ErrUnknownModel = errors.New("no replica lists the model")
	ErrNoReplica    = errors.New("no healthy replica can serve the request")
	ErrQueueFull    = errors.New("the queue is full")
)

// Block is a piece of a prompt, of at most 512 bytes. Blocks also end where chat messages do.
type Block struct {
	Hash uint64 // of the whole prompt up to End, and of all else that separates caches
	End  int32  // bytes of the prompt up to the block's end
}

// Request is what routing needs to know of a request.
type Request struct {
	Model  string  // empty for any
	Blocks []Block // nil if nothing can be reused; must not change after Submit

	Bytes     int  // of prompt text
	Tokens    int  // of the prompt, if known exactly
	Messages  int  // each adds some tokens of chat template
	Media     int  // images and the like, which Bytes does not count
	MaxTokens int  // 0 for no limit
	Sequences int  // choices times prompts; 0 means 1
	Stream    bool // if false, Progress is never called
	BodyBytes int  // counts against Options.QueueBytes

	Pin     Precision // if set, the only precision that may serve it
	Only    []string  // if any, the only replicas that may serve it
	Tenant  string    // tenants share the queue fairly, by tokens
	Batch   bool      // waits behind interactive requests
	Arrival time.Duration
	Session uint64 // a hash of the client's name for the conversation, or 0; it keeps a seat when the prompt is rewritten

	Splittable bool // The caller can have one replica prefill for another; see Ticket.Prefill.

	Retry      bool      // goes first, and is exempt from the queue's bounds
	Avoid      []string  // replicas to use only if no other is eligible
	Prefer     Precision // used if a replica of this precision is eligible
	LongerThan int       // if set, only replicas known to have a larger context limit

	Pools       []string      // if any, the only pools that may serve it
	PreferPools []string      // used if one of their replicas is eligible
	PreferUntil time.Duration // the instant at which a request that still waits stops preferring them
	NoWait      bool          // it gets ErrQueueFull in place of a wait
	Copy        bool          // it repeats another request for a mirror, and is no turn of a conversation

	TTFT, TPOT time.Duration // its own objectives; those of the Options if zero
}

// Placement says where a request goes, and why.
type Placement struct {
	Replica, Pool string
	Precision     Precision
	MaxLen        int  // the replica's context limit; 0 if unknown
	Roomier       bool // a replica within Pin and Only has a larger limit, though it may be down or draining
	Spilled       bool // the request's length preferred another precision

	PromptTokens, CachedTokens int // estimates
	CachedBlocks               int // how many of the request's Blocks the replica is thought to hold
	PredictedTTFT              time.Duration

	Miss Miss          // as the router expects; see MissGiven
	Held time.Duration // how long it waited for room in a cache

	Split *Split // nil unless another replica computes the prompt; the estimates of tokens are then that replica's

	Candidates []Candidate // the cheapest few, the chosen one first
	ByCost     Alternative // zero unless Options.CompareWithCost applies
}

// Candidate is a replica that was considered. Under the cost policy, Cost is the sum of the terms, all in seconds.
// Under another policy it is that policy's own score, lower being better, and the terms are zero.
type Candidate struct {
	Replica      string  `json:"replica"`
	Cost         float64 `json:"cost"`
	CachedTokens int     `json:"cached_tokens"`

	Wait       float64 `json:"wait_s"`       // for prefills that are ahead, weighted
	Prefill    float64 `json:"prefill_s"`    // of what is not cached, and the restore of what only a host cache has
	Decode     float64 `json:"decode_s"`     // of the expected answer
	Others     float64 `json:"others_s"`     // delay to the replica's other requests, present and usual
	Cache      float64 `json:"cache_s"`      // recomputing what another replica holds
	Memory     float64 `json:"memory_s"`     // KV cache overflow
	Risk       float64 `json:"risk_s"`       // objectives likely to be missed
	Preference float64 `json:"preference_s"` // the precision that the length does not prefer
}

type phase uint8

const (
	queued phase = iota
	prefilling
	decoding
	refused
	finished
)

// Ticket follows one attempt at a request, from Submit to Finish.
type Ticket struct {
	request   Request
	phase     phase
	err       error
	placement Placement

	model          *baseModel
	traffic        *traffic
	prompt, output float64 // expected tokens; output is per sequence
	sequences      float64
	ttft, tpot     time.Duration // its objectives

	conversation *conversation // nil for a first turn
	followUp     bool
	mostCached   float64 // tokens, on any replica that could serve it
	before       earlier

	admission
	standing // in the queue
	entry    // in a replica's ledger
	indexed  // in its cache index
	legs     // if it is split
}

// Placement reports where the request goes, once it has been placed.
func (t *Ticket) Placement() (Placement, bool) { return t.placement, t.replica != nil }

// Request returns what was submitted. Its Blocks are gone after Finish.
func (t *Ticket) Request() Request { return t.request }

// Err says why the request was refused after it had been queued: ErrNoReplica if its last eligible replica went away,
// or ErrQueueFull if it lost its place to a higher priority or to a tenant with a smaller share.
func (t *Ticket) Err() error { return t.err }

// tokensIn estimates the tokens in the prompt's first n blocks.
func (t *Ticket) tokensIn(n int) float64 {
	if n == 0 {
		return 0
	}
	blocks := t.request.Blocks
	size := max(int(blocks[len(blocks)-1].End), t.request.Bytes, 1)
	return t.prompt * float64(blocks[n-1].End) / float64(size)
}
