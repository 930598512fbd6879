package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"syscall"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/usage"
)

// writeRecords writes a month of records for 200 tenants and 5 models, as a gateway would.
func writeRecords(ctx context.Context, dir string, records int) (all totals, _ error) {
	const batch = 100_000 // fits in a writer's memory
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for from := 0; from < records && ctx.Err() == nil; from += batch {
		w, err := usage.Open(config.Usage{Dir: dir}, fmt.Sprint("B", from), slog.Default())
		if err != nil {
			return all, err
		}
		for i := from; i < min(from+batch, records); i++ {
			r := usage.Record{
				Time: start.Add(30 * 24 * time.Hour / time.Duration(records) * time.Duration(i)), ID: fmt.Sprintf("%032x", i),
				Tenant: fmt.Sprint("team-", i%200), Key: "2bb80d537b1d", Model: fmt.Sprint("llama-3.1-", i/200%5), Pool: "stable", Precision: "bf16",
				Outcome: "ok", Prompt: 1000 + i%70_000, Cached: i % 1000, Output: i % 900,
			}
			w.Add(&r)
			all = all.plus(totals{1, r.Prompt, r.Output})
		}
		ended, end := context.WithCancel(ctx)
		end()
		w.Run(ended)
	}
	return all, ctx.Err()
}

func timeSum(ctx context.Context, bench *rig.Bench, dir string, records int) error {
	written, err := writeRecords(ctx, dir, records)
	if err != nil {
		return err
	}
	start := time.Now()
	read, process, err := sum(ctx, bench, dir)
	if err != nil || read != written {
		return errors.Join(err, fmt.Errorf("%+v were written, and %+v read", written, read))
	}
	// Linux counts this process's own peak too, if that is the larger.
	peakKB := process.SysUsage().(*syscall.Rusage).Maxrss
	fmt.Printf("%d records were summed in %.1f s, with %.1f s of CPU and at most %d MB.\n",
		records, time.Since(start).Seconds(), (process.UserTime() + process.SystemTime()).Seconds(), peakKB/1000)
	return nil
}
