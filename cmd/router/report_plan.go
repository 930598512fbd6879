package main

import (
	"encoding/json"
	"fmt"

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
	table := report.Table{
		Title:   fmt.Sprintf("Simulated: %s on %s", r.Dataset, r.Profile),
		Columns: []string{"Policy", "BF16", "FP8", "Req/s", "Met %", "Goodput/s", "Mean TTFT ms", "P99 TTFT ms", "Mean TPOT ms", "Hits %"},
	}
	chart := report.Chart{Title: "Goodput against TTFT", X: "Goodput (requests/s)", Y: "Mean TTFT (ms)"}
	for _, x := range r.Results {
		row := []string{x.Policy}
		for _, figure := range []float64{float64(x.BF16), float64(x.FP8), x.Rate, 100 * x.Met, x.Goodput, x.MeanTTFT, x.P99TTFT, x.MeanTPOT, 100 * x.HitRate} {
			row = append(row, report.Number(figure))
		}
		table.Rows = append(table.Rows, row)
		name := fmt.Sprintf("%s, %d BF16 and %d FP8", x.Policy, x.BF16, x.FP8)
		chart.Series = append(chart.Series, report.Series{Name: name, Points: []report.Point{{X: x.Goodput, Y: x.MeanTTFT}}, Dots: true})
	}
	objective := fmt.Sprintf("Objective: %.4g%% of requests within TTFT %g ms and TPOT %g ms.", 100*r.Attainment, r.TTFT, r.TPOT)
	return report.Page{Title: "Plan", Tables: []report.Table{table}, Notes: []string{objective}, Charts: []report.Chart{chart}}, nil
}
