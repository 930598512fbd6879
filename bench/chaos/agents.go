package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/sim"
)

// smallCaches is a model whose caches a hundred agents outgrow, and whose longest prompt is computed well within the timeouts.
func smallCaches() sim.Model {
	const contextLimit, cacheTokens = 8192, 40_000
	m := sim.Llama()
	m.BF16.MaxModelLen, m.BF16.KVTokens = contextLimit, cacheTokens
	m.FP8.MaxModelLen, m.FP8.KVTokens = contextLimit, 2*cacheTokens
	return m
}

// playAgents runs coding agents for as long as the requests take. It fails if a turn does, or if none has had to wait for room.
func (p plan) playAgents(ctx context.Context, bench *rig.Bench, gateway *rig.Gateway) error {
	replay := bench.Command(ctx, "replay", "--url", gateway.URL, fmt.Sprint("--agents=", p.agents), fmt.Sprintf("--duration=%ds", p.requests/p.rate))
	playing, stop := context.WithCancel(ctx)
	var output []byte
	var err error
	go func() {
		defer stop()
		output, err = replay.CombinedOutput()
	}()
	var mostWaiting float64
	for rig.Wait(playing, time.Now().Add(time.Second)) {
		m, _ := gateway.Metrics(ctx) // A peer has none.
		mostWaiting = max(mostWaiting, m["router_queue_conversations"])
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	rig.Note("%s\n  up to %.0f conversations waited for room", output, mostWaiting)
	if mostWaiting == 0 {
		return errors.Join(err, errors.New("no conversation waited for room; raise -agents or -fault-every"))
	}
	return err
}
