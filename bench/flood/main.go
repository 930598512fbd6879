// Flood measures what one tenant's flood does to another's time to first token.
// It exits with 1 if, with router's default settings, that tenant's p99 more than doubles or it loses a request.
//
//	go run ./bench/flood -gateways router
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
)

// Loads are multiples of the fleet's capacity. The steady tenant and a calm neighbour make it busy, but not overloaded.
const (
	steadyLoad, calmLoad = 0.25, 0.5
	mostRise             = 2
)

// trial is one behaviour of the neighbour, under some of its tenant's settings.
type trial struct {
	load     float64
	settings string
}

func main() {
	seconds := rig.Positive("seconds", 30, "length of each trial")
	floodLoad := rig.Positive("load", 5, "the flood, as a multiple of the fleet's capacity")
	rig.Compare(func(ctx context.Context, bench *rig.Bench) error {
		capacity, flood := rig.Capacity(), float64(*floodLoad)
		rig.Note("The fleet's capacity is %.1f requests a second.", capacity)
		table := [][]string{{"Gateway", "Neighbour's load", "Its settings", "Its answers/s", "Steady requests", "Lost", "TTFT p50", "TTFT p99", "Rise"}}
		defer func() { rig.PrintTable(os.Stdout, table) }()
		var missed error
		for _, name := range bench.Gateways {
			trials := []trial{{calmLoad, ""}, {flood, ""}}
			if name == rig.Router {
				trials = append(trials, trial{flood, "priority: batch"}, trial{flood, "max_concurrency: 48"})
			}
			var calm time.Duration
			for i, t := range trials {
				rig.Note("%s, with the neighbour at %g times capacity %s", name, t.load, t.settings)
				r, err := measure(ctx, bench, name, t, capacity, time.Duration(*seconds)*time.Second)
				if err != nil {
					return err
				}
				p99 := rig.Percentile(r.waits, 0.99)
				if i == 0 {
					calm = p99
				}
				rise := float64(p99) / float64(calm)
				table = append(table, []string{
					name, fmt.Sprintf("%g×", t.load), t.settings, fmt.Sprintf("%.1f", float64(r.neighbours)/float64(*seconds)),
					strconv.Itoa(len(r.waits)), strconv.Itoa(r.lost), rig.Percentile(r.waits, 0.5).Round(time.Millisecond).String(),
					p99.Round(time.Millisecond).String(), fmt.Sprintf("%.2f×", rise),
				})
				if name == rig.Router && t.settings == "" && (rise > mostRise || r.lost > 0) {
					missed = errors.Join(missed, fmt.Errorf("the steady tenant's p99 is %.2f times its calm one, and it lost %d requests", rise, r.lost))
				}
			}
		}
		return missed
	})
}
