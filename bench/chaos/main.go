// Chaos sends requests through each gateway while replicas are killed and hung and the configuration is reloaded,
// and checks every answer. Router also follows KV events, feeds a mirror and records usage.
// It exits with 1 if router loses or corrupts one, or keeps anything afterwards.
//
//	go run ./bench/chaos
//	go run ./bench/chaos -gateways router -requests 5000 -rate 400                             # the short form
//	go run ./bench/chaos -gateways router -requests 60000 -rate 50 -agents 300 -fault-every 10 # a soak of 20 minutes
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

const (
	replicas      = 8
	faultDuration = 5 * time.Second
	stall         = 3 * time.Second
	idleLimit     = 6 * time.Second // by then, idle connections are closed
	settleLimit   = 45 * time.Second
)

type plan struct {
	requests, rate, agents int
	seed                   uint64
	faultEvery             time.Duration
}

func main() {
	requests := rig.Positive("requests", 100_000, "requests to send through each gateway")
	rate := rig.Positive("rate", 800, "requests a second")
	agents := flag.Int("agents", 0, "coding agents that run beside the requests, on caches that are too small for them")
	faultEvery := rig.Positive("fault-every", 2, "seconds between faults, and between reloads")
	seed := flag.Uint64("seed", 1, "seed of the requests and the faults")
	rig.Compare(func(ctx context.Context, bench *rig.Bench) error {
		table := [][]string{{"Gateway", "Requests", "Faults", "Reloads", "Correct", "Left by the client", "Failed", "Corrupted", "Longest"}}
		var failures error
		for _, name := range bench.Gateways {
			row, err := plan{*requests, *rate, *agents, *seed, time.Duration(*faultEvery) * time.Second}.run(ctx, bench, name)
			failures = errors.Join(failures, err)
			if row != nil {
				table = append(table, row)
			}
		}
		rig.PrintTable(os.Stdout, table)
		return failures
	})
}

// run returns a gateway's row of the table. A peer's losses are no error.
func (p plan) run(ctx context.Context, bench *rig.Bench, name string) ([]string, error) {
	options := replica.Options{Script: recite, KVEvents: true}
	if p.agents > 0 {
		options.Model = smallCaches()
	}
	all, err := replica.StartFleet("127.0.0.1", 0, replicas/2, replicas/2+1, options)
	if err != nil {
		return nil, err
	}
	defer all.Close()
	fleet, mirror := all[:replicas], all[replicas]
	gateway, err := bench.Start(ctx, name, rig.Settings{Backends: fleet.URLs(), Mirror: mirror.URL(), Stall: stall})
	if err != nil {
		return nil, err
	}
	defer gateway.Stop()
	var before rig.Holdings
	if name == rig.Router {
		// What router opens once, at its first request, must not count as a leak.
		if _, err := newRequest(p.seed, p.requests).try(ctx, rig.NewClient(), gateway.URL, fleet[0]); err != nil {
			return nil, err
		}
		rig.Wait(ctx, time.Now().Add(idleLimit))
		if before, err = idleHoldings(ctx, gateway); err != nil {
			return nil, err
		}
	}

	rig.Note("%s: %d requests, for %d s", name, p.requests, p.requests/p.rate)
	faults := &faults{fleet: fleet, gateway: gateway}
	faulting, stopFaults := context.WithCancel(ctx)
	var background sync.WaitGroup
	background.Go(func() { faults.inject(faulting, p.seed, p.faultEvery) })
	var memory []int64
	background.Go(func() { memory = sampleMemory(faulting, gateway) })
	var agentsErr error
	if p.agents > 0 {
		background.Go(func() { agentsErr = p.playAgents(ctx, bench, gateway) })
	}
	tally := p.send(ctx, gateway.URL, fleet[0])
	stopFaults()
	background.Wait()
	if err := errors.Join(ctx.Err(), faults.err); err != nil {
		return nil, err
	}

	for _, example := range tally.examples {
		rig.Note("  %s", example)
	}
	if tally.lag > time.Second {
		rig.Note("  The machine could not keep up: a request was sent %.1f s late. Lower -rate.", tally.lag.Seconds())
	}
	row := []string{name}
	for _, n := range []int{p.requests, faults.injected, faults.reloads, tally.count[correct], tally.count[left], tally.count[failed], tally.count[corrupted]} {
		row = append(row, strconv.Itoa(n))
	}
	row = append(row, fmt.Sprintf("%.1f s", tally.longest.Seconds()))
	if name != rig.Router {
		return row, nil
	}
	err = errors.Join(agentsErr, awaitRelease(ctx, gateway, before), noteRecoveries(ctx, gateway), checkMemory(memory))
	if lost := tally.count[failed] + tally.count[corrupted]; lost > 0 {
		err = errors.Join(err, fmt.Errorf("router lost %d requests; its log ends:\n%s", lost, gateway.Log()))
	}
	return row, err
}

// noteRecoveries shows that the faults and the reloads reached router.
func noteRecoveries(ctx context.Context, gateway *rig.Gateway) error {
	m, err := gateway.Metrics(ctx)
	if err == nil {
		rig.Note("  router counted %.0f retries, %.0f resumed streams and %.0f reloads", m["router_retries_total"], m["router_resumes_total"], m["router_reloads_total"])
	}
	return err
}

// idleHoldings returns the most that an idle router holds, since its probes come and go.
func idleHoldings(ctx context.Context, gateway *rig.Gateway) (most rig.Holdings, _ error) {
	for range 20 {
		h, err := gateway.Holdings(ctx)
		if err != nil {
			return h, err
		}
		most.Goroutines, most.Descriptors = max(most.Goroutines, h.Goroutines), max(most.Descriptors, h.Descriptors)
		rig.Wait(ctx, time.Now().Add(100*time.Millisecond))
	}
	return most, nil
}

// awaitRelease waits until router holds no more than before. Idle connections take some seconds to be closed.
func awaitRelease(ctx context.Context, gateway *rig.Gateway, before rig.Holdings) error {
	for start := time.Now(); ; rig.Wait(ctx, time.Now().Add(250*time.Millisecond)) {
		h, err := gateway.Holdings(ctx)
		switch {
		case err != nil:
			return err
		case h.InFlight == 0 && h.Queued == 0 && h.Goroutines <= before.Goroutines && h.Descriptors <= before.Descriptors:
			rig.Note("  before: %+v\n  after:  %+v, within %.0f s", before, h, time.Since(start).Seconds())
			return nil
		case time.Since(start) > settleLimit:
			return fmt.Errorf("router held %+v before, and holds %+v %v after the last request", before, h, settleLimit)
		}
	}
}
