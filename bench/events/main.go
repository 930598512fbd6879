// Events measures the CPU that router takes to follow the KV events of simulated replicas at full load.
// The load goes straight to the replicas, so the router does nothing else but scrape them. It exits with 1 from a fifth of a core.
//
//	go run ./bench/events
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/kvevents"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

const (
	mostCPU = 0.2
	// So many clients keep an engine busy at all times. No prompt is cached, so each token is stored and later evicted.
	clients, promptTokens, outputTokens = 32, 2000, 100
	fillTime                            = 30 * time.Second
)

func main() {
	replicas := rig.Positive("replicas", 64, "size of the fleet")
	seconds := rig.Positive("seconds", 20, "how long the router is measured")
	rig.Main(func(ctx context.Context, bench *rig.Bench) error {
		fleet, err := replica.StartFleet("127.0.0.1", 0, *replicas, 0, replica.Options{KVEvents: true})
		if err != nil {
			return err
		}
		defer fleet.Close()
		g, err := bench.Start(ctx, rig.Router, rig.Settings{Backends: fleet.URLs()})
		if err != nil {
			return err
		}
		defer g.Stop()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		var answered atomic.Int64
		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: clients}}
		for i := range *replicas * clients {
			go func() {
				for ask(ctx, client, fleet[i/clients].URL()) == nil {
					answered.Add(1)
				}
			}()
		}
		rig.Wait(ctx, time.Now().Add(fillTime))
		return measure(ctx, g, &answered, time.Duration(*seconds)*time.Second)
	})
}

func ask(ctx context.Context, client *http.Client, url string) error {
	body := fmt.Appendf(nil, `{"max_tokens":%d,"prompt":[1`, outputTokens)
	for range promptTokens - 1 {
		body = strconv.AppendInt(append(body, ','), rand.Int64N(128_000), 10)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+rig.Completions, bytes.NewReader(append(body, "]}"...)))
	if err != nil {
		return err
	}
	request.Header.Set(kvevents.TagHeader, kvevents.Tag(rand.Uint64()))
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return errors.New(reply.Status)
	}
	_, err = io.Copy(io.Discard, reply.Body)
	return err
}

func measure(ctx context.Context, g *rig.Gateway, answered *atomic.Int64, length time.Duration) error {
	before, beforeErr := g.Usage()
	start, first := time.Now(), answered.Load()
	rig.Wait(ctx, start.Add(length))
	after, afterErr := g.Usage()
	elapsed, requests := time.Since(start), answered.Load()-first
	replicas, err := g.Replicas(ctx)
	if err = errors.Join(err, beforeErr, afterErr); err != nil {
		return err
	}
	for _, r := range replicas {
		if r.CacheIndex.Source != "events" || r.CacheIndex.Losses > 0 || float64(r.ShadowTokens) < 0.9*float64(*r.KVTokens) {
			return fmt.Errorf("the index of %s has %d tokens, and is %+v", r.URL, r.ShadowTokens, r.CacheIndex)
		}
	}
	share := float64(after.CPU-before.CPU) / float64(elapsed)
	fmt.Printf("%d replicas stored %.0f tokens a second each; router took %.1f%% of a core.\n",
		len(replicas), float64(requests*(promptTokens+outputTokens))/elapsed.Seconds()/float64(len(replicas)), 100*share)
	if share >= mostCPU {
		return errors.New("that is a fifth of a core or more")
	}
	return nil
}
