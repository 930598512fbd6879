package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/internal/replay"
)

// Summary has one row for each run, and no column that all leave empty.
func Summary(runs []Run) Table {
	var table Table
	for _, r := range runs {
		table.Add(map[bool]Tone{true: Bad}[r.Figure("failed") > 0])
	}
	column := func(name string, cell func(Run) string) {
		if slices.ContainsFunc(runs, func(r Run) bool { return cell(r) != "" }) {
			table.Columns = append(table.Columns, name)
			for i, r := range runs {
				table.Rows[i] = append(table.Rows[i], cell(r))
			}
		}
	}
	column("Run", func(r Run) string { return r.Name })
	column("Load", Run.load)
	for _, c := range []struct {
		name, key string
		scale     float64
	}{
		{"OK", "completed", 1}, {"Failed", "failed", 1}, {"Req/s", "request_throughput", 1}, {"Out tok/s", "output_throughput", 1},
		{"Goodput/s", "request_goodput", 1}, {"Met %", "attainment", 100},
		{"Mean TTFT ms", "mean_ttft_ms", 1}, {"P99 TTFT ms", "p99_ttft_ms", 1}, {"Mean TPOT ms", "mean_tpot_ms", 1},
		{"P99 TPOT ms", "p99_tpot_ms", 1}, {"P99 ITL ms", "p99_itl_ms", 1}, {"Hits %", "cache_hit_rate", 100},
	} {
		column(c.name, func(r Run) string { return Number(c.scale * r.Figure(c.key)) })
	}
	column("Warnings", func(r Run) string {
		var codes []string
		for _, w := range r.Warnings {
			codes = append(codes, w.Code)
		}
		return strings.Join(codes, " ")
	})
	return table
}

// RunsPage shows runs side by side.
func RunsPage(runs []Run) Page {
	page := Page{Title: "Benchmark report", Tables: []Table{Summary(runs)}}
	page.Verdict, page.Tone = outcome(runs)
	for _, r := range runs {
		if about := r.about(); !slices.Contains(page.Notes, about) {
			page.Notes = append(page.Notes, about)
		}
		for _, w := range r.Warnings {
			page.Notes = append(page.Notes, fmt.Sprintf("%s: warning: %s", r.title(), w.Message))
		}
	}
	page.Charts = slices.Concat(sweepCharts(runs), distributionCharts(runs), lengthCharts(runs))
	return page
}

// outcome says in one line whether the runs can be taken at face value.
func outcome(runs []Run) (string, Tone) {
	var completed, failed, best float64
	warnings := 0
	for _, r := range runs {
		completed, failed = completed+r.Figure("completed"), failed+known(r.Figure("failed"))
		best, warnings = max(best, known(r.Figure("output_throughput"))), warnings+len(r.Warnings)
	}
	done := fmt.Sprintf("%.0f requests completed", completed)
	if best > 0 && len(runs) == 1 {
		done += fmt.Sprintf(", at %s output tokens/s", Number(best))
	} else if best > 0 {
		done += fmt.Sprintf(" in %d runs, at up to %s output tokens/s", len(runs), Number(best))
	}
	switch {
	case failed > 0:
		return fmt.Sprintf("%.0f of %.0f requests failed, and the latencies leave them out.", failed, failed+completed), Bad
	case warnings > 0:
		return done + ". Read the warnings first.", Unsure
	}
	return done + ".", Plain
}

// about says what a run, or its whole sweep, measured.
func (r Run) about() string {
	parts := []string{fmt.Sprintf("%s: %s on %s", r.Name, cmp.Or(r.Dataset.Name, "unstated data"), cmp.Or(r.Model, "an unstated model"))}
	for _, name := range replay.Metrics() {
		if bound, ok := r.Objectives[name]; ok {
			parts = append(parts, fmt.Sprintf("%s within %g ms", strings.ToUpper(name), bound))
		}
	}
	if r.maxRate > 0 {
		parts = append(parts, fmt.Sprintf("met up to %.4g requests/s", r.maxRate))
	}
	return strings.Join(parts, ", ")
}

