package plan

import (
	"encoding/json"
	"io"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/internal/agents"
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
	Parts      []*Part  `json:"models"`
	Unused     []string `json:"unused_fields,omitempty"`
	Warnings   []string `json:"warnings,omitempty"`
}

// Objectives are in milliseconds.
type Objectives struct {
	TTFT float64 `json:"ttft"`
	TPOT float64 `json:"tpot"`
}

// Part is the plan for one model, which has a fleet of its own.
type Part struct {
	Model          string          `json:"model"` // empty if the data names none
	Profile        string          `json:"profile"`
	Rows           int             `json:"rows"` // or conversations
	OwnRate        float64         `json:"dataset_request_rate"`
	Recommendation *Recommendation `json:"recommendation,omitempty"`
}

// NewReport returns a report without results, for the scenario's objectives.
func NewReport(q Question, dataset string, s *Scenario) *Report {
	return &Report{
		Kind: Kind, Version: Version, Question: q, Dataset: dataset, Attainment: s.Attainment, Results: []Result{},
		Objectives: Objectives{TTFT: s.Routing.TTFT.Seconds() * 1000, TPOT: s.Routing.TPOT.Seconds() * 1000},
	}
}

// Add appends the results of one model's scenario, and returns its part.
func (r *Report) Add(model string, s *Scenario, results []Result) *Part {
	part := &Part{Model: model, Profile: s.Model.Name, Rows: len(s.Rows) + len(s.Conversations), OwnRate: s.OwnRate()}
	if !slices.ContainsFunc(r.Parts, func(p *Part) bool { return p.Profile == part.Profile }) {
		r.Profile = strings.TrimPrefix(r.Profile+", "+part.Profile, ", ")
	}
	r.Parts, r.Rows, r.OwnRate = append(r.Parts, part), r.Rows+part.Rows, r.OwnRate+part.OwnRate
	if s.closed() {
		r.Loop = agents.Options{Duration: s.Duration, MaxPause: s.MaxPause}.String()
	}
	for _, result := range results {
		result.Model = model
		r.Results = append(r.Results, result)
	}
	return part
}

// ResultsOf returns the results for one model.
func (r *Report) ResultsOf(part *Part) []Result {
	return slices.DeleteFunc(slices.Clone(r.Results), func(x Result) bool { return x.Model != part.Model })
}

// Reached reports whether each model has a result with the required attainment.
func (r *Report) Reached() bool {
	for _, part := range r.Parts {
		if !slices.ContainsFunc(r.ResultsOf(part), func(x Result) bool { return x.Met >= r.Attainment }) {
			return false
		}
	}
	return true
}

// WriteJSON writes the result file.
func (r *Report) WriteJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}
