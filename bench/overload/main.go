// Overload offers each gateway from half to ten times what its fleet can serve, and measures goodput and memory.
// It exits with 1 if router's goodput at the highest load is below 90% of its peak.
//
//	go run ./bench/overload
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
)

const leastShareOfPeak = 0.9

func main() {
	loads := []float64{0.5, 1, 2, 5, 10}
	flag.Func("loads", "multiples of capacity to offer (default 0.5,1,2,5,10)", func(text string) error {
		loads = nil
		for field := range strings.SplitSeq(text, ",") {
			load, err := strconv.ParseFloat(strings.TrimSpace(field), 64)
			if err != nil || !(load > 0 && load <= 100) {
				return fmt.Errorf("%q is not a number above 0 and up to 100", field)
			}
			loads = append(loads, load)
		}
		slices.Sort(loads)
		return nil
	})
	seconds := rig.Positive("seconds", 60, "length of each load, of which the first half is warm-up")
	rig.Compare(func(ctx context.Context, bench *rig.Bench) error {
		capacity := rig.Capacity()
		rig.Note("The fleet's capacity is %.1f requests a second.", capacity)
		table := [][]string{{"Gateway", "Load", "Offered/s", "Goodput/s", "Late/s", "Refused/s", "Failed/s", "Refusal p99", "Peak MB, warm-up", "Peak MB, after"}}
		defer func() { rig.PrintTable(os.Stdout, table) }()
		var missed error
		for _, name := range bench.Gateways {
			var peak, last float64
			for _, load := range loads {
				rig.Note("%s at %g times capacity", name, load)
				r, err := measure(ctx, bench, name, load*capacity, time.Duration(*seconds)*time.Second)
				if err != nil {
					return err
				}
				table = append(table, r.row(name, load))
				last = r.rate(r.count[good])
				peak = max(peak, last)
			}
			if name == rig.Router && (last < leastShareOfPeak*peak || last == 0) {
				missed = errors.Join(missed, fmt.Errorf("router's goodput falls from %.1f to %.1f a second", peak, last))
			}
		}
		return missed
	})
}

func (r *result) rate(count int) float64 { return float64(count) / r.window.Seconds() }

func (r *result) row(name string, load float64) []string {
	row := []string{name, fmt.Sprintf("%g×", load)}
	for _, count := range []int{r.offered, r.count[good], r.count[late], r.count[refused], r.count[failed]} {
		row = append(row, fmt.Sprintf("%.1f", r.rate(count)))
	}
	refusal := "-"
	if len(r.refusals) > 0 {
		refusal = rig.Percentile(r.refusals, 0.99).Round(time.Millisecond).String()
	}
	return append(row, refusal, strconv.Itoa(r.resident[0]/1e6), strconv.Itoa(r.resident[1]/1e6))
}