// sweepCharts join the runs of each sweep, and separate runs that have one label.
func sweepCharts(runs []Run) (charts []Chart) {
	if !slices.ContainsFunc(runs, func(r Run) bool { return r.load() != runs[0].load() }) {
		return nil
	}
	var names []string
	groups := map[string][]Run{}
	for _, r := range runs {
		if groups[r.Name] == nil {
			names = append(names, r.Name)
		}
		groups[r.Name] = append(groups[r.Name], r)
	}
	for _, latency := range []string{"TTFT", "TPOT"} {
		chart := Chart{Title: "Throughput against " + latency, X: "Output tokens/s", Y: "Mean " + latency + " (ms)"}
		for _, name := range names {
			series := Series{Name: name, Line: true, Dots: true}
			slices.SortStableFunc(groups[name], byLoad)
			for _, r := range groups[name] {
				series.Labels = append(series.Labels, r.load())
				series.Points = append(series.Points, Point{X: r.Figure("output_throughput"), Y: r.Figure("mean_" + strings.ToLower(latency) + "_ms")})
			}
			chart.Series = append(chart.Series, series)
		}
		charts = append(charts, chart)
	}
	return charts
}

// part tells a run from the others of its name.
func (r Run) part(runs []Run) string {
	if slices.ContainsFunc(runs, func(other Run) bool { return other.Name == r.Name && other.load() != r.load() }) {
		return r.load()
	}
	return ""
}

func byLoad(a, b Run) int {
	by := func(key string) int { return cmp.Compare(a.Figure(key), b.Figure(key)) }
	return cmp.Or(by("request_rate"), by("speed"), by("max_concurrency"))
}

func distributionCharts(runs []Run) (charts []Chart) {
	for _, metric := range replay.Metrics() {
		name := strings.ToUpper(metric)
		chart := Chart{Title: "Distribution of " + name, X: "Percentile", Y: name + " (ms)"}
		for _, r := range runs {
			series := Series{Name: r.Name, Part: r.part(runs), Line: true, Dots: r.Quantiles[metric] == nil}
			// The maximum is left out: one outlier would flatten the rest.
			for p, value := range r.Quantiles[metric][:min(100, len(r.Quantiles[metric]))] {
				series.Points = append(series.Points, Point{X: float64(p), Y: value})
			}
			if series.Dots {
				series.Points = []Point{{X: 50, Y: r.Figure("median_" + metric + "_ms")}, {X: 99, Y: r.Figure("p99_" + metric + "_ms")}}
			}
			chart.Series = append(chart.Series, series)
		}
		charts = append(charts, chart)
	}
	return charts
}

// lengthCharts show each pool; or each run, if there was no gateway.
func lengthCharts(runs []Run) []Chart {
	const mostDots = 3000
	type seriesName struct{ run, part string }
	var names []seriesName
	ttft, tpot := map[seriesName][]Point{}, map[seriesName][]Point{}
	for _, r := range runs {
		part := r.part(runs)
		for i, q := range r.Sample {
			name := seriesName{r.Name, part}
			if q.Pool != "" {
				name.part = "pool " + q.Pool
			}
			if i%(1+len(r.Sample)*len(runs)/mostDots) != 0 || q.TTFT == 0 { // an answer without text has no TTFT
				continue
			}
			if ttft[name] == nil {
				names = append(names, name)
			}
			ttft[name] = append(ttft[name], Point{X: float64(q.PromptTokens), Y: q.TTFT})
			if q.TPOT > 0 {
				tpot[name] = append(tpot[name], Point{X: float64(q.PromptTokens), Y: q.TPOT})
			}
		}
	}
	chart := func(latency string, points map[seriesName][]Point) Chart {
		c := Chart{Title: latency + " against prompt length", X: "Prompt tokens", Y: latency + " (ms)"}
		for _, name := range names {
			c.Series = append(c.Series, Series{Name: name.run, Part: name.part, Points: points[name], Dots: true})
		}
		return c
	}
	return []Chart{chart("TTFT", ttft), chart("TPOT", tpot)}
}
