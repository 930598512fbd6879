package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/workload"
)

const (
	warmUp     = time.Second
	window     = 2 * time.Second
	runTimeout = time.Minute // for one run
)

type scenario struct {
	name        string
	promptBytes int
	gap         time.Duration
	figures     []string
	run         func(context.Context, *trial) ([]float64, error)
}

// Both numbers of streams make 20,000 events a second, and both long prompts 80 MB a second.
func scenarios() []scenario {
	return []scenario{
		{"streams-500", 1e3, 25 * time.Millisecond, []string{"CPU per event, 500 streams, µs", "Added delay per event, median, µs", "Added delay per event, p99, µs"}, costAndDelay(500)},
		{"streams-5000", 1e3, 250 * time.Millisecond, []string{"CPU per event, 5,000 streams, µs"}, costOfEvents(5000)},
		{"messages", 1e3, 25 * time.Millisecond, []string{"CPU per event of Messages, 500 streams, µs"}, inAPI(rig.Messages, costOfEvents(500))},
		{"responses", 1e3, 25 * time.Millisecond, []string{"CPU per event of Responses, 500 streams, µs"}, inAPI(rig.Responses, costOfEvents(500))},
		{"request-1KB", 1e3, 0, []string{"CPU per 1 KB request, µs"}, costOfRequests(1000)},
		{"request-400KB", 400e3, 0, []string{"CPU per 400 KB request, µs"}, costOfRequests(200)},
		{"request-4MB", 4e6, 0, []string{"CPU per 4 MB request, µs"}, costOfRequests(20)},
		{"idle", 1e3, 2 * time.Second, []string{"Memory per idle stream, KB"}, memoryOfStreams(4000)},
	}
}

// trial is one run: a fresh gateway before fresh backends.
type trial struct {
	fleet    *fleet
	gateway  *rig.Gateway
	client   *http.Client
	path     string
	body     []byte
	requests atomic.Int64
}

func (s scenario) measure(ctx context.Context, bench *rig.Bench, name string) ([]float64, error) {
	t := &trial{fleet: &fleet{promptBytes: s.promptBytes, gap: s.gap}, client: rig.NewClient(), path: rig.Chat}
	defer t.client.CloseIdleConnections()
	stop, err := t.fleet.start()
	if err != nil {
		return nil, err
	}
	defer stop()
	settings := rig.Settings{Backends: t.fleet.urls}
	if name == mirrored {
		name, settings = rig.Router, rig.Settings{Backends: t.fleet.urls[1:], Mirror: t.fleet.urls[0]}
	}
	t.gateway, err = bench.Start(ctx, name, settings)
	if err != nil {
		return nil, err
	}
	defer t.gateway.Stop()

	// One sentence a line, since real prompts have escapes.
	text := strings.ReplaceAll(workload.Prose{}.Text(workload.Row{Prompt: s.promptBytes / 2}, 0), ". ", ".\n")[:s.promptBytes]
	t.body = fmt.Appendf(nil, `{"model":%q,"stream":true,"messages":[{"role":"user","content":%q}]}`, model, serial+text)
	ctx, cancel := context.WithTimeout(ctx, runTimeout)
	defer cancel()
	return s.run(ctx, t)
}

// serial begins each prompt and is numbered, so that none is a cache hit.
const serial = "######## "

func (t *trial) ask(ctx context.Context, url string, onText func(string, time.Time)) error {
	body := bytes.Replace(t.body, []byte(serial), fmt.Appendf(nil, "%-9d", t.requests.Add(1)), 1)
	_, err := rig.Post(ctx, t.client, url+t.path, body, onText)
	return err
}

// holdStreams opens n streams, calls while once all have had a token, and lets them finish.
func (t *trial) holdStreams(ctx context.Context, urls []string, n int, onEvent func(delay time.Duration), while func() error) error {
	const openingAtOnce = 32
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var opened, ended sync.WaitGroup
	opening := make(chan struct{}, openingAtOnce)
	t.fleet.ending.Store(false)
	for i := range n {
		opening <- struct{}{}
		opened.Add(1)
		isOpen := sync.OnceFunc(func() { <-opening; opened.Done() })
		ended.Go(func() {
			defer isOpen()
			if err := t.ask(ctx, urls[i%len(urls)], func(text string, at time.Time) {
				isOpen()
				written, _ := strconv.ParseInt(text, 10, 64)
				onEvent(at.Sub(t.fleet.origin) - time.Duration(written))
			}); err != nil {
				fail(fmt.Errorf("stream %d: %w", i, err))
			}
		})
	}
	opened.Wait()
	rig.Wait(ctx, time.Now().Add(warmUp))
	err := while()
	t.fleet.ending.Store(true)
	ended.Wait()
	return errors.Join(context.Cause(ctx), err)
}

