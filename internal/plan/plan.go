// Package plan runs the routing code on a simulated fleet in virtual time.
//
// The router sees only what a live one does: prompt bytes and their hashes, stream progress four times a second,
// a scrape a second, and usage at the end. As with stock vLLM, replies do not say how many tokens were cached.
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/workload"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Limits of a scenario.
const (
	MaxReplicas = 1024
	maxRequests = 10_000_000
	maxSpan     = 20 * 365 * 24 * time.Hour
	// A run lasts at least this many TTFT objectives, or a fleet could pass by queueing a short trace.
	minSpan = 12
)

// Scenario is a workload, a fleet and a router's settings.
type Scenario struct {
	Rows       []workload.Row // in order of arrival
	Model      sim.Model
	BF16, FP8  int             // replicas
	Routing    routing.Options // with both objectives set
	Attainment float64         // the share of requests that must meet them

	OnRun func(Result) // if set, is told of every run
}

// Result is what one run measured. Latencies are in milliseconds, and of the requests that were answered.
type Result struct {
	Policy string  `json:"policy"`
	BF16   int     `json:"bf16_replicas"`
	FP8    int     `json:"fp8_replicas"`
	Rate   float64 `json:"request_rate"`

	Requests int     `json:"requests"`
	Refused  int     `json:"refused"`  // by a full queue
	TooLong  int     `json:"too_long"` // for the context limit
	Met      float64 `json:"attainment"`
	Goodput  float64 `json:"request_goodput"` // requests within both objectives, per second of arrivals

	MeanTTFT   float64 `json:"mean_ttft_ms"`
	MedianTTFT float64 `json:"median_ttft_ms"`
	P99TTFT    float64 `json:"p99_ttft_ms"`
	MaxTTFT    float64 `json:"max_ttft_ms"`
	MeanTPOT   float64 `json:"mean_tpot_ms"`
	P99TPOT    float64 `json:"p99_tpot_ms"`
	LateTTFT   float64 `json:"missed_ttft_share"` // of all requests
	LateTPOT   float64 `json:"missed_tpot_share"`

	HitRate     float64 `json:"cache_hit_rate"`
	FP8Share    float64 `json:"fp8_request_share"`
	Preemptions int     `json:"preemptions"`

	FP8MinTokens *int    `json:"fp8_min_tokens"` // at the end; null if FP8 had become overflow capacity
	TTFTError    float64 `json:"ttft_prediction_error"`
}

// Validate reports why the scenario cannot run.
func (s *Scenario) Validate() error {
	switch {
	case len(s.Rows) < 2 || s.span() <= 0:
		return errors.New("a plan needs at least two requests that arrive at different times")
	case s.BF16 < 0 || s.FP8 < 0 || s.BF16+s.FP8 < 1 || max(s.BF16, s.FP8, s.BF16+s.FP8) > MaxReplicas:
		return fmt.Errorf("a fleet has 1 to %d replicas, not %d BF16 and %d FP8", MaxReplicas, s.BF16, s.FP8)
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

// OwnRate is the requests a second at which the rows arrive.
func (s *Scenario) OwnRate() float64 { return float64(len(s.Rows)-1) / s.span().Seconds() }

// Run plays the rows, sped up or slowed down to a mean rate.
func (s *Scenario) Run(ctx context.Context, rate float64) (Result, error) {
	return s.run(ctx, rate, 0)
}

// run gives up, with an attainment of 0, as soon as it cannot reach the given one.
func (s *Scenario) run(ctx context.Context, rate, attainment float64) (Result, error) {
	requests := max(float64(len(s.Rows)), math.Ceil(rate*minSpan*s.Routing.TTFT.Seconds()))
	if !(rate > 0) || requests/rate > maxSpan.Seconds() || requests > max(maxRequests, float64(len(s.Rows))) {
		return Result{}, fmt.Errorf("cannot simulate %v requests a second: a run holds at most %d requests and 20 years", rate, maxRequests)
	}
	w, err := newWorld(s, rate, int(requests))
	if err != nil {
		return Result{}, err
	}
	if err := w.play(ctx, int((1-attainment)*requests+1e-6)); err != nil {
		return Result{}, err
	}
	result := w.result()
	if s.OnRun != nil {
		s.OnRun(result)
	}
	return result, nil
}

// tally collects the records of a run.
type tally struct {
	ttfts, tpots                    []float64
	met, missed, lateTTFT, lateTPOT int
	refused, tooLong, onFP8         int
}

func (t *tally) add(r timing.Record, o *routing.Options) {
	t.ttfts = append(t.ttfts, r.TTFT.Seconds()*1000)
	if r.Events > 1 {
		t.tpots = append(t.tpots, r.TPOT.Seconds()*1000)
	}
	if r.Meets(o.TTFT, o.TPOT) {
		t.met++
		return
	}
	t.missed++
	if r.TTFT > o.TTFT {
		t.lateTTFT++
	}
	if r.TPOT > o.TPOT {
		t.lateTPOT++
	}
}

func (w *world) result() Result {
	n := float64(w.requests)
	r := Result{Policy: cmp.Or(w.Routing.Policy, routing.Policies()[0]), BF16: w.BF16, FP8: w.FP8, Rate: w.rate, Requests: w.requests}
	if w.met+w.missed < w.requests {
		return r
	}
	r.Refused, r.TooLong = w.refused, w.tooLong
	r.Met, r.Goodput = float64(w.met)/n, w.rate*float64(w.met)/n
	r.LateTTFT, r.LateTPOT = float64(w.lateTTFT)/n, float64(w.lateTPOT)/n
	slices.Sort(w.ttfts)
	slices.Sort(w.tpots)
	r.MeanTTFT, r.MedianTTFT, r.P99TTFT, r.MaxTTFT = mean(w.ttfts), quantile(w.ttfts, 0.5), quantile(w.ttfts, 0.99), quantile(w.ttfts, 1)
	r.MeanTPOT, r.P99TPOT = mean(w.tpots), quantile(w.tpots, 0.99)
	r.FP8Share = float64(w.onFP8) / float64(max(len(w.ttfts), 1))

	var hits, queries int
	for _, p := range w.replicas {
		stats := p.Stats()
		hits, queries, r.Preemptions = hits+stats.CacheHits, queries+stats.CacheQueries, r.Preemptions+stats.Preemptions
	}
	r.HitRate = float64(hits) / float64(max(queries, 1))
	forecast := w.router.Forecast()
	if r.TTFTError = forecast.TTFTError; !forecast.FP8Overflow {
		r.FP8MinTokens = &forecast.FP8MinTokens
	}
	return r
}

func mean(values []float64) float64 {
	sum := 0.0
	for _, v := range values {
		sum += v
	}
	return sum / float64(max(len(values), 1))
}

func quantile(sorted []float64, q float64) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return sorted[int(math.Round(q*float64(len(sorted)-1)))]
}
