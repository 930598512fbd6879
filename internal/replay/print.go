package replay

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
)

// Print writes the table of vllm bench serve for the given Metrics, then the pools and the warnings.
func (r *Result) Print(w io.Writer, metrics []string) error {
	var text strings.Builder
	title := func(name, fill string) {
		pad := 50 - len(name)
		fmt.Fprintln(&text, strings.Repeat(fill, pad/2)+name+strings.Repeat(fill, pad-pad/2))
	}
	line := func(name, value string) { fmt.Fprintf(&text, "%-40s %s\n", name+":", value) }
	whole := func(name string, value int) { line(name, fmt.Sprint(value)) }
	figure := func(name string, value float64) { line(name, fmt.Sprintf("%.2f", value)) }

	title(" Serving Benchmark Result ", "=")
	whole("Successful requests", r.Completed)
	whole("Failed requests", r.Failed)
	if r.Load.Concurrency > 0 {
		whole("Maximum request concurrency", r.Load.Concurrency)
	}
	if r.Load.Rate > 0 {
		figure("Request rate configured (RPS)", r.Load.Rate)
	}
	figure("Benchmark duration (s)", r.Duration)
	whole("Total input tokens", r.InputTokens)
	whole("Total generated tokens", r.OutputTokens)
	figure("Request throughput (req/s)", r.RequestThroughput)
	if r.Goodput != nil {
		figure("Request goodput (req/s)", *r.Goodput)
		line("Requests within the objectives", percent(r.Attainment))
	}
	figure("Output token throughput (tok/s)", r.OutputThroughput)
	figure("Peak output token throughput (tok/s)", r.PeakOutput)
	whole("Peak concurrent requests", r.PeakConcurrency)
	figure("Total token throughput (tok/s)", r.TotalThroughput)
	line("Prefix cache hit rate", percent(r.CacheHitRate))
	if r.TokensPerChunk >= 1.005 {
		figure("Tokens per chunk", r.TokensPerChunk)
	}
	figure("Worst client lag (ms)", r.MaxLag)
	for _, m := range []struct{ key, name, title string }{
		{"ttft", "TTFT", "Time to First Token"},
		{"answer", "time to answer", "Time to Answer (after reasoning)"},
		{"tpot", "TPOT", "Time per Output Token (excl. 1st token)"},
		{"itl", "ITL", "Inter-token Latency"},
		{"e2el", "E2EL", "End-to-end Latency"},
	} {
		if s := r.Latency[m.key]; s.Count > 0 && (m.key == "answer" || slices.Contains(metrics, m.key)) {
			title(m.title, "-")
			figure("Mean "+m.name+" (ms)", s.Mean)
			figure("Median "+m.name+" (ms)", s.Median)
			for i, p := range r.Percentiles {
				figure(fmt.Sprintf("P%g %s (ms)", p, m.name), s.Percentiles[i])
			}
		}
	}
	title("", "=")

	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	if len(r.Pools) > 0 {
		fmt.Fprintln(table, "\nPool\tRequests\tMean input\tCache hits\tMean TTFT\tP99 TTFT\tMean TPOT")
	}
	for _, p := range r.Pools {
		fmt.Fprintf(table, "%s\t%d\t%d\t%s\t%.2f\t%.2f\t%.2f\n", p.Name, p.Completed, p.InputTokens/p.Completed, percent(p.CacheHitRate), p.MeanTTFT, p.P99TTFT, p.MeanTPOT)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, warning := range r.Warnings {
		fmt.Fprintln(&text, warning)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func percent(share *float64) string {
	if share == nil {
		return "not reported"
	}
	return fmt.Sprintf("%.1f%%", 100**share)
}
