package calibrate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/report"
)

// The result file's identity.
const (
	Kind    = "calibrate"
	Version = 1
)

// Result is a calibration, and the format of its result file.
type Result struct {
	Kind    string `json:"kind"`
	Version int    `json:"version"`

	// BreakEven is the context from which FP8 decodes one request faster; nil if it is not seen to.
	BreakEven *int    `json:"break_even_tokens"`
	Interval  *[2]int `json:"break_even_interval"` // 95%
	Loss      Line    `json:"fp8_itl_loss"`        // FP8's ITL less BF16's, by context

	BF16     Pool             `json:"bf16"`
	FP8      Pool             `json:"fp8"`
	Repeats  int              `json:"repeats"`
	Cases    []Case           `json:"cases"`
	Warnings []replay.Warning `json:"warnings"`
}

// Pool is one replica and its fitted curves.
type Pool struct {
	URL         string `json:"url"`
	Model       string `json:"model_id"`
	Reports     string `json:"reported_precision,omitempty"`
	MaxModelLen int    `json:"max_model_len,omitempty"`
	KVTokens    int    `json:"kv_tokens,omitempty"`

	ITL       Line     `json:"itl"`
	TTFT      Parabola `json:"ttft"`
	LoadedITL *Line    `json:"loaded_itl,omitempty"` // by each request's context
}

// Case is one workload, with the figures of each repeat.
type Case struct {
	Preset      string    `json:"preset,omitempty"`
	Concurrency int       `json:"concurrency"`
	Requests    int       `json:"requests"`
	Input       int       `json:"input_tokens"`
	Output      int       `json:"output_tokens"`
	Spread      float64   `json:"range_ratio,omitempty"`
	BF16        []Figures `json:"bf16"`
	FP8         []Figures `json:"fp8"`
}

// Figures are the medians of one trial.
type Figures struct {
	TTFT       float64 `json:"ttft_ms"`
	ITL        float64 `json:"itl_ms"` // per token
	Throughput float64 `json:"output_throughput"`
}

// Parse reads a result file.
func Parse(document []byte) (*Result, error) {
	var r Result
	switch err := json.Unmarshal(document, &r); {
	case r.Version != Version:
		return nil, fmt.Errorf("its version is %d, and this program reads version %d", r.Version, Version)
	case err != nil:
		return nil, err
	case r.cases(false) == nil || (r.BreakEven == nil) != (r.Interval == nil):
		return nil, errors.New("the calibration is incomplete")
	}
	return &r, nil
}

func (r *Result) pools() [2]*Pool { return [2]*Pool{&r.BF16, &r.FP8} }

// cases returns the sweep at concurrency 1, or that under load.
func (r *Result) cases(loaded bool) (cases []Case) {
	for _, c := range r.Cases {
		if c.Preset == "" && c.Concurrency > 1 == loaded {
			cases = append(cases, c)
		}
	}
	return cases
}

func (c Case) input() float64 { return float64(c.Input) }

// context is a request's mean length while it decodes.
func (c Case) context() float64 { return float64(c.Input + c.Output/2) }

func (c Case) side(side int) []Figures { return [2][]Figures{c.BF16, c.FP8}[side] }

func (c Case) median(side int, figure func(Figures) float64) float64 {
	var values []float64
	for _, f := range c.side(side) {
		values = append(values, figure(f))
	}
	return median(values)
}

// ratio is FP8's figure over BF16's.
func (c Case) ratio(figure func(Figures) float64) float64 {
	return c.median(1, figure) / c.median(0, figure)
}

func (c Case) fp8EverKeptUp() bool {
	for i := range c.FP8 {
		if c.FP8[i].ITL/c.BF16[i].ITL <= 1+leastGain {
			return true
		}
	}
	return false
}

// Verdict states the break-even, or why there is none.
func (r *Result) Verdict() string {
	solo := r.cases(false)
	first, last := solo[0].context(), solo[len(solo)-1].context()
	none := fmt.Sprintf("Break-even: none up to %.0f tokens. ", last)
	short, long := r.Loss.at(first)/r.BF16.ITL.at(first), r.Loss.at(last)/r.BF16.ITL.at(last)
	// A line through a curved loss may pass below zero where no measurement does.
	if min(short, long) <= leastGain && !slices.ContainsFunc(solo, Case.fp8EverKeptUp) {
		short, long = solo[0].ratio(itl)-1, solo[len(solo)-1].ratio(itl)-1
	}
	switch {
	case r.BreakEven != nil && *r.BreakEven == 0:
		return fmt.Sprintf("Break-even: 0 tokens (95%% interval 0 to %d). FP8 decodes faster at every length.", r.Interval[1])
	case r.BreakEven != nil:
		return fmt.Sprintf("Break-even: %d tokens (95%% interval %d to %d). From there on, FP8 decodes faster.", *r.BreakEven, r.Interval[0], r.Interval[1])
	case min(short, long) > leastGain && long < short/2:
		return none + "FP8 is slower at every length tried, but is catching up: try a larger --max-context."
	case min(short, long) > leastGain:
		return none + fmt.Sprintf("FP8 is slower at every length, by %.1f%% to %.1f%%.", 100*min(short, long), 100*max(short, long))
	case short < -leastGain && long > leastGain:
		return none + "FP8 is faster at the shortest length tried, but slower at the longest."
	}
	return none + "At the longest, the difference is within the noise: try more --repeats or a larger --max-context."
}

