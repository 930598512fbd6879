// Package calibrate measures from which context length an FP8 KV cache beats BF16, and fits a profile for the simulator.
package calibrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/replay"
)

// Options size a calibration.
type Options struct {
	MaxContext   int // the longest context to try; 0 for DefaultContext, or less if a replica's limit is
	OutputTokens int
	Concurrency  int // of the cases under load; 1 leaves them out
	Repeats      int
	Preset       string // empty, or PresetName

	Begin func(cases int, warnings []replay.Warning) // if not nil, it is called before the first request
	Step  func()                                     // if not nil, it is called after each repeat of each case
}

const (
	// DefaultContext is three times the highest published break-even.
	DefaultContext = 65_536
	// PresetName is the workload of vLLM's issue 39106, on which FP8 was reported to be slower.
	PresetName = "vllm-39106"

	soloLengths, loadedLengths = 6, 3
	// slack is kept free below a context limit, since a prompt may miss its length a little.
	slack = 0.03
)

// Validate reports why the options cannot give a result.
func (o Options) Validate() error {
	switch {
	case o.OutputTokens < 8:
		return errors.New("--output-len must be at least 8")
	case o.Repeats < 2 || o.Repeats > 20:
		return errors.New("--repeats must be from 2 to 20")
	case o.Concurrency < 1:
		return errors.New("--max-concurrency must be at least 1")
	case o.MaxContext != 0 && o.MaxContext < 4*o.OutputTokens:
		return errors.New("--max-context must be at least four times --output-len")
	case o.Preset != "" && o.Preset != PresetName:
		return fmt.Errorf("unknown preset %q: there is %s", o.Preset, PresetName)
	}
	return nil
}

// Run measures two idle replicas. If ctx ends or a request fails after two repeats, it makes do with those.
func Run(ctx context.Context, bf16, fp8 replay.Server, o Options) (*Result, error) {
	r := &Result{Kind: Kind, Version: Version, Warnings: []replay.Warning{}}
	var clients [2]*replay.Client
	for i, server := range []replay.Server{bf16, fp8} {
		client, err := replay.Connect(ctx, server)
		if err != nil {
			return nil, err
		}
		defer client.Close()
		clients[i] = client
		r.describe(i, client, Look(ctx, server))
	}
	if r.BF16.Reports == "fp8" && r.FP8.Reports == "bf16" {
		return nil, replay.UsageError("the replica given as --bf16 has an FP8 cache, and the other BF16: swap them")
	}
	r.warn(r.BF16.Model != r.FP8.Model, "models_differ", "the replicas serve %q and %q", r.BF16.Model, r.FP8.Model)
	if err := r.planCases(o); err != nil {
		return nil, err
	}
	if o.Begin != nil {
		o.Begin(len(r.Cases), r.Warnings)
	}
	err := r.measure(ctx, clients, o)
	if r.Repeats < 2 && err != nil && ctx.Err() == nil {
		return nil, err
	} else if r.Repeats < 2 {
		return nil, errors.New("stopped before the second repeat ended, so there is no result")
	}
	r.warn(err != nil, "interrupted", "stopped early, after %d repeats: %v", r.Repeats, err)
	r.analyse()
	return r, nil
}

// Look reads a replica's cache and load as the gateway does.
func Look(ctx context.Context, server replay.Server) fleet.Report {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	base, err := replay.ParseURL(server.URL)
	if err != nil {
		return fleet.Report{}
	}
	options := fleet.Options{Dial: server.Dial, TLS: server.TLS, Logger: slog.New(slog.DiscardHandler)}
	return fleet.Look(ctx, fleet.Target{URL: base.String(), APIKey: server.APIKey}, options)
}

func (r *Result) describe(side int, client *replay.Client, seen fleet.Report) {
	name := []string{"bf16", "fp8"}[side]
	*r.pools()[side] = Pool{URL: client.URL, Model: client.Model, MaxModelLen: client.MaxModelLen, KVTokens: seen.Capacity(), Reports: seen.Cache.Precision}
	r.warn(cmp.Or(seen.Cache.Precision, name) != name, "wrong_precision", "the replica given as %s reports a cache in %s", name, seen.Cache.Precision)
	r.warn(seen.Capacity() == 0, "unknown_capacity", "%s does not report its KV capacity: is it a vLLM replica, not a gateway?", client.URL)
	r.warn(seen.Load.Running.Value+seen.Load.Waiting.Value > 0, "busy", "%s has other traffic, which distorts the figures", client.URL)
}

