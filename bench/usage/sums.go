package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

const (
	gateways = 3
	replicas = 6
	clients  = 24
)

// answer is what one client was told.
type answer struct {
	totals
	at      time.Time
	gateway int
}

type traffic struct {
	gateways []*rig.Gateway
	sent     atomic.Int64

	mu       sync.Mutex
	answers  []answer
	failures error
}

// send keeps the clients busy until so many requests have been sent in all. A client of a gateway that is killed stops.
func (t *traffic) send(ctx context.Context, until int) {
	var running sync.WaitGroup
	client := rig.NewClient()
	for c := range clients {
		running.Go(func() {
			for i := int(t.sent.Add(1)); i <= until; i = int(t.sent.Add(1)) {
				body := fmt.Appendf(nil, `{"model":%q,"messages":[{"role":"user","content":"Tell me about number %d."}],"max_tokens":%d`, sim.Llama().Name, i, 1+i%16)
				if i%3 > 0 {
					body = append(body, `,"stream":true,"stream_options":{"include_usage":true}`...)
				}
				reply, err := rig.Post(ctx, client, t.gateways[c%gateways].URL+rig.Chat, append(body, '}'), func(string, time.Time) {})
				if !t.note(c%gateways, reply, err) {
					return
				}
			}
		})
	}
	running.Wait()
}

func (t *traffic) note(gateway int, reply rig.Reply, err error) (answered bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil && reply.Usage == nil {
		err = errors.New("an answer has no usage")
	}
	if err != nil {
		t.failures = errors.Join(t.failures, err)
		return false
	}
	t.answers = append(t.answers, answer{totals{1, reply.Usage.Prompt, reply.Usage.Output}, time.Now(), gateway})
	return true
}

func (t *traffic) total(counts func(answer) bool) (all totals) {
	for _, a := range t.answers {
		if counts(a) {
			all = all.plus(a.totals)
		}
	}
	return all
}

// crashInTurn keeps one replica after another dead for a second, until ctx ends.
func crashInTurn(ctx context.Context, fleet replica.Fleet) (err error) {
	for i := 0; err == nil && rig.Wait(ctx, time.Now().Add(2*time.Second)); i++ {
		fleet[i%len(fleet)].Crash()
		rig.Wait(ctx, time.Now().Add(time.Second))
		err = fleet[i%len(fleet)].Restart()
	}
	return err
}

func checkSums(ctx context.Context, bench *rig.Bench, dir string, requests int) error {
	fleet, err := replica.StartFleet("127.0.0.1", 0, replicas, 0, replica.Options{Speed: 20})
	if err != nil {
		return err
	}
	defer fleet.Close()
	t := new(traffic)
	for i := range gateways {
		g, err := bench.Start(ctx, rig.Router, rig.Settings{Backends: fleet.URLs(), More: fmt.Sprintf("usage: {dir: %s/%d, file_size: 1MiB}\n", dir, i)})
		if err != nil {
			return err
		}
		defer g.Stop()
		t.gateways = append(t.gateways, g)
	}
	crashing, stop := context.WithCancel(ctx)
	crashed := make(chan error)
	go func() { crashed <- crashInTurn(crashing, fleet) }()
	t.send(ctx, requests)
	stop()
	if err := errors.Join(<-crashed, t.failures); err != nil {
		return err
	}
	for _, g := range t.gateways {
		if m, err := g.Metrics(ctx); err == nil {
			rig.Note("a gateway counted %.0f retries and %.0f resumed streams", m["router_retries_total"], m["router_resumes_total"])
		}
	}
	rig.Wait(ctx, time.Now().Add(time.Second))
	told := t.total(func(answer) bool { return true })
	recorded, _, err := sum(ctx, bench, dir)
	rig.PrintTable(os.Stdout, [][]string{{"With failovers", "Requests", "Prompt tokens", "Output tokens"}, told.row("Clients"), recorded.row("router usage")})
	if err != nil || recorded != told {
		return errors.Join(err, errors.New("the sums differ"))
	}
	return t.checkKill(ctx, bench, dir, requests+requests/10)
}

// checkKill kills the first gateway under load.
func (t *traffic) checkKill(ctx context.Context, bench *rig.Bench, dir string, until int) error {
	killed, halfway := make(chan time.Time), (t.sent.Load()+int64(until))/2
	go func() {
		for t.sent.Load() < halfway && ctx.Err() == nil {
			time.Sleep(time.Millisecond)
		}
		at := time.Now()
		t.gateways[0].Stop()
		killed <- at
	}()
	t.send(ctx, until)
	lastSecond := (<-killed).Add(-time.Second)
	rig.Wait(ctx, time.Now().Add(time.Second))
	told := t.total(func(answer) bool { return true })
	safe := t.total(func(a answer) bool { return a.gateway > 0 || a.at.Before(lastSecond) })
	recorded, _, err := sum(ctx, bench, dir)
	rig.PrintTable(os.Stdout, [][]string{
		{"With a gateway killed", "Requests", "Prompt tokens", "Output tokens"},
		told.row("Clients"), safe.row("Clients, without its last second"), recorded.row("router usage"),
	})
	if err == nil && (recorded.Requests < safe.Requests || recorded.Output < safe.Output || recorded.Requests > told.Requests) {
		return errors.New("more than the killed gateway's last second differs")
	}
	return err
}
