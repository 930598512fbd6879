// Package sim models a vLLM replica: continuous batching, chunked prefill, a KV cache that reuses prefixes,
// a host cache behind it, and preemption by recomputation.
//
// It reads no clock. An instant is a time.Duration since an origin of the caller's choice, and never goes back.
// It shares no code or constant with the router's cost model, whose predictions it is used to judge.
package sim

import (
	"cmp"
	"errors"
	"iter"
	"slices"
	"time"
)

// Request is one generation. The caller sets the first group of fields, and submits it once.
type Request struct {
	ID             int // for the caller's use
	Prompt, Output int // tokens; Submit cuts Output to what the context limit leaves
	// Blocks names the content, BlockSize tokens an id, each id standing for its block and all before it.
	// Ids may go on into the output. The engine only reads them.
	Blocks    []uint64
	BlockSize int
	// Transferred says that another engine has computed the prompt. What is not cached is fetched from there.
	Transferred bool

	// The engine sets these by the first token.
	Cached   int           // prompt tokens found in the cache or the host cache
	Admitted time.Duration // when it first left the queue

	ready     time.Duration // when the scheduler first sees it, or when its restore ends
	lastToken time.Duration
	generated int
	computed  int // positions whose KV exists
	allocated int // positions whose KV has room
	chunk     int // positions that each step of the current run computes
	shared    []slot
	started   bool
}

// Event is a request's first token, its last, or both.
type Event struct {
	At          time.Duration
	Request     *Request
	First, Last bool
}

// Stats is what vLLM reports of its scheduler.
type Stats struct {
	Running, Waiting int
	KVUsage          float64 // the share held by live requests; blocks that are merely cached count as free
	Preemptions      int
	CacheQueries     int // tokens
	CacheHits        int // tokens found on the GPU
	HostQueries      int // tokens not found there, if there is a host cache
	HostHits         int // tokens
	Transferred      int // tokens fetched from other engines
}

// ErrTooLong refuses a prompt that leaves no room for output.
var ErrTooLong = errors.New("the prompt exceeds the context limit")

// Engine is one replica. It is not safe for concurrent use.
//
// Steps that only decode are taken together in closed form, so the cost of simulating follows the number of requests,
// not of tokens. How often Advance is called makes no difference to the result.
type Engine struct {
	profile   Profile
	slowdown  float64
	cache     cache
	host      hostCache
	waiting   []*Request
	restoring []*Request // admitted, and waiting for the host cache or a transfer; the first to be ready comes first
	running   []*Request // in order of admission
	run       run
	now       time.Duration
	events    []Event
	taken     int // events that the caller has seen
	stats     Stats
	linkFree  time.Duration // Transfers take turns on the link.
	watcher   Watcher       // may be nil
}

// NewEngine returns an idle engine with an empty cache. The profile must be valid.
func NewEngine(p Profile) *Engine {
	p.StepTokens = cmp.Or(p.StepTokens, defaultStepTokens)
	p.MaxSequences = min(cmp.Or(p.MaxSequences, defaultMaxSequences), p.StepTokens)
	return &Engine{profile: p, slowdown: 1, cache: newCache(p.KVTokens), host: hostCache{blocks: newCache(p.HostTokens), perToken: p.Restore}}
}

// Submit queues a request that arrives at now. Like vLLM, the engine cuts short an answer that would pass its limit.
func (e *Engine) Submit(now time.Duration, r *Request) error {
	if r.Prompt >= e.profile.MaxModelLen {
		return ErrTooLong
	}
	e.catchUp(now)
	r.Prompt = max(1, r.Prompt)
	r.Output = max(1, min(r.Output, e.profile.MaxModelLen-r.Prompt))
	if e.profile.NoPrefixCache || r.BlockSize <= 0 {
		r.Blocks, r.BlockSize = nil, 1
	}
	r.ready = e.now + milliseconds(e.profile.Request)
	e.waiting = append(e.waiting, r)
	if !e.run.computes() {
		e.schedule(e.now)
	} else if len(e.waiting) == 1 {
		e.run.endAfter(r.ready)
	}
	return nil
}

// Abort drops a request and frees its memory, unless it has finished by now.
func (e *Engine) Abort(now time.Duration, r *Request) {
	e.catchUp(now)
	e.interrupt()
	if i := slices.Index(e.waiting, r); i >= 0 {
		e.waiting = slices.Delete(e.waiting, i, i+1)
	} else if i := slices.Index(e.running, r); i >= 0 {
		e.running = slices.Delete(e.running, i, i+1)
		e.release(r)
	} else if i := slices.Index(e.restoring, r); i >= 0 {
		e.restoring = slices.Delete(e.restoring, i, i+1)
		e.release(r)
	}
	if !e.run.computes() {
		e.schedule(e.now)
	}
}

// SetSlowdown multiplies the time of the steps that begin after now by factor, which must be above 0.
func (e *Engine) SetSlowdown(now time.Duration, factor float64) {
	e.catchUp(now)
	e.slowdown = factor
	e.interrupt()
}

// Advance takes every step that ends by now. It returns the events not yet seen, oldest first.
// The loop over them may call any method.
func (e *Engine) Advance(now time.Duration) iter.Seq[Event] {
	e.catchUp(now)
	return func(yield func(Event) bool) {
		for e.taken < len(e.events) {
			e.taken++
			if !yield(e.events[e.taken-1]) {
				return
			}
		}
		e.events, e.taken = e.events[:0], 0
	}
}

// Next returns the first instant at which Advance may have an event; an idle engine has none.
// Submit, Abort and SetSlowdown may bring it forward.
func (e *Engine) Next() (time.Duration, bool) {
	if e.taken < len(e.events) {
		return e.now, true
	}
	return e.run.end, e.run.steps > 0
}

// NextStep returns the end of the step under way, for a caller that wants every token; an idle engine has none.
func (e *Engine) NextStep() (time.Duration, bool) {
	return e.run.endOf(e.run.doneBy(e.now) + 1), e.run.steps > 0
}

// Progress returns how many tokens a request has generated by the latest instant given, and when it made the last.
func (e *Engine) Progress(r *Request) (tokens int, last time.Duration) {
	if r.chunk > 0 {
		if done := e.run.doneBy(e.now); done > 0 {
			return r.generated + done, e.run.endOf(done)
		}
	}
	return r.generated, r.lastToken
}

// Stats returns the state at the latest instant given.
func (e *Engine) Stats() Stats {
	stats := e.stats
	stats.Running, stats.Waiting = len(e.running), len(e.waiting)+len(e.restoring)
	stats.KVUsage = float64(e.cache.held+e.run.doneBy(e.now)*len(e.running)) / float64(e.cache.capacity)
	return stats
}

func (e *Engine) catchUp(now time.Duration) {
	e.now = max(e.now, now)
	for e.run.steps > 0 && e.run.end <= e.now {
		e.complete(e.run.steps)
		e.schedule(e.run.end)
	}
}

func milliseconds(ms float64) time.Duration { return time.Duration(ms * float64(time.Millisecond)) }
