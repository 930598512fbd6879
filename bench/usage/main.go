// Usage checks that 'router usage' equals what clients were told, through three gateways and with replicas that fail,
// and again after one gateway is killed. It then times the sum of many records. It exits with 1 if a sum is wrong.
//
//	go run ./bench/usage
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strconv"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
)

func main() {
	requests := rig.Positive("requests", 100_000, "requests to send through the three gateways")
	records := rig.Positive("records", 10_000_000, "records whose sum is timed")
	rig.Main(func(ctx context.Context, bench *rig.Bench) error {
		dir, err := os.MkdirTemp("", "usage")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if err := checkSums(ctx, bench, dir+"/gateways", *requests); err != nil {
			return err
		}
		return timeSum(ctx, bench, dir+"/many", *records)
	})
}

// totals is a row of 'router usage'.
type totals struct {
	Requests int `json:"requests"`
	Prompt   int `json:"prompt_tokens"`
	Output   int `json:"output_tokens"`
}

func (t totals) plus(u totals) totals {
	return totals{t.Requests + u.Requests, t.Prompt + u.Prompt, t.Output + u.Output}
}

func (t totals) row(name string) []string {
	return []string{name, strconv.Itoa(t.Requests), strconv.Itoa(t.Prompt), strconv.Itoa(t.Output)}
}

// sum runs 'router usage', and adds up its rows.
func sum(ctx context.Context, bench *rig.Bench, dir string) (all totals, _ *os.ProcessState, _ error) {
	cmd := bench.Command(ctx, "usage", "--dir", dir, "--by", "tenant,model,day", "--since", "2000-01", "--format", "json")
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return all, nil, fmt.Errorf("router usage: %w", err)
	}
	var rows []totals
	err = json.Unmarshal(out, &rows)
	for _, row := range rows {
		all = all.plus(row)
	}
	return all, cmd.ProcessState, err
}
