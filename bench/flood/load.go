package main

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

// warmUp is calm in every trial, so that the flood meets a fleet that is already busy. It is not counted.
const warmUp = 5 * time.Second

type result struct {
	mu         sync.Mutex
	waits      []time.Duration // the steady tenant's TTFTs; a lost request counts as rig.Patience
	lost       int
	neighbours int // answers that the neighbour got
}

// measure runs a trial on a fresh gateway and fleet.
func measure(ctx context.Context, bench *rig.Bench, name string, t trial, capacity float64, length time.Duration) (*result, error) {
	fleet, err := replica.StartFleet("127.0.0.1", 0, rig.BF16Replicas, rig.FP8Replicas, replica.Options{})
	if err != nil {
		return nil, err
	}
	defer fleet.Close()
	tenants := fmt.Sprintf("tenants: [{name: steady, keys: [steady]}, {name: neighbour, keys: [neighbour], %s}]", t.settings)
	gateway, err := bench.Start(ctx, name, rig.Settings{Backends: fleet.URLs(), More: tenants})
	if err != nil {
		return nil, err
	}
	defer gateway.Stop()

	r, start := new(result), time.Now()
	warm := start.Add(warmUp)
	steady, neighbour := tenant{"steady", gateway.URL, rig.NewClient()}, tenant{"neighbour", gateway.URL, rig.NewClient()}
	defer steady.client.CloseIdleConnections()
	defer neighbour.client.CloseIdleConnections()
	flooding, stop := context.WithCancel(ctx)
	var others sync.WaitGroup
	others.Go(func() {
		neighbour.offer(flooding, 2, calmLoad*capacity, start, warmUp, func(time.Time, time.Duration, bool) {})
	})
	others.Go(func() {
		neighbour.offer(flooding, 3, t.load*capacity, warm, length+rig.Patience, func(_ time.Time, _ time.Duration, answered bool) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if answered && time.Since(warm) < length {
				r.neighbours++
			}
		})
	})
	steady.offer(ctx, 1, steadyLoad*capacity, start, warmUp+length, func(due time.Time, wait time.Duration, answered bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		switch {
		case due.Before(warm):
		case answered:
			r.waits = append(r.waits, wait)
		default:
			r.waits, r.lost = append(r.waits, rig.Patience), r.lost+1
		}
	})
	stop()
	others.Wait()
	return r, ctx.Err()
}

type tenant struct {
	key, url string
	client   *http.Client
}

// RoundTrip adds the tenant's key.
func (t tenant) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+t.key)
	return t.client.Transport.RoundTrip(req)
}

// offer sends requests at a rate, whatever becomes of earlier ones, and returns once each has ended.
// Their TTFTs count from when they were due.
func (t tenant) offer(ctx context.Context, seed int, rate float64, start time.Time, length time.Duration, ended func(due time.Time, ttft time.Duration, answered bool)) {
	var open sync.WaitGroup
	defer open.Wait()
	for i, at := range rig.Arrivals(uint64(seed), rate, length) {
		due := start.Add(at)
		if !rig.Wait(ctx, due) {
			return
		}
		open.Go(func() {
			ctx, cancel := context.WithDeadline(ctx, due.Add(rig.Patience))
			defer cancel()
			var ttft time.Duration
			_, err := rig.Post(ctx, &http.Client{Transport: t}, t.url+rig.Chat, rig.Body(seed<<24+i), func(_ string, at time.Time) {
				if ttft == 0 {
					ttft = at.Sub(due)
				}
			})
			ended(due, ttft, err == nil)
		})
	}
}