// cpuDuring returns the microseconds that the gateway uses while work runs.
func (t *trial) cpuDuring(work func()) (float64, error) {
	before, err := t.gateway.Usage()
	if err != nil {
		return 0, err
	}
	work()
	after, err := t.gateway.Usage()
	return microseconds(after.CPU - before.CPU), err
}

// events returns the gateway's CPU for each event of n streams, and every event's delay.
func (t *trial) events(ctx context.Context, urls []string, n int) (cpu float64, delays []time.Duration, _ error) {
	var mu sync.Mutex
	var counting atomic.Bool
	err := t.holdStreams(ctx, urls, n, func(delay time.Duration) {
		if counting.Load() {
			mu.Lock()
			defer mu.Unlock()
			delays = append(delays, delay)
		}
	}, func() (err error) {
		cpu, err = t.cpuDuring(func() {
			counting.Store(true)
			rig.Wait(ctx, time.Now().Add(window))
			counting.Store(false)
		})
		return err
	})
	if due := n * int(window/t.fleet.gap); err == nil && len(delays) < due/2 {
		err = fmt.Errorf("only %d of %d events came", len(delays), due)
	}
	return cpu / float64(len(delays)), delays, err
}

// inAPI has a run ask in another API than chat.
func inAPI(path string, run func(context.Context, *trial) ([]float64, error)) func(context.Context, *trial) ([]float64, error) {
	return func(ctx context.Context, t *trial) ([]float64, error) {
		t.path = path
		if path == rig.Responses {
			t.body = bytes.Replace(t.body, []byte(`"messages"`), []byte(`"input"`), 1)
		}
		return run(ctx, t)
	}
}

func costOfEvents(streams int) func(context.Context, *trial) ([]float64, error) {
	return func(ctx context.Context, t *trial) ([]float64, error) {
		cpu, _, err := t.events(ctx, []string{t.gateway.URL}, streams)
		return []float64{cpu}, err
	}
}

// costAndDelay also streams straight from the backends, and subtracts that delay.
func costAndDelay(streams int) func(context.Context, *trial) ([]float64, error) {
	return func(ctx context.Context, t *trial) ([]float64, error) {
		_, direct, err := t.events(ctx, t.fleet.urls, streams)
		if err != nil {
			return nil, err
		}
		cpu, relayed, err := t.events(ctx, []string{t.gateway.URL}, streams)
		added := func(share float64) float64 {
			return microseconds(rig.Percentile(relayed, share) - rig.Percentile(direct, share))
		}
		return []float64{cpu, added(0.5), added(0.99)}, err
	}
}

func costOfRequests(perSecond int) func(context.Context, *trial) ([]float64, error) {
	return func(ctx context.Context, t *trial) ([]float64, error) {
		const mostOpen = 32
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		offer := func(length time.Duration) {
			var ended sync.WaitGroup
			open := make(chan struct{}, mostOpen)
			for start, at := time.Now(), time.Duration(0); at < length && rig.Wait(ctx, start.Add(at)); at += time.Second / time.Duration(perSecond) {
				open <- struct{}{}
				ended.Go(func() {
					if err := t.ask(ctx, t.gateway.URL, func(string, time.Time) {}); err != nil {
						fail(err)
					}
					<-open
				})
			}
			ended.Wait()
		}
		offer(warmUp)
		cpu, err := t.cpuDuring(func() { offer(window) })
		return []float64{cpu / (float64(perSecond) * window.Seconds())}, errors.Join(context.Cause(ctx), err)
	}
}

// memoryOfStreams is the growth in resident memory from a few slow streams to many. Socket buffers are not counted.
func memoryOfStreams(streams int) func(context.Context, *trial) ([]float64, error) {
	return func(ctx context.Context, t *trial) ([]float64, error) {
		const few = 64
		var usage [2]rig.Usage
		for i, n := range []int{few, few + streams} {
			if err := t.holdStreams(ctx, []string{t.gateway.URL}, n, func(time.Duration) {}, func() (err error) {
				usage[i], err = t.gateway.Usage()
				return err
			}); err != nil {
				return nil, err
			}
		}
		return []float64{float64(usage[1].Resident-usage[0].Resident) / 1e3 / float64(streams)}, nil
	}
}

func microseconds(d time.Duration) float64 { return d.Seconds() * 1e6 }
