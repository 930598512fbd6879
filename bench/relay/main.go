// Relay measures what each gateway adds to a request and to a streamed event: CPU, delay and memory.
// Run it on an otherwise idle machine, and compare figures only within one run.
//
//	go run ./bench/relay
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
)

// mirrored names router with usage records and a mirror.
const mirrored = "router, mirrored"

func main() {
	var names []string
	for _, s := range scenarios() {
		names = append(names, s.name)
	}
	chosen := flag.String("scenarios", strings.Join(names, ","), "scenarios to run")
	mirror := flag.Bool("mirror", false, "also run router with usage records and a mirror of 10%")
	repeat := rig.Positive("repeat", 5, "runs of each, of which the median is shown")
	rig.Compare(func(ctx context.Context, bench *rig.Bench) error {
		if *mirror {
			bench.Gateways = append(bench.Gateways, mirrored)
		}
		var wanted []scenario
		for name := range strings.SplitSeq(*chosen, ",") {
			i := slices.Index(names, name)
			if i < 0 {
				return fmt.Errorf("-scenarios: %q is none of %s", name, strings.Join(names, ", "))
			}
			wanted = append(wanted, scenarios()[i])
		}
		table := [][]string{append([]string{"Figure"}, bench.Gateways...)}
		defer func() { rig.PrintTable(os.Stdout, table) }()
		var failure error
		for _, s := range wanted {
			runs, failed := s.compare(ctx, bench, *repeat)
			if ctx.Err() != nil {
				return ctx.Err()
			} else if err := failed[rig.Router]; err != nil {
				failure = fmt.Errorf("router, %s: %w", s.name, err)
			}
			table = append(table, s.rows(bench.Gateways, runs)...)
		}
		return failure
	})
}

// compare runs the gateways in turns, so that a drift in the machine's speed meets all alike.
// It returns each one's figures, run by run; one that ever fails has none.
func (s scenario) compare(ctx context.Context, bench *rig.Bench, repeat int) (runs map[string][][]float64, failed map[string]error) {
	runs, failed = map[string][][]float64{}, map[string]error{}
	for run := range repeat {
		rig.Note("%s, run %d of %d", s.name, run+1, repeat)
		for _, name := range bench.Gateways {
			if failed[name] != nil || ctx.Err() != nil {
				continue
			}
			figures, err := s.measure(ctx, bench, name)
			runs[name] = append(runs[name], figures)
			if err != nil {
				rig.Note("  %s: %v", name, err)
				runs[name], failed[name] = nil, err
			}
		}
	}
	return runs, failed
}

// rows gives each figure's medians, with their ratios to nginx's.
func (s scenario) rows(gateways []string, runs map[string][][]float64) (rows [][]string) {
	for i, label := range s.figures {
		median := func(name string) float64 {
			var values []float64
			for _, figures := range runs[name] {
				values = append(values, figures[i])
			}
			return rig.Percentile(values, 0.5)
		}
		row := []string{label}
		for _, name := range gateways {
			cell := fmt.Sprintf("%.1f", median(name))
			if runs[name] == nil {
				cell = "failed"
			} else if reference := median(rig.Nginx); name != rig.Nginx && reference > 0 {
				cell += fmt.Sprintf(" (%.2f×)", median(name)/reference)
			}
			row = append(row, cell)
		}
		rows = append(rows, row)
	}
	return rows
}
