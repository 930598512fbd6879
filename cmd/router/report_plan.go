package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/internal/plan"
	"github.com/kvrouter/kvrouter/internal/report"
)

// planPage shows a result file of router plan.
func planPage(document []byte) (report.Page, error) {
	var r plan.Report
	if err := json.Unmarshal(document, &r); r.Version != plan.Version {
		return report.Page{}, fmt.Errorf("its version is %d, and this program reads version %d", r.Version, plan.Version)
	} else if err != nil {
		return report.Page{}, err
	}
	r.Parts = slices.DeleteFunc(r.Parts, func(p *plan.Part) bool { return p == nil })
	if len(r.Parts) == 0 { // The first release saved no models.
		r.Parts = []*plan.Part{{Profile: r.Profile}}
	}
	page := report.Page{Title: "Plan", Tone: report.Bad}
	if r.Reached() {
		page.Tone = report.Plain
	}
	chart := report.Chart{Title: "Goodput against TTFT", X: "Goodput (requests/s)", Y: "Mean TTFT (ms)"}
	var verdicts []string
	for _, part := range r.Parts {
		prefix := ""
		if len(r.Parts) > 1 {
			prefix = cmp.Or(part.Model, "No model") + ": "
		}
		page.Tables, verdicts = append(page.Tables, planTable(&r, part)), append(verdicts, prefix+planVerdict(&r, part))
		for _, x := range r.ResultsOf(part) {
			series := report.Series{Name: fmt.Sprintf("%s%s, %d BF16 and %d FP8", prefix, x.Policy, x.BF16, x.FP8), Dots: true}
			series.Points = []report.Point{{X: x.Goodput, Y: x.MeanTTFT}}
			if x.Agents != nil {
				series.Labels = []string{fmt.Sprintf("%d agents", x.Agents.Agents)}
			}
			chart.Series = append(chart.Series, series)
		}
		if part.Recommendation != nil {
			for _, sentence := range part.Recommendation.Sentences()[1:] {
				page.Notes = append(page.Notes, prefix+sentence)
			}
		}
	}
	page.Verdict, page.Charts = strings.Join(verdicts, " "), []report.Chart{chart}
	page.Notes = append(page.Notes, fmt.Sprintf("Objective: %.4g%% of requests within TTFT %g ms and TPOT %g ms.", 100*r.Attainment, r.TTFT, r.TPOT))
	if r.Unused != nil {
		page.Notes = append(page.Notes, fmt.Sprintf("warning: these fields are left out: %q", r.Unused))
	}
	for _, warning := range r.Warnings {
		page.Notes = append(page.Notes, "warning: "+warning)
	}
	return page, nil
}

func planVerdict(r *plan.Report, part *plan.Part) string {
	met := slices.DeleteFunc(r.ResultsOf(part), func(x plan.Result) bool { return x.Met < r.Attainment })
	switch {
	case part.Recommendation != nil:
		return part.Recommendation.Sentences()[0]
	case len(met) == 0:
		return "No result meets the objective."
	}
	best := slices.MaxFunc(met, func(a, b plan.Result) int { return cmp.Compare(a.Goodput, b.Goodput) })
	return fmt.Sprintf("Of the results that meet the objective, %s has the most goodput: %s requests a second.", best.Policy, report.Number(best.Goodput))
}

func planTable(r *plan.Report, part *plan.Part) report.Table {
	table := report.Table{
		Title:   fmt.Sprintf("Simulated: %s on %s", r.Dataset, part.Profile),
		Columns: []string{"Policy", "BF16", "FP8", "Req/s", "Met %", "Goodput/s", "Mean TTFT ms", "P99 TTFT ms", "Mean TPOT ms", "Hits %"},
	}
	if part.Model != "" {
		table.Title += ", for " + part.Model
	}
	if r.Loop != "" {
		table.Columns = append(table.Columns, "Agents", "Longest wait s")
	}
	for _, x := range r.ResultsOf(part) {
		figures := []float64{float64(x.BF16), float64(x.FP8), x.Rate, 100 * x.Met, x.Goodput, x.MeanTTFT, x.P99TTFT, x.MeanTPOT, 100 * x.HitRate}
		if r.Loop != "" && x.Agents != nil {
			figures = append(figures, float64(x.Agents.Agents), x.Agents.LongestWait/1000)
		}
		row := []string{x.Policy}
		for _, figure := range figures {
			row = append(row, report.Number(figure))
		}
		table.Add(map[bool]report.Tone{true: report.Bad}[x.Met < r.Attainment], row...)
	}
	return table
}
