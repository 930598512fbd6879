package report

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

type metric struct {
	name, key string
	worse     float64 // the sign of a change for the worse
}

func comparedMetrics() []metric {
	return []metric{
		{"Failed %", "failed", 1}, {"Output tokens/s", "output_throughput", -1}, {"Goodput/s", "request_goodput", -1},
		{"Mean TTFT ms", "mean_ttft_ms", 1}, {"Median TTFT ms", "median_ttft_ms", 1}, {"P99 TTFT ms", "p99_ttft_ms", 1},
		{"Mean TPOT ms", "mean_tpot_ms", 1}, {"Median TPOT ms", "median_tpot_ms", 1}, {"P99 TPOT ms", "p99_tpot_ms", 1},
		{"Mean ITL ms", "mean_itl_ms", 1}, {"Median ITL ms", "median_itl_ms", 1}, {"Mean E2EL ms", "mean_e2el_ms", 1},
	}
}

// The verdicts on a figure.
const (
	same       = "same"
	noise      = "within noise"
	tooFew     = "too few samples"
	better     = "better"
	survivors  = "fewer answered"
	regression = "REGRESSION"
)

// Comparison sets runs against a baseline.
type Comparison struct {
	Table       Table
	Notes       []string
	Regressions []string

	tolerance        float64
	unproven, better []string // figures that are worse within noise, and that are better
	unmatched        int      // groups of new runs that have no baseline
	namesRuns        bool     // whether a finding must say which new runs it is about
}

// repeats are runs of one experiment: they have one label, model, data set and load, and all or none are from a sweep.
type repeats []Run

func groupRepeats(runs []Run) (groups []repeats) {
	for _, r := range runs {
		i := slices.IndexFunc(groups, func(g repeats) bool {
			return g[0].Label == r.Label && g[0].Model == r.Model && g[0].Dataset == r.Dataset && g[0].swept == r.swept && g[0].load() == r.load()
		})
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], r)
	}
	slices.SortStableFunc(groups, func(a, b repeats) int { return byLoad(a[0], b[0]) })
	return groups
}

func (g repeats) String() string {
	var names []string
	for _, r := range g {
		if !slices.Contains(names, r.Name) {
			names = append(names, r.Name)
		}
	}
	if len(g) > 1 {
		return fmt.Sprintf("%s (mean of %d)", strings.Join(names, ", "), len(g))
	}
	return names[0]
}

// partners returns the baselines at a group's load. Where there is a choice, it prefers the same label, model and data.
func (g repeats) partners(baselines []repeats) []repeats {
	only := func(keep func(Run) bool) []repeats {
		return slices.DeleteFunc(slices.Clone(baselines), func(b repeats) bool { return !keep(b[0]) })
	}
	baselines = only(func(r Run) bool { return r.load() == g[0].load() })
	for _, alike := range []func(Run) bool{
		func(r Run) bool { return r.Label == g[0].Label },
		func(r Run) bool { return r.Model == g[0].Model },
		func(r Run) bool { return r.Dataset == g[0].Dataset },
	} {
		if closer := only(alike); len(closer) > 0 {
			baselines = closer
		}
	}
	return baselines
}

// NameBaseline renames the baseline's runs that have a new run's name, so that tables and charts tell the sides apart.
func NameBaseline(baseline, runs []Run) {
	for i, b := range baseline {
		if slices.ContainsFunc(runs, func(r Run) bool { return r.Name == b.Name }) {
			baseline[i].Name += " (baseline)"
		}
	}
}

// Compare judges runs against a baseline, load by load and label by label.
// A regression is a change for the worse by more than the tolerance, a share, whose interval excludes zero.
func Compare(baseline, runs []Run, tolerance float64) (Comparison, error) {
	c := Comparison{tolerance: tolerance, Table: Table{
		Title:   "Against the baseline",
		Columns: []string{"Figure", "Load", "Baseline", "New", "Change %", "95% from", "95% to", "Verdict", "Baseline runs", "New runs"},
	}}
	before, after := groupRepeats(baseline), groupRepeats(runs)
	c.namesRuns = slices.ContainsFunc(runs, func(r Run) bool { return r.Name != runs[0].Name }) && len(after) > 1
	c.note(true, "Baseline runs: %s. New runs: %s.", describe(before), describe(after))
	compared := map[*Run]bool{}
	for _, g := range after {
		partners := g.partners(before)
		if len(before) == 1 && len(after) == 1 && len(partners) == 0 {
			partners = before
			c.note(true, "The loads differ: %s in the baseline, and %s now.", baseline[0].load(), g[0].load())
		}
		if len(partners) == 0 {
			c.unmatched++
			c.note(true, "The baseline has no run at %s, so %s is not judged there.", g[0].load(), g)
		}
		for _, b := range partners {
			compared[&b[0]] = true
			c.addPair(b, g)
		}
	}
	for _, b := range before {
		c.note(!compared[&b[0]], "Only the baseline has a run at %s like %s.", b[0].load(), b)
	}
	if c.Table.Rows == nil {
		return c, errors.New("no run has a baseline at its load, with a figure in common")
	}
	return c, nil
}

func describe(groups []repeats) string {
	var names []string
	loads := map[string][]string{}
	for _, g := range groups {
		name := g.String()
		if loads[name] == nil {
			names = append(names, name)
		}
		loads[name] = append(loads[name], g[0].load())
	}
	for i, name := range names {
		names[i] = fmt.Sprintf("%s, at %s", name, strings.Join(loads[name], " and "))
	}
	return strings.Join(names, "; ")
}