func (r *Result) planCases(o Options) error {
	limit, capacity := math.MaxInt32, math.MaxInt32
	for _, p := range r.pools() {
		limit, capacity = min(limit, cmp.Or(p.MaxModelLen, limit)), min(capacity, cmp.Or(p.KVTokens, capacity))
	}
	reach := cmp.Or(o.MaxContext, min(DefaultContext, limit))
	if reach > limit || reach < 4*o.OutputTokens {
		return replay.UsageError(fmt.Sprintf("a replica's context limit is %d tokens: lower --max-context or --output-len", limit))
	}
	longest := int(float64(min(reach, capacity)-o.OutputTokens) * (1 - slack))
	shortest := max(1, min(256, longest/16))
	// Lengths lie closer together at the short end, where they are quick.
	sweep := func(concurrency, lengths, longest int) {
		for i := range lengths {
			input := shortest + (longest-shortest)*i*i/((lengths-1)*(lengths-1))
			r.Cases = append(r.Cases, Case{Concurrency: concurrency, Requests: concurrency, Input: input, Output: o.OutputTokens})
		}
	}
	sweep(1, soloLengths, longest)
	if o.Concurrency > 1 {
		// Preemption would measure the cache's size, not its speed.
		fits := min(longest/4, capacity*8/10/o.Concurrency-o.OutputTokens)
		if fits <= shortest {
			return replay.UsageError(fmt.Sprintf("a KV cache of %d tokens is too small for %d requests at once: lower --max-concurrency", capacity, o.Concurrency))
		}
		sweep(o.Concurrency, loadedLengths, fits)
	}
	if o.Preset != "" {
		preset := Case{Preset: o.Preset, Concurrency: 8, Requests: 16, Input: 20_000, Output: 2_000, Spread: 0.15}
		if need := int(float64(preset.Input+preset.Output) * (1 + preset.Spread)); need > limit {
			return replay.UsageError(fmt.Sprintf("%s needs a context of %d tokens, and a replica's limit is %d", o.Preset, need, limit))
		}
		r.Cases = append(r.Cases, preset)
	}
	return nil
}

// measure runs every case on one replica and at once on the other, so that drift hits both alike. Which goes first alternates.
func (r *Result) measure(ctx context.Context, clients [2]*replay.Client, o Options) error {
	for _, client := range clients {
		if _, err := r.trial(ctx, client, r.Cases[0], rand.Uint64()); err != nil { // to warm up
			return err
		}
	}
	for r.Repeats < o.Repeats {
		trials := make([][2]Figures, len(r.Cases))
		for i, c := range r.Cases {
			seed := rand.Uint64() // fresh text, so no cache has seen it
			for turn := range clients {
				side := (turn + i + r.Repeats) % 2
				figures, err := r.trial(ctx, clients[side], c, seed)
				if err != nil {
					return err
				}
				trials[i][side] = figures
			}
			if o.Step != nil {
				o.Step()
			}
		}
		for i, pair := range trials {
			r.Cases[i].BF16, r.Cases[i].FP8 = append(r.Cases[i].BF16, pair[0]), append(r.Cases[i].FP8, pair[1])
		}
		r.Repeats++
	}
	return nil
}

func (r *Result) trial(ctx context.Context, client *replay.Client, c Case, seed uint64) (Figures, error) {
	shape := dataset.Shape{Input: c.Input, Output: c.Output, Spread: dataset.Spread{Input: c.Spread, Output: c.Spread}}
	source, err := shape.Generate("calibration", c.Requests, seed)
	if err != nil {
		return Figures{}, err
	}
	bench, err := replay.Prepare(ctx, client, source, replay.Options{Seed: seed, IgnoreEOS: true, WarmCache: true, Detailed: true})
	if err != nil {
		return Figures{}, err
	}
	run, err := bench.Run(ctx, replay.Load{Concurrency: c.Concurrency}, nil)
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return Figures{}, err
	}
	for _, w := range run.Warnings {
		r.warn(w.Code != "warm_cache", w.Code, "%s: %s", client.URL, w.Message)
	}
	var paces []float64
	for _, q := range run.Requests {
		if q.Error != "" {
			return Figures{}, fmt.Errorf("%s failed on a prompt of %d tokens: %s", client.URL, c.Input, q.Error)
		}
		paces = append(paces, pace(q, c.Concurrency == 1)...)
	}
	if paces == nil {
		return Figures{}, fmt.Errorf("%s sent each answer in one piece, so the time between tokens is unknown", client.URL)
	}
	return Figures{TTFT: run.Latency["ttft"].Median, ITL: median(paces), Throughput: run.OutputThroughput}, nil
}

// pace gives the milliseconds per token over windows of a stream. The pools differ by microseconds, far less than one gap
// jitters, so windows are long; under load they are short, so that few include another request's prefill.
func pace(q replay.Request, alone bool) (paces []float64) {
	window := (len(q.Gaps) + 1) / 2
	if !alone {
		window = min(window, 8)
	}
	var sum time.Duration
	for i, gap := range q.Gaps {
		if sum += gap; i >= window {
			sum -= q.Gaps[i-window]
		}
		if i+1 >= window {
			tokens := float64(window) * float64(max(1, q.OutputTokens-1)) / float64(len(q.Gaps))
			paces = append(paces, sum.Seconds()*1000/tokens)
		}
	}
	return paces
}

// warn keeps the first warning of each kind.
func (r *Result) warn(when bool, code, format string, args ...any) {
	if when && !slices.ContainsFunc(r.Warnings, func(w replay.Warning) bool { return w.Code == code }) {
		r.Warnings = append(r.Warnings, replay.Warning{Code: code, Message: fmt.Sprintf(format, args...)})
	}
}
