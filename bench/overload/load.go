package main

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

type outcome int

const (
	good    outcome = iota
	late            // it missed an objective, or the client gave up
	refused         // 429 or 503
	failed
)

// result counts the requests that were offered, and those that ended, after the warm-up.
type result struct {
	window   time.Duration
	offered  int
	count    map[outcome]int
	refusals []time.Duration
	resident [2]int // peak bytes in the warm-up and after it
}

// measure offers a rate to a fresh gateway and fleet.
func measure(ctx context.Context, bench *rig.Bench, name string, rate float64, length time.Duration) (*result, error) {
	fleet, err := replica.StartFleet("127.0.0.1", 0, rig.BF16Replicas, rig.FP8Replicas, replica.Options{})
	if err != nil {
		return nil, err
	}
	defer fleet.Close()
	gateway, err := bench.Start(ctx, name, rig.Settings{Backends: fleet.URLs()})
	if err != nil {
		return nil, err
	}
	defer gateway.Stop()

	r, client, start := &result{window: length / 2, count: map[outcome]int{}}, rig.NewClient(), time.Now()
	defer client.CloseIdleConnections()
	warm, end := start.Add(length-r.window), start.Add(length)
	running, stop := context.WithDeadline(ctx, end)
	defer stop()
	var open sync.WaitGroup
	open.Go(func() { err = r.watchMemory(running, gateway, warm) })
	var mu sync.Mutex
	for i, at := range rig.Arrivals(1, rate, length) {
		due := start.Add(at)
		if !rig.Wait(running, due) {
			break
		} else if due.After(warm) {
			r.offered++
		}
		open.Go(func() {
			outcome := ask(running, client, gateway.URL, i, due)
			if now := time.Now(); now.After(warm) && now.Before(end) {
				mu.Lock()
				defer mu.Unlock()
				r.count[outcome]++
				if outcome == refused {
					r.refusals = append(r.refusals, now.Sub(due))
				}
			}
		})
	}
	open.Wait()
	return r, errors.Join(err, ctx.Err())
}

func (r *result) watchMemory(ctx context.Context, gateway *rig.Gateway, warm time.Time) error {
	for rig.Wait(ctx, time.Now().Add(500*time.Millisecond)) {
		usage, err := gateway.Usage()
		if err != nil {
			return err
		}
		half := 0
		if time.Now().After(warm) {
			half = 1
		}
		r.resident[half] = max(r.resident[half], usage.Resident)
	}
	return nil
}

// ask sends a prompt that shares no prefix, and times it from when it was due.
func ask(ctx context.Context, client *http.Client, url string, i int, due time.Time) outcome {
	ctx, cancel := context.WithDeadline(ctx, due.Add(rig.Patience))
	defer cancel()
	timer := timing.Start(0)
	_, err := rig.Post(ctx, client, url+rig.Chat, rig.Body(i), func(_ string, at time.Time) { timer.Output(at.Sub(due), false) })
	status, _ := errors.AsType[rig.StatusError](err)
	switch {
	case status.Code == http.StatusTooManyRequests || status.Code == http.StatusServiceUnavailable:
		return refused
	case err != nil && ctx.Err() == nil, err == nil && timer.Events() != rig.OutputTokens:
		return failed
	case err == nil && timer.Finish(time.Since(due), timing.OK, timing.Usage{}).Meets(rig.TTFTObjective, rig.TPOTObjective):
		return good
	}
	return late
}
