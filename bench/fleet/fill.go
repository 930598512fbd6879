package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/sync/errgroup"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
)

const (
	bodyHead, bodyTail = `{"model":"m","max_tokens":1,"prompt":"`, `"}`

	senders = 16
	// The router's index of a replica's prefix cache holds whole blocks, and leaves room for the answers under way.
	fullShare = 0.99
	// The heap is at its largest just before a collection, so the traffic goes on through this many with full indexes.
	collections = 2
	// mostTraffic ends a run whose indexes never fill, as a multiple of the fleet's cache.
	mostTraffic = 6
)

// filled is the state of a router whose indexes are full.
type filled struct {
	requests int64
	smallest int // tokens in an index
	peak     int // resident bytes
}

// fill sends unrelated prompts until the router reports every index full, and for a while after.
func fill(ctx context.Context, g *rig.Gateway, replicas, promptTokens int) (f filled, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	traffic, ctx := errgroup.WithContext(ctx)
	var sent atomic.Int64
	client := new(fasthttp.Client)
	for range senders {
		traffic.Go(func() error { return send(ctx, client, g.URL, promptTokens, &sent) })
	}
	traffic.Go(func() error {
		defer stop()
		for seen, lastCollection := -1, 0.0; seen < collections; {
			if !rig.Wait(ctx, time.Now().Add(time.Second)) {
				return ctx.Err()
			}
			f.smallest, err = smallestIndex(ctx, g, replicas)
			if err != nil {
				return err
			}
			if f.smallest < fullShare*kvTokens {
				if sent.Load()*int64(promptTokens) > int64(mostTraffic*kvTokens*replicas) {
					return fmt.Errorf("an index has only %d tokens after %d requests", f.smallest, sent.Load())
				}
				continue
			}
			metrics, err := g.Metrics(ctx)
			if err != nil {
				return err
			}
			if at := metrics["go_memstats_last_gc_time_seconds"]; at == 0 {
				return fmt.Errorf("%s does not say when it collects garbage", g.Name)
			} else if at != lastCollection {
				seen, lastCollection = seen+1, at
			}
		}
		return nil
	})
	if err := traffic.Wait(); err != nil {
		return f, err
	}
	f.requests = sent.Load()
	f.peak, err = g.PeakResident()
	return f, err
}

func send(ctx context.Context, client *fasthttp.Client, url string, promptTokens int, sent *atomic.Int64) error {
	body := bytes.Join([][]byte{[]byte(bodyHead), []byte(bodyTail)}, bytes.Repeat([]byte("a"), promptTokens*bytesPerToken))
	var request fasthttp.Request
	var response fasthttp.Response
	request.SetRequestURI(url + rig.Completions)
	request.Header.SetMethod(fasthttp.MethodPost)
	request.Header.SetContentType("application/json")
	for ctx.Err() == nil {
		// Hashes are chained, so a new beginning makes every block new.
		copy(body[len(bodyHead):], fmt.Sprintf("%016x", rand.Uint64()))
		request.SetBodyRaw(body)
		if err := client.DoTimeout(&request, &response, time.Minute); err != nil {
			return err
		}
		if response.StatusCode() != fasthttp.StatusOK {
			return fmt.Errorf("status %d: %s", response.StatusCode(), response.Body())
		}
		sent.Add(1)
	}
	return nil
}

// smallestIndex counts a replica that is missing as empty.
func smallestIndex(ctx context.Context, g *rig.Gateway, want int) (tokens int, err error) {
	replicas, err := g.Replicas(ctx)
	if err != nil || len(replicas) != want {
		return 0, err
	}
	tokens = replicas[0].ShadowTokens
	for _, r := range replicas {
		tokens = min(tokens, r.ShadowTokens)
	}
	return tokens, nil
}
