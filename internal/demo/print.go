package demo

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/replay"
)

// Print writes the runs side by side, and then any reason to doubt them.
func Print(w io.Writer, runs []Run) error {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', tabwriter.AlignRight)
	line := func(label string, cell func(Run) string) {
		fmt.Fprintf(table, "%-36s\t", label)
		for _, run := range runs {
			fmt.Fprint(table, cell(run), "\t")
		}
		fmt.Fprintln(table)
	}
	milliseconds := func(label, format string, value func(Run) float64) {
		line(label, func(r Run) string { return fmt.Sprintf(format+" ms", value(r)) })
	}
	line("Policy", func(r Run) string { return r.Policy })
	line("Requests answered", func(r Run) string { return fmt.Sprintf("%d of %d", r.Completed, r.Data.Rows) })
	line("Prompt tokens found in a cache", func(r Run) string { return percent(r.CachedTokens, r.InputTokens) })
	milliseconds("Time to first token, mean", "%.0f", func(r Run) float64 { return r.Latency["ttft"].Mean })
	milliseconds("Time to first token, p99", "%.0f", func(r Run) float64 { return r.Latency["ttft"].Percentiles[0] })
	milliseconds("Time per output token, mean", "%.1f", func(r Run) float64 { return r.Latency["tpot"].Mean })
	line("Prompts under 7,000 tokens on BF16", func(r Run) string { return placed(r.Requests, false, config.BF16) })
	line("Longer prompts on FP8", func(r Run) string { return placed(r.Requests, true, config.FP8) })
	_ = table.Flush() // A strings.Builder does not fail.

	for _, run := range runs {
		for _, warning := range run.Warnings {
			fmt.Fprintf(&text, "Warning, %s: %s\n", run.Policy, warning.Message)
		}
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// placed is the share of the long requests, or of the short, that a pool answered.
func placed(requests []replay.Request, long bool, pool config.Precision) string {
	const breakEven = 7000 // of the simulated model, for one request
	var there, all int
	for _, r := range requests {
		if r.Error == "" && (r.PromptTokens >= breakEven) == long {
			if all++; r.Pool == string(pool) {
				there++
			}
		}
	}
	return percent(there, all)
}

func percent(part, whole int) string {
	if whole == 0 {
		return "-"
	}
	return fmt.Sprintf("%.0f%%", 100*float64(part)/float64(whole))
}