// Advice is what to put in the gateway's configuration.
func (r *Result) Advice() string {
	if r.BreakEven == nil {
		return "No threshold is recommended: FP8 was not shown to be faster, though it may still add capacity.\n"
	}
	return fmt.Sprintf("For the gateway's configuration:\n\nrouting:\n  fp8_min_tokens: %d\n", max(1, *r.BreakEven))
}

// Page shows the two replicas side by side.
func (r *Result) Page() report.Page {
	measured := report.Table{
		Title:   fmt.Sprintf("Medians of %d interleaved repeats", r.Repeats),
		Columns: []string{"At once", "Input", "Output", "BF16 TTFT ms", "FP8 TTFT ms", "BF16 ITL ms", "FP8 ITL ms", "BF16 tok/s", "FP8 tok/s"},
	}
	for _, c := range r.Cases {
		row := []string{strings.TrimSpace(fmt.Sprint(c.Concurrency, " ", c.Preset)), fmt.Sprint(c.Input), fmt.Sprint(c.Output)}
		for _, figure := range []func(Figures) float64{ttft, itl, throughput} {
			row = append(row, report.Number(c.median(0, figure)), report.Number(c.median(1, figure)))
		}
		measured.Rows = append(measured.Rows, row)
	}
	fitted := report.Table{Title: "Fitted curves, in ms, for one request of n tokens", Columns: []string{"Pool", "ITL", "TTFT", "KV tokens", "Context limit"}}
	known := func(n int) string { return report.Number(cmp.Or(float64(n), math.NaN())) }
	for side, p := range r.pools() {
		fitted.Rows = append(fitted.Rows, []string{
			sideName(side), fmt.Sprintf("%.4g %+.3g n", p.ITL.Intercept, p.ITL.Slope),
			fmt.Sprintf("%.4g %+.3g n %+.3g n²", p.TTFT.Intercept, p.TTFT.Slope, p.TTFT.Square), known(p.KVTokens), known(p.MaxModelLen),
		})
	}
	page := report.Page{Title: "FP8 against BF16: " + r.BF16.Model, Tables: []report.Table{measured, fitted}, Charts: r.charts()}
	page.Verdict, page.Advice = r.Verdict(), r.Advice()
	for _, w := range r.Warnings {
		page.Notes = append(page.Notes, w.String())
	}
	return page
}

func sideName(side int) string { return [2]string{"BF16", "FP8"}[side] }

func (r *Result) charts() []report.Chart {
	solo, loaded := r.cases(false), r.cases(true)
	curve := func(name string, at func(float64) float64) report.Series {
		series := report.Series{Name: name, Line: true}
		for i := range 41 {
			x := solo[len(solo)-1].context() * float64(i) / 40
			series.Points = append(series.Points, report.Point{X: x, Y: at(x)})
		}
		return series
	}
	charts := []report.Chart{
		{Title: "ITL of one request", X: "Context tokens", Y: "ITL (ms)"},
		{Title: "What FP8 adds to ITL: below zero, it wins", X: "Context tokens", Y: "FP8 less BF16 (ms)", Series: []report.Series{
			{Name: "FP8", Points: losses(solo), Dots: true}, curve("FP8", r.Loss.at), curve("BF16", Line{}.at),
		}},
		{Title: "TTFT of one request", X: "Prompt tokens", Y: "TTFT (ms)"},
		{Title: "Throughput under load", X: "Prompt tokens", Y: "Output tokens/s"},
	}
	for side, p := range r.pools() {
		name := sideName(side)
		charts[0].Series = append(charts[0].Series, report.Series{Name: name, Points: trials(solo, side, Case.context, itl), Dots: true}, curve(name, p.ITL.at))
		charts[2].Series = append(charts[2].Series, report.Series{Name: name, Points: trials(solo, side, Case.input, ttft), Dots: true}, curve(name, p.TTFT.at))
		charts[3].Series = append(charts[3].Series, report.Series{Name: name, Points: medians(loaded, side, Case.input, throughput), Dots: true, Line: true})
	}
	return charts
}
