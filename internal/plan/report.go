package plan

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/kvrouter/kvrouter/internal/agents"
	"github.com/kvrouter/kvrouter/routing"
)

// Question is what a plan was asked.
type Question string

// The questions.
const (
	AskCompare  Question = "compare"  // each policy at one rate
	AskCapacity Question = "capacity" // each policy's highest rate
	AskSize     Question = "size"     // the smallest fleets for one rate
)

// The result file's identity.
const (
	Kind    = "plan"
	Version = 1
)

// Report is a plan's answer, and the format of its result file.
type Report struct {
	Kind       string   `json:"kind"`
	Version    int      `json:"version"`
	Question   Question `json:"question"`
	Dataset    string   `json:"dataset"`
	Rows       int      `json:"rows"`
	OwnRate    float64  `json:"dataset_request_rate"`
	Profile    string   `json:"profile"`
	Objectives `json:"objectives_ms"`
	Attainment float64  `json:"required_attainment"`
	Loop       string   `json:"closed_loop,omitempty"` // how long agents ran, in words
	Results    []Result `json:"results"`
}

// Objectives are in milliseconds.
type Objectives struct {
	TTFT float64 `json:"ttft"`
	TPOT float64 `json:"tpot"`
}

// NewReport returns a report without results.
func NewReport(q Question, dataset string, s *Scenario) *Report {
	r := &Report{
		Kind: Kind, Version: Version, Question: q, Dataset: dataset, Rows: len(s.Rows), OwnRate: s.OwnRate(), Profile: s.Model.Name,
		Objectives: Objectives{TTFT: s.Routing.TTFT.Seconds() * 1000, TPOT: s.Routing.TPOT.Seconds() * 1000}, Attainment: s.Attainment, Results: []Result{},
	}
	if s.closed() {
		r.Rows, r.Loop = len(s.Conversations), agents.Options{Duration: s.Duration, MaxPause: s.MaxPause}.String()
	}
	return r
}

// Reached reports whether any result has the required attainment.
func (r *Report) Reached() bool {
	for _, result := range r.Results {
		if result.Met >= r.Attainment {
			return true
		}
	}
	return false
}

// WriteJSON writes the result file.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// WriteTable writes the report for people.
func (r *Report) WriteTable(w io.Writer) error {
	var text strings.Builder
	writeRows := r.writeRows
	if r.Loop == "" {
		fmt.Fprintf(&text, "Simulated: %s (%d requests, %s a second) on %s\n", r.Dataset, r.Rows, figure(r.OwnRate), r.Profile)
	} else {
		fmt.Fprintf(&text, "Simulated: %s (%d conversations) on %s\nAgents run %s\n", r.Dataset, r.Rows, r.Profile, r.Loop)
		writeRows = r.writeAgentRows
	}
	fmt.Fprintf(&text, "Objective: %.4g%% of requests within TTFT %g ms and TPOT %g ms\n\n", 100*r.Attainment, r.TTFT, r.TPOT)
	if len(r.Results) == 0 {
		fmt.Fprintf(&text, "No fleet of up to %d replicas meets it: the requests are too long for it even on an idle replica.\n", MaxReplicas)
	} else if err := writeRows(&text); err != nil {
		return err
	}
	_, err := io.WriteString(w, text.String())
	return err
}

func (r *Report) writeRows(w io.Writer) error {
	rate := "req/s"
	if r.Question == AskCapacity {
		rate = "max req/s"
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%-14s\tBF16\tFP8\t%s\tmet\tgoodput\trefused\tTTFT ms\tp99\tTPOT ms\tp99\tcache hits\tFP8 from\t\n", "policy", rate)
	unreachable, tooLong := false, 0
	for _, x := range r.Results {
		rate := figure(x.Rate)
		if r.Question == AskCapacity && x.Met < r.Attainment {
			rate, unreachable = "none", true
		}
		tooLong = max(tooLong, x.TooLong)
		fmt.Fprintf(table, "%-14s\t%d\t%d\t%s\t%.1f%%\t%s\t%d\t%.0f\t%.0f\t%.1f\t%.1f\t%.1f%%\t%s\t\n", x.Policy, x.BF16, x.FP8, rate,
			100*x.Met, figure(x.Goodput), x.Refused, x.MeanTTFT, x.P99TTFT, x.MeanTPOT, x.P99TPOT, 100*x.HitRate, x.threshold())
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if unreachable {
		fmt.Fprintln(w, "\nnone: the objective is missed even on a nearly idle fleet, whose figures are shown.")
	}
	if tooLong > 0 {
		fmt.Fprintf(w, "\n%d requests exceed the profile's context limit, and count as misses.\n", tooLong)
	}
	return nil
}

func (r *Report) writeAgentRows(w io.Writer) error {
	heading := "agents"
	if r.Question == AskCapacity {
		heading = "most agents"
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "%-14s\tBF16\tFP8\t%s\tturns/s\tgood/s\tmet\trefused\tmedian wait s\tlongest\tworst tenth\tcache hits\tideal\t\n", "policy", heading)
	for _, x := range r.Results {
		a, n := x.Agents, strconv.Itoa(x.Agents.Agents)
		if r.Question == AskCapacity && x.Met < r.Attainment {
			n = "none"
		}
		fmt.Fprintf(table, "%-14s\t%d\t%d\t%s\t%.2f\t%.2f\t%.1f%%\t%d\t%.1f\t%.1f\t%.2f\t%.1f%%\t%.1f%%\t\n", x.Policy, x.BF16, x.FP8, n,
			a.Turns, a.Good, 100*x.Met, x.Refused, x.MedianTTFT/1000, a.LongestWait/1000, a.WorstTenth, 100*x.HitRate, 100*a.IdealHitRate)
	}
	return table.Flush()
}

func (x *Result) threshold() string {
	switch {
	case x.BF16 == 0 || x.FP8 == 0 || x.Policy != routing.Policies()[0]:
		return "-"
	case x.FP8MinTokens == nil:
		return "overflow"
	}
	return strconv.Itoa(*x.FP8MinTokens)
}

// figure keeps three significant digits, or all that come before the point.
func figure(v float64) string {
	if v >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}
