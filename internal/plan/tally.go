package plan

import (
	"math"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// tally collects the records of a run.
type tally struct {
	ttft, tpot time.Duration // the objectives

	ttfts, tpots                    []float64
	met, missed, lateTTFT, lateTPOT int
	refused, tooLong, onFP8         int
	input, output                   int // tokens
}

func (t *tally) end(c *call, r timing.Record) {
	if r.Meets(t.ttft, t.tpot) {
		t.met++
	} else {
		t.missed++
	}
	t.refused += count(r.Outcome == timing.Rejected)
	t.tooLong += count(r.Outcome == timing.ClientError)
	if r.Outcome != timing.OK {
		return
	}
	t.ttfts = append(t.ttfts, r.TTFT.Seconds()*1000)
	if r.Events > 1 {
		t.tpots = append(t.tpots, r.TPOT.Seconds()*1000)
	}
	t.lateTTFT += count(r.TTFT > t.ttft)
	t.lateTPOT += count(r.TPOT > t.tpot)
	t.input, t.output = t.input+r.PromptTokens, t.output+r.OutputTokens
	t.onFP8 += count(c.onFP8)
}

// fill sets the figures of a run whose requests came over so many seconds.
func (t *tally) fill(r *Result, seconds float64) {
	r.InputRate, r.OutputRate = float64(t.input)/seconds, float64(t.output)/seconds
	r.Requests, r.Refused, r.TooLong = t.met+t.missed, t.refused, t.tooLong
	n := float64(max(r.Requests, 1))
	r.Met, r.LateTTFT, r.LateTPOT = float64(t.met)/n, float64(t.lateTTFT)/n, float64(t.lateTPOT)/n
	slices.Sort(t.ttfts)
	slices.Sort(t.tpots)
	r.MeanTTFT, r.MedianTTFT, r.P99TTFT, r.MaxTTFT = mean(t.ttfts), quantile(t.ttfts, 0.5), quantile(t.ttfts, 0.99), quantile(t.ttfts, 1)
	r.MeanTPOT, r.MedianTPOT, r.P99TPOT = mean(t.tpots), quantile(t.tpots, 0.5), quantile(t.tpots, 0.99)
	r.FP8Share = float64(t.onFP8) / float64(max(len(t.ttfts), 1))
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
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
