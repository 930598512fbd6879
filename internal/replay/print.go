package replay

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Describe writes what is about to run.
func (b *Bench) Describe(w io.Writer) error {
	var text strings.Builder
	line := func(name, format string, args ...any) {
		fmt.Fprintf(&text, "%-15s"+format+"\n", append([]any{name + ":"}, args...)...)
	}
	d := &b.Data
	line("Server", "%s%s, model %q", b.client.URL, b.path, b.client.Model)
	line("Data", "%s (%s), %d rows: %d used, %d skipped", d.Name, d.Format, d.Total, d.Rows, d.Skipped)
	if len(d.Unused) > 0 {
		line("Unused fields", "%q", d.Unused)
	}
	if b.conversations != nil {
		line("Conversations", "%d, with %d turns", len(b.conversations), d.Requests)
	} else if b.source.Timed {
		line("Own timing", "%d rows in %v", d.Rows, d.span.Round(time.Millisecond))
	}
	if d.Format.HasText() {
		line("Input tokens", "%v (first turns, estimated at 4 bytes a token)", &d.input)
	} else {
		line("Input tokens", "%v", &d.input)
	}
	line("Output tokens", "%v", &d.output)
	if b.options.WarmCache {
		line("Cache", "warm: earlier runs may have filled it")
	} else {
		line("Cache", "cold: each run has its own cache_salt")
	}
	_, err := io.WriteString(w, text.String())
	return err
}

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
	if r.Agents != nil {
		whole("Agents", r.Agents.Agents)
	}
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
	if r.Agents != nil {
		line("Ideal prefix cache hit rate", percent(&r.Agents.IdealHitRate))
		figure("Longest wait for a first token (s)", r.Agents.LongestWait/1000)
		figure("Worst-served tenth, over the mean", r.Agents.WorstTenth)
	}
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
