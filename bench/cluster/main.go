// Cluster sends a multi-turn workload through one router, and through three that each get a random third of it:
// sharing through Valkey, sharing nothing, while Valkey is killed, and while they are replaced one by one.
// It exits with 1 if a request fails, or if the three that share fall below 95% of the one. It needs valkey-server on PATH.
//
//	go run ./bench/cluster
//	go run ./bench/cluster -requests 200 -trials kill,roll   # the short form
//	go run ./bench/cluster -trials upgrade -from OLD_ROUTER  # three of an earlier release are replaced
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/workload"
)

const (
	leastShare = 0.95
	sideBySide = 5 * time.Second // for which each mix of old and new routers serves
)

type trial struct {
	name, title string
	routers     int
	valkey      bool
	disturb     func(context.Context, *site) error // begins a third of the way through
}

func trials() []trial {
	return []trial{
		{"one", "One router", 1, false, nil},
		{"shared", "Three, with Valkey", 3, true, nil},
		{"apart", "Three, without", 3, false, nil},
		{"kill", "Three, Valkey killed", 3, true, killValkey},
		{"roll", "Three, replaced one by one", 3, true, roll(0)},
		{"upgrade", "Three, upgraded one by one", 3, true, roll(sideBySide)},
	}
}

func main() {
	dataset := flag.String("dataset", "agents", "one of "+strings.Join(workload.Names(), ", "))
	requests := rig.Positive("requests", 1500, "requests in each trial")
	rate := flag.Float64("rate", 7, "requests a second of the fleet's time")
	speed := rig.Positive("speed", 4, "how much faster than real time the fleet runs")
	seed := flag.Uint64("seed", 1, "seed of the workload")
	chosen := flag.String("trials", "one,shared,apart,kill,roll", "which to run")
	from := flag.String("from", "", "the `binary` that the routers begin as, before they are replaced")
	rig.Main(func(ctx context.Context, bench *rig.Bench) error {
		rows, err := workload.Generate(*dataset, workload.Options{Seed: *seed, Requests: *requests, Rate: *rate})
		rig.Require(err == nil, fmt.Sprint(err))
		table := [][]string{{"Routers", "Cache hit rate", "Objectives met", "Mean TTFT, ms", "Failed"}}
		defer func() { rig.PrintTable(os.Stdout, table) }()
		var missed error
		results := map[string]result{}
		for name := range strings.SplitSeq(*chosen, ",") {
			i := slices.IndexFunc(trials(), func(t trial) bool { return t.name == name })
			rig.Require(i >= 0, fmt.Sprintf("-trials: there is no %q", name))
			rig.Require(name != "upgrade" || *from != "", "the trial upgrade needs -from")
			t := trials()[i]
			rig.Note("%s", t.title)
			r, err := t.run(ctx, bench, rows, float64(*speed), *from)
			if err != nil {
				return err
			}
			table = append(table, []string{t.title, fmt.Sprintf("%.3f", r.hitRate), fmt.Sprintf("%.3f", r.met), fmt.Sprintf("%.0f", r.meanTTFT), strconv.Itoa(len(r.failures))})
			results[name] = r
			if len(r.failures) > 0 {
				missed = errors.Join(missed, fmt.Errorf("%s: %w", t.title, r.failures[0]))
			}
		}
		if three, ran := results["shared"]; ran && (three.hitRate < leastShare*results["one"].hitRate || three.met < leastShare*results["one"].met) {
			missed = errors.Join(missed, errors.New("three routers that share reach less than 95% of one"))
		}
		return missed
	})
}