func (c *Comparison) note(when bool, format string, args ...any) {
	if text := fmt.Sprintf(format, args...); when && !slices.Contains(c.Notes, text) {
		c.Notes = append(c.Notes, text)
	}
}

func (c *Comparison) noteDifferences(a, b Run) {
	const differ = "The runs differ in their %s."
	c.note(a.Model != b.Model, differ, "model")
	c.note(a.Dataset.Name != b.Dataset.Name && a.Dataset.Name != "" && b.Dataset.Name != "", differ, "data")
	c.note(len(a.Objectives) > 0 && len(b.Objectives) > 0 && !maps.Equal(a.Objectives, b.Objectives), differ, "objectives")
	c.note(math.Abs(a.Figure("burstiness")-b.Figure("burstiness")) > 0, differ, "burstiness")
	for _, side := range []string{"input", "output"} {
		mean := func(r Run) float64 { return r.Figure("total_"+side+"_tokens") / r.Figure("completed") }
		c.note(math.Abs(mean(a)/mean(b)-1) > 0.05, differ, "mean "+side+" length, by over 5%")
	}
}

func (c *Comparison) addPair(before, after repeats) {
	c.noteDifferences(before[0], after[0])
	c.note(len(before) == 1 || len(after) == 1,
		"With one run on a side, intervals cover the spread between requests, not between runs. Repeat both sides to cover that too.")
	// Each timing is a chance for noise to look like a regression, so they share one chance of 5% on the worse side.
	// Failures are rare, and keep their own.
	timings := 0.0
	for _, m := range comparedMetrics()[1:] {
		if !math.IsNaN(measure(before, m.key).variance + measure(after, m.key).variance) {
			timings++
		}
	}
	failing := false
	for _, m := range comparedMetrics() {
		var row figureChange
		row.before, row.after = measurePair(before, after, m.key)
		if math.IsNaN(row.before.value + row.after.value) {
			continue
		}
		if m.key == "failed" {
			m := margin(row.before, row.after, 0.05)
			row.low, row.high = max(-row.before.value, row.size()-m), row.size()+m
		} else {
			row.low, row.high = changeInterval(row.before, row.after, 0.1/max(2, timings))
		}
		verdict := row.verdict(m.worse, c.tolerance)
		if failing = failing || m.key == "failed" && verdict == regression; failing && verdict == better {
			verdict = survivors // requests that fail leave the others less to wait for
		}
		c.addRow(m, row, verdict, before, after)
	}
}

// figureChange is one figure on both sides, with the interval of their difference.
type figureChange struct {
	before, after estimate
	low, high     float64
}

func (f figureChange) size() float64 { return f.after.value - f.before.value }

func (f figureChange) verdict(worse, tolerance float64) string {
	switch {
	case math.Abs(f.size()) <= tolerance*math.Abs(f.before.value):
		return same
	case math.IsNaN(f.low + f.high):
		return tooFew
	case f.low <= 0 && f.high >= 0:
		return noise
	case f.size()*worse > 0:
		return regression
	}
	return better
}

func (f figureChange) percent(change float64) string {
	if f.before.value == 0 || math.IsNaN(change) {
		return ""
	}
	return fmt.Sprintf("%+.1f", 100*change/f.before.value)
}

func (c *Comparison) addRow(m metric, f figureChange, verdict string, before, after repeats) {
	tone, name := Plain, m.name+" at "+after[0].load()
	if c.namesRuns {
		name += " in " + after.String()
	}
	switch {
	case verdict == regression:
		tone, c.Regressions = Bad, append(c.Regressions, name)
	case verdict == better:
		tone, c.better = Good, append(c.better, name)
	case (verdict == noise || verdict == tooFew && !strings.HasPrefix(m.key, "p99")) && f.size()*m.worse > 0:
		tone, c.unproven = Unsure, append(c.unproven, name)
	}
	c.Table.Add(tone, m.name, after[0].load(), Number(f.before.value), Number(f.after.value),
		f.percent(f.size()), f.percent(f.low), f.percent(f.high), verdict, before.String(), after.String())
}

// Page has the comparison under a verdict of one line.
func (c Comparison) Page() Page {
	list := func(names []string) string {
		if len(names) > 2 {
			return fmt.Sprintf("%s, and in %d more figures", names[0], len(names)-1)
		}
		return strings.Join(names, " and ")
	}
	page := Page{Title: "Benchmark report", Tables: []Table{c.Table}, Notes: c.Notes, Tone: Good}
	switch {
	case c.Regressions != nil:
		page.Tone, page.Verdict = Bad, fmt.Sprintf("REGRESSION in %s.", list(c.Regressions))
	case c.unproven != nil:
		page.Tone, page.Verdict = Unsure, fmt.Sprintf("No regression is shown, but one is not ruled out in %s: more requests or repeats would tell.", list(c.unproven))
	case c.unmatched > 0:
		page.Tone, page.Verdict = Unsure, "No regression, but some runs have no baseline at their load."
	case c.better != nil:
		page.Verdict = fmt.Sprintf("No regression, and better in %s.", list(c.better))
	default:
		page.Verdict = "No regression."
	}
	return page
}
