// Fleet measures what a large fleet costs router: its CPU while idle, and its memory once its index of every prefix cache is full.
// It exits with 1 if router takes 15% of a core or 512 MB, or with -events 768 MB.
//
//	go run ./bench/fleet
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
)

const (
	mostIdleCPU                = 0.15
	mostMemory, mostWithEvents = 512e6, 768e6
)

func main() {
	replicas := rig.Positive("replicas", 256, "size of the fleet")
	seconds := rig.Positive("seconds", 20, "how long the idle router is measured")
	long := rig.Positive("long", 32_000, "tokens of a long prompt")
	// An index has at most 4,096 entries. This length reaches that limit and the cache's size together, which takes the most memory.
	short := rig.Positive("short", 220, "tokens of a short prompt; the indexes do not fill with fewer than the default")
	events := flag.Bool("events", false, "the replicas publish KV events")
	rig.Main(func(ctx context.Context, bench *rig.Bench) error {
		limit := int(mostMemory)
		if *events {
			limit = mostWithEvents
		}
		urls, stop, err := startReplicas(*replicas, *events)
		if err != nil {
			return err
		}
		defer stop()
		table := [][]string{{"Prompt tokens", "Requests", "Emptiest shadow, tokens", "Peak memory, MB", "Idle CPU afterwards"}}
		defer func() { rig.PrintTable(os.Stdout, table) }()
		var missed error
		for _, promptTokens := range []int{*long, *short} {
			rig.Note("filling %d indexes with prompts of %d tokens", len(urls), promptTokens)
			f, idle, err := measure(ctx, bench, urls, promptTokens, time.Duration(*seconds)*time.Second)
			if err != nil {
				return err
			}
			table = append(table, []string{
				strconv.Itoa(promptTokens), strconv.FormatInt(f.requests, 10), strconv.Itoa(f.smallest),
				strconv.Itoa(f.peak / 1e6), fmt.Sprintf("%.1f%%", 100*idle),
			})
			rig.Note("%v", table[len(table)-1])
			if idle >= mostIdleCPU || f.peak >= limit {
				missed = errors.Join(missed, fmt.Errorf("with prompts of %d tokens, router took %d MB, and %.1f%% of a core while idle", promptTokens, f.peak/1e6, 100*idle))
			}
		}
		return missed
	})
}

// measure fills a new router's indexes, and then returns the share of a core that it takes without traffic.
func measure(ctx context.Context, bench *rig.Bench, urls []string, promptTokens int, rest time.Duration) (f filled, idle float64, err error) {
	// Every policy keeps the same indexes, but the default one would leave some replicas of so idle a fleet unused.
	g, err := bench.Start(ctx, rig.Router, rig.Settings{Backends: urls, More: "routing: {policy: round-robin}\n"})
	if err != nil {
		return f, 0, err
	}
	defer g.Stop()
	if f, err = fill(ctx, g, len(urls), promptTokens); err != nil {
		return f, 0, err
	}
	rig.Wait(ctx, time.Now().Add(5*time.Second)) // for the traffic's connections to close
	before, err := g.Usage()
	if err != nil {
		return f, 0, err
	}
	start := time.Now()
	rig.Wait(ctx, start.Add(rest))
	after, err := g.Usage()
	return f, float64(after.CPU-before.CPU) / float64(time.Since(start)), errors.Join(err, ctx.Err())
}
