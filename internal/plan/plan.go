// Package plan runs the routing code on a simulated fleet in virtual time.
//
// The router sees only what a live one does: prompt bytes and their hashes, stream progress four times a second,
// a scrape a second, and usage at the end. As with stock vLLM, replies do not say how many tokens were cached.
package plan

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kvrouter/kvrouter/internal/agents"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/workload"
	"github.com/kvrouter/kvrouter/routing"
)

// Limits of a scenario.
const (
	MaxReplicas = 1024
	maxRequests = 10_000_000
	maxSpan     = 20 * 365 * 24 * time.Hour
	maxLoop     = 24 * time.Hour
	// A run lasts at least this many TTFT objectives, or a fleet could pass by queueing a short trace.
	minSpan = 12
)

// Scenario is a workload, a fleet and a router's settings.
type Scenario struct {
	// The workload is either rows that arrive at a rate, or conversations that a number of agents play in a closed loop.
	// A run's load is that rate, or that number.
	Rows               []workload.Row // in order of arrival
	Conversations      []workload.Conversation
	Duration, MaxPause time.Duration // of a closed loop

	Model      sim.Model
	BF16, FP8  int             // replicas
	Routing    routing.Options // with both objectives set
	Attainment float64         // the share of requests that must meet them

	Splits     bool    // The replicas have connectors.
	Prefillers int     // of the replicas, those that only prefill
	Link       float64 // gigabytes a second between replicas; 0 means sim.DefaultLink

	OnRun func(Result) // if set, is told of every run
}

// Result is what one run measured. Latencies are in milliseconds, and of the requests that were answered.
type Result struct {
	Model  string  `json:"model,omitempty"` // as the data names it
	Policy string  `json:"policy"`
	BF16   int     `json:"bf16_replicas"`
	FP8    int     `json:"fp8_replicas"`
	Rate   float64 `json:"request_rate"`

	Requests int     `json:"requests"`
	Refused  int     `json:"refused"`  // by a full queue
	TooLong  int     `json:"too_long"` // for the context limit
	Met      float64 `json:"attainment"`
	Goodput  float64 `json:"request_goodput"` // requests within both objectives, per second of arrivals

	InputRate  float64 `json:"input_throughput"` // tokens a second, of the requests that were answered
	OutputRate float64 `json:"output_throughput"`

	MeanTTFT   float64 `json:"mean_ttft_ms"`
	MedianTTFT float64 `json:"median_ttft_ms"`
	P99TTFT    float64 `json:"p99_ttft_ms"`
	MaxTTFT    float64 `json:"max_ttft_ms"`
	MeanTPOT   float64 `json:"mean_tpot_ms"`
	MedianTPOT float64 `json:"median_tpot_ms"`
	P99TPOT    float64 `json:"p99_tpot_ms"`
	LateTTFT   float64 `json:"missed_ttft_share"` // of all requests
	LateTPOT   float64 `json:"missed_tpot_share"`

	HitRate     float64 `json:"cache_hit_rate"`
	FP8Share    float64 `json:"fp8_request_share"`
	Preemptions int     `json:"preemptions"`

	FP8MinTokens *int    `json:"fp8_min_tokens"` // at the end; null if FP8 had become overflow capacity
	TTFTError    float64 `json:"ttft_prediction_error"`

	Split *SplitResult `json:"split,omitempty"` // only with connectors

	Agents *agents.Summary `json:"closed_loop,omitempty"` // with it, the figures above are those after the warm-up

	load      float64 // what was asked of the run: a rate, or a number of agents
	threshold int     // the scenario's FP8MinTokens
}

// ErrTooFew refuses rows that have no rate.
var ErrTooFew = errors.New("a plan needs at least two requests that arrive at different times")

// Validate reports why the scenario cannot run.
func (s *Scenario) Validate() error {
	switch {
	case s.closed() && (s.Duration <= 0 || s.Duration > maxLoop || s.MaxPause < 0):
		return fmt.Errorf("a closed loop lasts for more than 0 and at most %v, and no pause is negative", maxLoop)
	case !s.closed() && (len(s.Rows) < 2 || s.span() <= 0):
		return ErrTooFew
	case s.BF16 < 0 || s.FP8 < 0 || s.BF16+s.FP8 < 1 || max(s.BF16, s.FP8, s.BF16+s.FP8) > MaxReplicas:
		return fmt.Errorf("a fleet has 1 to %d replicas, not %d BF16 and %d FP8", MaxReplicas, s.BF16, s.FP8)
	case s.Prefillers < 0 || s.Prefillers >= s.BF16+s.FP8:
		return fmt.Errorf("of %d replicas, 0 to %d can be left to prefill, not %d", s.BF16+s.FP8, s.BF16+s.FP8-1, s.Prefillers)
	case s.Routing.TTFT <= 0 || s.Routing.TPOT <= 0:
		return errors.New("the TTFT and TPOT objectives must be above 0")
	case !(s.Attainment > 0 && s.Attainment <= 1):
		return fmt.Errorf("attainment is a share above 0 and at most 1, not %v", s.Attainment)
	}
	if _, err := routing.New(s.Routing); err != nil {
		return err
	}
	return s.Model.Validate()
}

func (s *Scenario) span() time.Duration { return s.Rows[len(s.Rows)-1].Arrival - s.Rows[0].Arrival }

func (s *Scenario) closed() bool { return s.Conversations != nil }

// OwnRate is the requests a second at which the rows arrive. A closed loop has none.
func (s *Scenario) OwnRate() float64 {
	if s.closed() {
		return 0
	}
	return float64(len(s.Rows)-1) / s.span().Seconds()
}

// Run plays the rows, sped up or slowed down to a mean rate, or the conversations with a number of agents.
func (s *Scenario) Run(ctx context.Context, load float64) (Result, error) {
	return s.run(ctx, load, 0)
}

// run may give up, with an attainment of 0, as soon as it cannot reach the given one.
func (s *Scenario) run(ctx context.Context, load, attainment float64) (result Result, err error) {
	var c clients
	if s.closed() {
		c, err = newClosedLoop(s, int(load))
	} else {
		c, err = newOpenLoop(s, load, attainment)
	}
	if err != nil {
		return result, err
	}
	w, err := newWorld(s, c)
	if err != nil {
		return result, err
	}
	if err := w.play(ctx); err != nil {
		return result, err
	}
	result = c.result(w)
	result.load, result.threshold = load, s.Routing.FP8MinTokens
	if s.OnRun != nil {
		s.OnRun(result)
	}
	return result, nil
}
