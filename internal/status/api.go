// Package status shows operators what a gateway is doing: it holds the admin API's replies,
// the recent history behind them, and their two renderings, as a page and as text.
package status

import (
	"time"

	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// In every reply, what is unknown or was not measured is null.

// Status is the reply of /api/status.
type Status struct {
	Time          time.Time     `json:"time"`
	Started       time.Time     `json:"started"`
	Routing       Routing       `json:"routing"`
	Objectives    Objectives    `json:"objectives"`
	Conversations Conversations `json:"conversations"`
	Quarantined   int           `json:"quarantined"`
	Cluster       *Cluster      `json:"cluster"`
	ReloadFailed  bool          `json:"reload_failed"`
	ReloadError   string        `json:"reload_error,omitempty"`
	Usage         *Usage        `json:"usage"`
	ShuttingDown  bool          `json:"shutting_down"`
	LastMinute    Figures       `json:"last_minute"`
	Pools         []Pool        `json:"pools"`
	Canaries      []Canary      `json:"canaries"`
	Replicas      []Replica     `json:"replicas"`
}

// Usage says whether usage records reach the disk.
type Usage struct {
	Error string `json:"error,omitempty"`
	Lost  int64  `json:"lost_records"`
}

// Cluster says whether the gateway shares its state with others.
type Cluster struct {
	Sharing bool   `json:"sharing"`
	Peers   int    `json:"peers"`
	Reason  string `json:"reason,omitempty"` // why it is on its own
}

// Objectives is routing.slo, or the objectives of one request.
type Objectives struct {
	TTFT *float64 `json:"ttft_ms"`
	TPOT *float64 `json:"tpot_ms"`
}

// Pool is a group of replicas, which may be empty.
type Pool struct {
	Name       string            `json:"name"`
	Precision  routing.Precision `json:"precision"` // empty if it is unknown or mixed
	Models     []string          `json:"models"`
	Share      *float64          `json:"share"`
	Mirror     *float64          `json:"mirror"`
	Replicas   int               `json:"replicas"`
	Healthy    int               `json:"healthy"`
	InFlight   int               `json:"in_flight"`
	Demand     float64           `json:"demand"`
	LastMinute Figures           `json:"last_minute"`
}

// Replica is an element of /api/replicas.
type Replica struct {
	ID          string            `json:"id"`
	URL         string            `json:"url"`
	Pool        string            `json:"pool"`
	Precision   routing.Precision `json:"precision"`
	State       routing.State     `json:"state"`
	Reason      string            `json:"reason,omitempty"`
	InFlight    int               `json:"in_flight"`
	Elsewhere   int               `json:"in_flight_elsewhere"` // of the cluster's other gateways
	Models      []string          `json:"models"`
	MaxModelLen int               `json:"max_model_len"`
	KVTokens    *int              `json:"kv_tokens"`
	KVUsage     *float64          `json:"kv_usage"`
	Waiting     *float64          `json:"waiting"`

	// What routing believes of a healthy replica, or of its worst data-parallel engine.
	Backlog  *float64 `json:"backlog_ms"` // the wait that a new prompt would have
	Slowdown *float64 `json:"slowdown"`   // relative to its pool; 1 if it is as fast

	ShadowTokens  int        `json:"shadow_tokens"` // that routing believes to be in its prefix cache
	CacheIndex    CacheIndex `json:"cache_index"`
	Transfers     *Transfers `json:"transfers,omitempty"` // only with a role or a connector
	HostTokens    *int       `json:"host_cache_tokens"`   // as reported or learned
	Conversations Seats      `json:"conversations"`
}

// CacheIndex says how the gateway knows what a replica has cached, and how well.
type CacheIndex struct {
	Source  string   `json:"source"`            // estimate, events, or untagged_events if the engine has repeated no tag
	Error   *float64 `json:"error"`             // recent mean of |expected − reported cached tokens|, over the prompt's tokens
	Losses  int      `json:"losses"`            // times that events were missed and could not be replayed
	Problem string   `json:"problem,omitempty"` // why its events are not followed
}

// Routing is the reply of /api/routing.
type Routing struct {
	Policy       string   `json:"policy"`
	Queued       int      `json:"queued"`
	Held         int      `json:"waiting_conversations"` // of those, the ones that wait for room in a cache
	FP8MinTokens *int     `json:"fp8_min_tokens"`
	FP8Overflow  bool     `json:"fp8_overflow"`
	Trusted      bool     `json:"trusted"`
	TTFTError    *float64 `json:"ttft_prediction_error"`
	Pools        []Fit    `json:"pools"`
}

// Fit is what the cost model has learned of one pool's replicas of one model.
type Fit struct {
	Pool                   string            `json:"pool"`
	Model                  string            `json:"model"`
	Precision              routing.Precision `json:"precision"`
	Trusted                bool              `json:"trusted"`
	Error                  *float64          `json:"error"`
	PrefillTokensPerSecond float64           `json:"prefill_tokens_per_second"`
	Step                   float64           `json:"step_ms"`
	FP8MinTokens           *int              `json:"fp8_min_tokens"` // the model's own; null if FP8 is only its overflow
}

// Request is the reply of /api/requests/ID.
type Request struct {
	ID        string            `json:"id"`
	Number    int               `json:"number"`             // counts the requests that have ended; ?before= takes it
	TraceID   string            `json:"trace_id,omitempty"` // only if it was sampled
	Time      time.Time         `json:"time"`
	Outcome   timing.Outcome    `json:"outcome"`
	Reason    string            `json:"reason,omitempty"`
	Met       bool              `json:"met_objectives"`
	Missed    bool              `json:"missed"`            // A client's error is neither met nor missed, nor is a client that left in time.
	Overran   timing.Objective  `json:"overran,omitempty"` // the objective that the client waited longer than
	SLO       Objectives        `json:"objectives"`
	Error     string            `json:"error,omitempty"` // in words that may change
	Summary   string            `json:"summary"`         // how it ended, in words that may change
	Tenant    string            `json:"tenant,omitempty"`
	Key       string            `json:"key,omitempty"`       // its id
	MeantFor  string            `json:"meant_for,omitempty"` // the pool or model of its own side, if another served it
	URL       string            `json:"replica_url,omitempty"`
	Model     string            `json:"model"`
	Pool      string            `json:"pool"`
	Precision routing.Precision `json:"precision"`
	Replica   string            `json:"replica"`
	Policy    string            `json:"policy"`
	Spilled   bool              `json:"spilled"`
	Decision  string            `json:"decision"` // why it went there, in words that may change
	Duration  float64           `json:"duration_ms"`
	Queued    float64           `json:"queue_ms"`
	Held      float64           `json:"held_ms"` // of that, the wait for room in a cache
	CacheMiss routing.Miss      `json:"cache_miss,omitempty"`

	TTFT          *float64 `json:"ttft_ms"`
	PredictedTTFT *float64 `json:"predicted_ttft_ms"`
	Answer        *float64 `json:"answer_ms"`
	MeanITL       *float64 `json:"mean_itl_ms"`
	LongestITL    *float64 `json:"longest_itl_ms"`
	TPOT          *float64 `json:"tpot_ms"`

	PromptTokens    int  `json:"prompt_tokens"`
	PredictedPrompt int  `json:"predicted_prompt_tokens"`
	OutputTokens    int  `json:"output_tokens"`
	Exact           bool `json:"exact_tokens"`
	CachedTokens    *int `json:"cached_tokens"`
	PredictedCached int  `json:"predicted_cached_tokens"`

	Attempts   int                 `json:"attempts"`
	Resumes    int                 `json:"resumes"`
	History    []Attempt           `json:"history"`
	Candidates []routing.Candidate `json:"candidates"`        // of the last attempt, the chosen one first
	ByCost     *Alternative        `json:"by_cost,omitempty"` // under another policy
	Split      *Legs               `json:"split,omitempty"`   // if the last attempt fetched its prompt from another replica
}

// Alternative is what the cost policy would have chosen.
type Alternative struct {
	Replica         string  `json:"replica"`
	PredictedCached int     `json:"predicted_cached_tokens"`
	PredictedTTFT   float64 `json:"predicted_ttft_ms"`
}

// Attempt is one try at a request.
type Attempt struct {
	Replica string `json:"replica"`
	URL     string `json:"url"`
	Pool    string `json:"pool"`
	Failure string `json:"failure,omitempty"`
	Error   string `json:"error,omitempty"`
	Fault   bool   `json:"fault"`   // the replica was to blame
	Resumed bool   `json:"resumed"` // it continued an answer
	Salted  bool   `json:"salted"`  // containment gave it a fresh cache_salt

	Containment string  `json:"containment,omitempty"` // trial, test or salt
	Held        float64 `json:"held_ms,omitempty"`     // by containment, before it began
	Leg         string  `json:"leg,omitempty"`         // prefill or decode, if the request was split
}

// Figures sum up the requests that ended in a span of time. Latencies are of successes.
type Figures struct {
	Rate      float64  `json:"requests_per_second"`
	Errors    int      `json:"errors"` // failed or rejected
	Met       *float64 `json:"met_share"`
	Cached    *float64 `json:"cached_share"` // of prompt tokens
	Misses    Misses   `json:"cache_misses"`
	Spilled   *float64 `json:"spilled_share"`
	MeanQueue *float64 `json:"mean_queue_ms"`
	TTFT50    *float64 `json:"p50_ttft_ms"`
	TTFT95    *float64 `json:"p95_ttft_ms"`
	TPOT50    *float64 `json:"p50_tpot_ms"`
	TPOT95    *float64 `json:"p95_tpot_ms"`
}

// Entry is an element of /api/quarantine, or of /api/quarantine/suspects.
type Entry struct {
	ID       string    `json:"id"`
	Action   string    `json:"action"`
	Request  string    `json:"request"`
	Replicas []string  `json:"replicas"`
	Until    time.Time `json:"until"`
}

// History is the reply of /api/history.
type History struct {
	Start time.Time     `json:"start"` // of the first step
	Step  float64       `json:"step_ms"`
	Pools []PoolHistory `json:"pools"`
}

// PoolHistory is one pool's part of a History. Requests that never had a pool are under the empty name.
type PoolHistory struct {
	Name    string      `json:"name"`
	Steps   []Figures   `json:"steps"`
	Lengths []LengthBin `json:"lengths"` // over all steps, without the empty bins
}

// LengthBin counts the requests with From ≤ prompt tokens < To.
type LengthBin struct {
	From     int `json:"from"`
	To       int `json:"to"`
	Requests int `json:"requests"`
}

// Known returns value, or nil unless ok.
func Known[T int | float64](value T, ok bool) *T {
	if !ok {
		return nil
	}
	return &value
}

// Millis is d in the API's unit.
func Millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
