// Limits runs router with 256 MiB of memory and 1,024 descriptors, under ten times as many clients as those can hold.
// It exits with 1 if router dies, takes a replica out, or gives anything but answers, 429s and 503s.
//
// The kernel enforces both limits, through prlimit. That on memory is RLIMIT_DATA, which needs no privileges. It counts
// all that the heap has ever mapped, and no socket buffer.
//
//	go run ./bench/limits
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
)

var launcher = []string{"prlimit", "--nofile=1024", "--data=" + strconv.Itoa(256<<20)}

// trials has ten times the clients that fit: 384 by descriptors, or as many bodies or replies as fill 80 MiB.
var trials = []trial{
	{name: "1 KB prompts", clients: 3840, prompt: 1 << 10},
	{name: "400 KB prompts", clients: 2050, prompt: 400 << 10},
	{name: "4 MB prompts", clients: 200, prompt: 4 << 20},
	{name: "4 MB prompts in zstd", clients: 200, prompt: 4 << 20, compressed: true},
	{name: "4 MB replies, read late", clients: 200, prompt: 1 << 10, reply: 4 << 20},
}

func main() {
	seconds := rig.Positive("seconds", 10, "length of each trial")
	rig.Main(func(ctx context.Context, bench *rig.Bench) (missed error) {
		table := [][]string{{"Load", "Clients", "Answered", "Refused", "Failed", "Refusal p50", "Refusal p99", "Peak MB"}}
		defer func() { rig.PrintTable(os.Stdout, table) }()
		for _, t := range trials {
			rig.Note("%d clients with %s", t.clients, t.name)
			row, err := measure(ctx, bench, t, time.Duration(*seconds)*time.Second)
			if row != nil {
				table = append(table, row)
			}
			if err != nil {
				missed = errors.Join(missed, fmt.Errorf("%s: %w", t.name, err))
			}
		}
		return missed
	})
}

func measure(ctx context.Context, bench *rig.Bench, t trial, length time.Duration) (row []string, err error) {
	backends, stop := t.startReplicas(3)
	defer stop()
	// This policy queues nothing, so the host is the only limit.
	gateway, err := bench.Start(ctx, rig.Router, rig.Settings{Backends: backends, More: "routing: {policy: round-robin}\n", Launcher: launcher})
	if err != nil {
		return nil, err
	}
	defer gateway.Stop()
	r := t.offer(ctx, gateway.URL, length)
	if _, err := gateway.Usage(); err != nil {
		return nil, err
	}
	peak, err := gateway.PeakResident()
	if r.failed > 0 {
		err = errors.Join(err, fmt.Errorf("%d requests failed, one with: %w", r.failed, r.failure))
	}
	if r.answered == 0 || strings.Contains(gateway.Log(), "state=down") {
		err = errors.Join(err, errors.New("nothing was answered, or a replica was taken out:\n"+gateway.Log()))
	}
	refusal := func(share float64) string { return rig.Percentile(r.refusals, share).Round(time.Millisecond).String() }
	return []string{
		t.name, strconv.Itoa(t.clients), strconv.Itoa(r.answered), strconv.Itoa(len(r.refusals)), strconv.Itoa(r.failed),
		refusal(0.5), refusal(0.99), strconv.Itoa(peak / 1e6),
	}, err
}
