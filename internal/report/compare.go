package report

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"
)

// estimate is a figure with its squared standard error, which is NaN when unknown, and that error's degrees of freedom.
type estimate struct{ value, variance, freedom float64 }

type metric struct {
	name, key string
	worse     float64 // the sign of a change for the worse
}

func comparedMetrics() []metric {
	return []metric{
		{"Failed %", "failed", 1}, {"Output tokens/s", "output_throughput", -1}, {"Goodput/s", "request_goodput", -1},
		{"Mean TTFT ms", "mean_ttft_ms", 1}, {"Median TTFT ms", "median_ttft_ms", 1}, {"P99 TTFT ms", "p99_ttft_ms", 1},
		{"Mean TPOT ms", "mean_tpot_ms", 1}, {"P99 TPOT ms", "p99_tpot_ms", 1}, {"Mean ITL ms", "mean_itl_ms", 1}, {"Mean E2EL ms", "mean_e2el_ms", 1},
	}
}

// Comparison sets runs against a baseline.
type Comparison struct {
	Table       Table
	Notes       []string
	Regressions []string
}

// Compare judges runs against a baseline, load by load. Runs at one load are repeats.
// A regression is a change for the worse by more than the tolerance, a share, whose 95% interval excludes zero.
func Compare(baseline, runs []Run, tolerance float64) (Comparison, error) {
	c := Comparison{Table: Table{Title: "Against the baseline", Columns: []string{"Figure", "Load", "Baseline", "New", "Change %", "95% from", "95% to", "Verdict"}}}
	before, after := byLoadName(baseline), byLoadName(runs)
	loads := slices.SortedFunc(maps.Keys(after), func(a, b string) int { return byLoad(after[a][0], after[b][0]) })
	if len(before) == 1 && len(after) == 1 && before[loads[0]] == nil {
		c.Notes = append(c.Notes, fmt.Sprintf("The loads differ: %s in the baseline, and %s now.", baseline[0].load(), loads[0]))
		before = map[string][]Run{loads[0]: baseline}
	}
	for _, load := range loads {
		if before[load] == nil {
			c.Notes = append(c.Notes, fmt.Sprintf("The baseline has no run at %s.", load))
			continue
		}
		c.noteDifferences(before[load][0], after[load][0])
		for _, m := range comparedMetrics() {
			c.add(m, load, measure(before[load], m.key), measure(after[load], m.key), tolerance)
		}
	}
	for _, load := range slices.Sorted(maps.Keys(before)) {
		if after[load] == nil {
			c.Notes = append(c.Notes, fmt.Sprintf("Only the baseline has a run at %s.", load))
		}
	}
	if c.Table.Rows == nil {
		return c, errors.New("no run has a baseline at its load")
	}
	if len(baseline) == len(before) || len(runs) == len(after) {
		c.Notes = append(c.Notes, "With one run on a side, intervals cover the spread between requests, not between runs. Repeat both sides to cover that too.")
	}
	return c, nil
}

func byLoadName(runs []Run) map[string][]Run {
	groups := map[string][]Run{}
	for _, r := range runs {
		groups[r.load()] = append(groups[r.load()], r)
	}
	return groups
}

func (c *Comparison) noteDifferences(a, b Run) {
	note := func(differ bool, what string) {
		if text := "The runs differ in their " + what + "."; differ && !slices.Contains(c.Notes, text) {
			c.Notes = append(c.Notes, text)
		}
	}
	note(a.Model != b.Model, "model")
	note(a.Dataset.Name != b.Dataset.Name && a.Dataset.Name != "" && b.Dataset.Name != "", "data")
	note(len(a.Objectives) > 0 && len(b.Objectives) > 0 && !maps.Equal(a.Objectives, b.Objectives), "objectives")
	note(math.Abs(a.Figure("burstiness")-b.Figure("burstiness")) > 0, "burstiness")
	for _, side := range []string{"input", "output"} {
		mean := func(r Run) float64 { return r.Figure("total_"+side+"_tokens") / r.Figure("completed") }
		note(math.Abs(mean(a)/mean(b)-1) > 0.05, "mean "+side+" length, by over 5%")
	}
}

func (c *Comparison) add(m metric, load string, a, b estimate, tolerance float64) {
	if math.IsNaN(a.value + b.value) {
		return
	}
	// Welch's interval for the difference.
	difference, variance := b.value-a.value, a.variance+b.variance
	margin := variance
	if variance > 0 {
		freedom := variance * variance / (a.variance*a.variance/a.freedom + b.variance*b.variance/b.freedom)
		margin = math.Sqrt(variance) * distuv.StudentsT{Sigma: 1, Nu: freedom}.Quantile(0.975)
	}
	verdict := "same"
	switch {
	case math.Abs(difference) <= tolerance*a.value:
	case math.IsNaN(margin):
		verdict = "too few samples"
	case math.Abs(difference) <= margin:
		verdict = "within noise"
	case difference*m.worse > 0:
		verdict, c.Regressions = "REGRESSION", append(c.Regressions, m.name+" at "+load)
	default:
		verdict = "better"
	}
	percent := func(change float64) string {
		if a.value == 0 || math.IsNaN(change) {
			return ""
		}
		return fmt.Sprintf("%+.1f", 100*change/a.value)
	}
	c.Table.Rows = append(c.Table.Rows, []string{
		m.name, load, Number(a.value), Number(b.value), percent(difference), percent(difference - margin), percent(difference + margin), verdict,
	})
}

// measure takes a figure's error from the spread between repeats, or else from that between one run's requests.
func measure(runs []Run, key string) estimate {
	values := make([]float64, len(runs))
	for i, r := range runs {
		values[i] = r.estimate(key).value
	}
	if n := float64(len(runs)); n > 1 {
		mean, variance := stat.MeanVariance(values, nil)
		return estimate{mean, variance / n, n - 1}
	}
	return runs[0].estimate(key)
}

func (r Run) estimate(key string) estimate {
	n := r.Figure("completed")
	e := estimate{r.Figure(key), math.NaN(), n - 1}
	statistic, latency, _ := strings.Cut(strings.TrimSuffix(key, "_ms"), "_")
	switch {
	case key == "failed":
		all := n + e.value
		e.value = 100 * e.value / all
		e.variance, e.freedom = e.value*(100-e.value)/all, max(1, all-1)
	case n < 2:
	case statistic == "mean": // a request's gaps are not independent, so ITL too counts requests
		e.variance = math.Pow(r.Figure("std_"+latency+"_ms"), 2) / (n - 1)
	case statistic == "median" || statistic == "p99":
		// The order statistics two standard errors to either side give a quantile's interval.
		q := map[string]float64{"median": 0.5, "p99": 0.99}[statistic]
		if reach, all := 2*math.Sqrt(q*(1-q)/n), r.Quantiles[latency]; len(all) > 0 && q+reach < 1 {
			e.variance = math.Pow((quantile(all, q+reach)-quantile(all, q-reach))/4, 2)
		}
	default: // a rate of n events is known to one part in √n
		e.variance = e.value * e.value / n
	}
	return e
}
