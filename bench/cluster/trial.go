package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
	"github.com/kvrouter/kvrouter/internal/valkeytest"
	"github.com/kvrouter/kvrouter/internal/workload"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

type result struct {
	hitRate, met float64
	meanTTFT     float64 // in the fleet's milliseconds
	failures     []error
}

// run plays the rows on a fresh fleet.
func (t trial) run(ctx context.Context, bench *rig.Bench, rows []workload.Row, speed float64, from string) (r result, err error) {
	hasten := func(d time.Duration) time.Duration { return time.Duration(float64(d) / speed) }
	ttft, tpot := hasten(rig.TTFTObjective), hasten(rig.TPOTObjective)
	fleet, err := replica.StartFleet("127.0.0.1", 0, rig.BF16Replicas, rig.FP8Replicas, replica.Options{Speed: speed, NoCachedTokens: true})
	if err != nil {
		return r, err
	}
	defer fleet.Close()
	s := &site{bench: bench, random: rand.New(rand.NewPCG(1, 1))}
	s.settings = rig.Settings{Backends: fleet.URLs(), Binary: from, More: fmt.Sprintf("routing: {slo: {ttft: %v, tpot: %v}}\n", ttft, tpot)}
	defer s.close()
	if t.valkey {
		s.valkey, err = valkeytest.Start()
		if err != nil {
			return r, err
		}
		s.settings.More += fmt.Sprintf("cluster: {valkey: %q}\n", s.valkey.URL)
	}
	for range t.routers {
		if err := s.add(ctx); err != nil {
			return r, err
		}
	}

	client, start := rig.NewClient(), time.Now()
	defer client.CloseIdleConnections()
	records, failures := make([]timing.Record, len(rows)), make([]error, len(rows))
	var open sync.WaitGroup
	for i, row := range rows {
		due := start.Add(hasten(row.Arrival))
		if !rig.Wait(ctx, due) {
			break
		}
		if i == len(rows)/3 && t.disturb != nil {
			open.Go(func() { err = t.disturb(ctx, s) })
		}
		open.Go(func() { records[i], failures[i] = ask(ctx, client, s.pick(), row, i, due) })
	}
	open.Wait()

	for i, record := range records {
		r.meanTTFT += record.TTFT.Seconds() * 1000 * speed / float64(len(rows))
		if failures[i] != nil {
			r.failures = append(r.failures, failures[i])
		} else if record.Meets(ttft, tpot) {
			r.met += 1 / float64(len(rows))
		}
	}
	var hits, queries int
	for _, p := range fleet {
		hits, queries = hits+p.Status().CacheHits, queries+p.Status().CacheQueries
	}
	r.hitRate = float64(hits) / float64(queries)
	return r, errors.Join(err, ctx.Err())
}

func ask(ctx context.Context, client *http.Client, url string, row workload.Row, index int, due time.Time) (timing.Record, error) {
	body := rig.BodyOf(row, index)
	timer := timing.Start(0)
	reply, err := rig.Post(ctx, client, url+rig.Chat, body, func(_ string, at time.Time) { timer.Output(at.Sub(due), false) })
	if err == nil && timer.Events() != row.Output {
		err = fmt.Errorf("%d of %d tokens came, with finish reason %q", timer.Events(), row.Output, reply.FinishReason)
	}
	return timer.Finish(time.Since(due), timing.OK, timing.Usage{}), err
}
