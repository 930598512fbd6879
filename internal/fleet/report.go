// Package fleet watches replicas: whether they answer, what they serve and how loaded they are.
// It reports what it sees and leaves the verdict to its caller.
package fleet

import "encoding/json"

// Report is what is known of a replica after one poll. Its slices are shared and must not be changed.
type Report struct {
	Health Health
	Err    error // why Health is not Alive

	// Restarted says that the process is new since the previous Report, so its cache is empty.
	Restarted bool

	// Listing, Models and Cache hold the last that was read; a failed poll leaves them as they were.
	Listing       Listing
	Models        []Model
	ModelsChanged bool // Listing or Models differ from the previous Report's
	Cache         Cache

	// Paused says that the engine is asleep or paused: it passes probes, but runs nothing. A failed poll leaves it as it was.
	Paused bool

	// ProbeOnly marks a Report of ProbeNow, which does not scrape: the previous Load stands.
	ProbeOnly bool
	Load      Load     // all unknown unless this poll's scrape succeeded
	Engines   []Load   // by rank, if there are several
	Adapters  []string // LoRA adapters that are running
	ScrapeErr error    // why the scrape failed
}

// Health is the result of a probe.
type Health uint8

// The results.
const (
	Alive    Health = iota
	Dead            // refused, reset or answered 5xx
	TimedOut        // no answer in time: dead, hung or only very busy
)

// Listing is how /v1/models answered.
type Listing uint8

// The answers.
const (
	Unlisted   Listing = iota // it has given no list yet
	Listed                    // Models is its list
	Locked                    // 401 or 403, and the pool has no key; clients' own keys may still work
	KeyRefused                // 401 or 403 to the pool's key
)

// Model is a base model or an adapter.
type Model struct {
	ID          string
	Parent      string          // an adapter's base model
	MaxModelLen int             // 0 is unknown; an adapter has its base model's
	Card        json.RawMessage // its entry in /v1/models
}

// Cache describes a replica's KV cache.
type Cache struct {
	Precision        string // "bf16" (any 16-bit format), "fp8" (any 8-bit float), another type's own name, or "" for unknown
	Tokens           int    // capacity over all engines; 0 is unknown
	PrefixCachingOff bool
	Type             string // as vLLM names it
	NIXL             bool   // It has the NixlConnector.
	Engines          int    // data-parallel; 0 is unknown

	Host       bool // it keeps a copy of the cache in host memory
	HostTokens int  // the capacity of that, over all engines; 0 is unknown
}

// Capacity is Cache.Tokens, or 0 if that cannot be true. vLLM does not start unless each engine has room for one request
// of the longest length, but the blocks that it reports for a hybrid model can add up to less.
func (r *Report) Capacity() int {
	if len(r.Models) > 0 && r.Cache.Tokens/max(r.Cache.Engines, 1) < r.Models[0].MaxModelLen {
		return 0
	}
	return r.Cache.Tokens
}

// Load is a scrape, summed over data-parallel engines.
type Load struct {
	KVUsage Reading // from 0 to 1, the mean of the engines
	Running Reading
	Waiting Reading

	// Counters since the process started.
	Preemptions  Reading
	CacheHits    Reading
	HostHits     Reading // tokens loaded from outside the GPU, which CacheHits leaves out
	CacheQueries Reading
	Progress     Reading // prompt and generated tokens
	Generated    Reading
}

// Reading is a signal that may be missing.
type Reading struct {
	Value float64
	Known bool
}

func (r Reading) or(other Reading) Reading {
	if r.Known {
		return r
	}
	return other
}

func (r Reading) below(other Reading) bool { return r.Known && other.Known && r.Value < other.Value }
