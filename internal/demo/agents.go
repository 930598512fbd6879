package demo

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/plan"
	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/workload"
	"github.com/kvrouter/kvrouter/routing"
)

const (
	cliffDuration = 15 * time.Minute
	busyDuration  = 8 * time.Minute // of one round of the agents that keep a Stack busy
	longestPause  = time.Minute
)

// Crowd is what a number of agents get from the fleet, without admission and with it.
type Crowd struct {
	Agents        int
	Without, With plan.Result
}

// Cliff plays each number of coding agents in virtual time, on a fleet like a Stack's.
func Cliff(ctx context.Context, seed uint64, agents ...int) ([]Crowd, error) {
	conversations, err := workload.Coding(seed, 0)
	if err != nil {
		return nil, err
	}
	slo := config.Default().Routing.SLO
	s := plan.Scenario{
		Conversations: conversations, Duration: cliffDuration, MaxPause: longestPause, Model: sim.Llama(),
		BF16: ReplicasPerPool, FP8: ReplicasPerPool, Routing: routing.Options{TTFT: slo.TTFT, TPOT: slo.TPOT, Seed: seed},
	}
	crowds := make([]Crowd, len(agents))
	for i, n := range agents {
		c := &crowds[i]
		c.Agents = n
		for _, result := range []*plan.Result{&c.Without, &c.With} {
			s.Routing.NoAdmission = result == &c.Without
			*result, err = s.Run(ctx, float64(n))
			if err != nil {
				return nil, err
			}
		}
	}
	return crowds, nil
}

// PrintCliff writes a row for each crowd.
func PrintCliff(w io.Writer, crowds []Crowd) error {
	var text strings.Builder
	fmt.Fprintf(&text, "%6s   %-43s   %s\n", "", "Without admission", "With admission")
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	const columns = "\tTurns/min\tIn time\tCached\tLongest wait"
	fmt.Fprintln(table, "Agents"+columns+columns)
	for _, c := range crowds {
		fmt.Fprint(table, c.Agents)
		for _, r := range []plan.Result{c.Without, c.With} {
			fmt.Fprintf(table, "\t%.0f\t%.0f\t%.0f%%\t%.0f s", 60*r.Rate, 60*r.Goodput, 100*r.HitRate, r.Agents.LongestWait/1000)
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush() // A strings.Builder does not fail.
	_, err := io.WriteString(w, text.String())
	return err
}

// KeepBusy has so many coding agents use the gateway until ctx ends.
func (s *Stack) KeepBusy(ctx context.Context, seed uint64, agents int) error {
	client, err := replay.Connect(ctx, replay.Server{URL: s.URL})
	if err != nil {
		return err
	}
	defer client.Close()
	source, err := dataset.Workload(workload.CodingName, 0, client.MaxModelLen, seed)
	if err != nil {
		return err
	}
	bench, err := replay.Prepare(ctx, client, source, replay.Options{Path: replay.ChatPath, ClosedLoop: true, Seed: seed})
	for err == nil && ctx.Err() == nil {
		_, err = bench.Run(ctx, replay.Load{Agents: agents, Duration: busyDuration, MaxPause: longestPause}, nil)
	}
	return err
}
