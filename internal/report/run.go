package report

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/textfile"
)

// maxFileMiB bounds a result file, which is read whole.
const maxFileMiB = 1024

// Run is a saved run of router replay or of vllm bench serve.
type Run struct {
	Name    string `json:"-"`
	Label   string `json:"label"`
	Model   string `json:"model_id"`
	Dataset struct {
		Name string `json:"name"`
	} `json:"dataset"`
	Objectives map[string]float64   `json:"objectives_ms"`
	Warnings   []replay.Warning     `json:"warnings"`
	Quantiles  map[string][]float64 `json:"quantiles_ms"`
	Sample     []replay.Request     `json:"sample"` // in the order in which they were sent
	ClosedLoop struct {
		Agents int `json:"agents"`
	} `json:"closed_loop"`

	figures map[string]float64
	swept   bool
	maxRate float64 // what the search that the run was part of found; 0 if there was none
}

// Figure returns a number by its key in the file, or NaN.
func (r Run) Figure(key string) float64 {
	if value, ok := r.figures[key]; ok {
		return value
	}
	return math.NaN()
}

// Documents reads the JSON objects of a result file: one, a list, or one after another.
func Documents(r io.Reader) (documents []json.RawMessage, err error) {
	data, err := textfile.ReadAll(r, maxFileMiB)
	if err != nil {
		return nil, err
	}
	if bytes.Contains(data, []byte("NaN")) || bytes.Contains(data, []byte("Infinity")) { // as Python writes them
		data = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|-?Infinity`).ReplaceAllFunc(data, func(token []byte) []byte {
			if token[0] == '"' {
				return token
			}
			return []byte("null")
		})
	}
	for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
			return nil, fmt.Errorf("line %d: broken JSON: %w", 1+bytes.Count(data[:min(int(syntax.Offset), len(data))], []byte("\n")), err)
		}
		switch {
		case errors.Is(err, io.EOF) && documents == nil:
			return nil, errors.New("the file has no result")
		case errors.Is(err, io.EOF):
			return documents, nil
		case err != nil:
			return nil, fmt.Errorf("broken JSON: %w", err)
		}
		list := []json.RawMessage{document}
		if document[0] == '[' {
			list = nil
			_ = json.Unmarshal(document, &list) // it is a valid list
		}
		documents = append(documents, list...)
	}
}

// ParseRuns reads one document, which is a run or a sweep. A run without a label takes the given name.
func ParseRuns(name string, document []byte) ([]Run, error) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(document, &fields) != nil || fields["completed"] == nil && fields["runs"] == nil {
		return nil, errors.New("it is not a result of router replay, calibrate, quality or plan, nor of vllm bench serve")
	}
	// vllm bench serve lets --metadata add any key, so only our own files are held to ours.
	kind := string(fields["kind"])
	ours := kind == `"replay"` || kind == `"sweep"`
	if version := string(fields["version"]); ours && version != fmt.Sprint(replay.Version) {
		return nil, fmt.Errorf("its version is %.20s, and this program reads version %d", version, replay.Version)
	}
	if kind == `"sweep"` {
		return parseSweep(name, document)
	}
	run := Run{figures: map[string]float64{}}
	if err := json.Unmarshal(document, &run); err != nil && ours {
		return nil, err
	}
	run.Name = cmp.Or(run.Label, name)
	slices.SortStableFunc(run.Sample, func(a, b replay.Request) int { return cmp.Compare(a.Start, b.Start) })
	for key, value := range fields {
		// Any string but "inf" is metadata. A latency of 0 is one that no request had.
		n, err := strconv.ParseFloat(strings.Replace(string(value[:min(len(value), 40)]), `"inf"`, "inf", 1), 64)
		if err == nil && (n != 0 || !strings.HasSuffix(key, "_ms") || strings.HasPrefix(key, "std_")) {
			run.figures[key] = n
		}
	}
	for name, percentiles := range run.Quantiles { // --metric-percentiles may have left out the one that tables show
		if key := "p99_" + name + "_ms"; len(percentiles) > 99 && math.IsNaN(run.Figure(key)) && percentiles[99] > 0 {
			run.figures[key] = percentiles[99]
		}
	}
	if math.IsNaN(run.Figure("completed")) {
		return nil, errors.New(`"completed" is not a number`)
	}
	if missing := run.Figure("num_prompts") - run.Figure("completed"); math.IsNaN(run.Figure("failed")) && missing >= 0 {
		run.figures["failed"] = missing // older versions of vllm bench serve do not count failures
	}
	if !ours {
		return []Run{run}, run.readDetails(document)
	}
	return []Run{run}, nil
}

func parseSweep(name string, document []byte) (runs []Run, err error) {
	var sweep struct {
		Runs    []json.RawMessage `json:"runs"`
		MaxRate float64           `json:"max_request_rate"`
	}
	if json.Unmarshal(document, &sweep) != nil || len(sweep.Runs) == 0 {
		return nil, errors.New("the sweep has no runs")
	}
	for _, document := range sweep.Runs {
		parsed, err := ParseRuns(name, document)
		if err != nil {
			return nil, err
		}
		parsed[0].swept, parsed[0].maxRate = true, sweep.MaxRate
		runs = append(runs, parsed...)
	}
	return runs, nil
}

// readDetails makes quantiles and a sample from the lists of vllm bench serve --save-detailed.
func (r *Run) readDetails(document []byte) error {
	var lists struct {
		Inputs  []int       `json:"input_lens"`
		Outputs []int       `json:"output_lens"`
		TTFTs   []float64   `json:"ttfts"`
		ITLs    [][]float64 `json:"itls"`
		Errors  []string    `json:"errors"`
	}
	if err := json.Unmarshal(document, &lists); err != nil {
		return err
	}
	values, n := map[string][]float64{}, min(len(lists.Inputs), len(lists.Outputs), len(lists.TTFTs), len(lists.ITLs))
	for i := range n {
		if lists.Outputs[i] == 0 || i < len(lists.Errors) && lists.Errors[i] != "" {
			continue
		}
		q := replay.Request{Conversation: i + 1, PromptTokens: lists.Inputs[i], OutputTokens: lists.Outputs[i], TTFT: 1000 * lists.TTFTs[i]}
		q.E2EL = q.TTFT
		for _, gap := range lists.ITLs[i] {
			q.E2EL += 1000 * gap
			values["itl"] = append(values["itl"], 1000*gap)
		}
		if q.OutputTokens > 1 {
			q.TPOT = (q.E2EL - q.TTFT) / float64(q.OutputTokens-1)
			values["tpot"] = append(values["tpot"], q.TPOT)
		}
		values["ttft"], values["e2el"] = append(values["ttft"], q.TTFT), append(values["e2el"], q.E2EL)
		if i%(1+n/1000) == 0 {
			r.Sample = append(r.Sample, q)
		}
	}
	r.Quantiles = map[string][]float64{}
	for name, list := range values {
		slices.Sort(list)
		for p := range 101 {
			r.Quantiles[name] = append(r.Quantiles[name], quantile(list, float64(p)/100))
		}
	}
	return nil
}

// quantile interpolates in a sorted list.
func quantile(sorted []float64, q float64) float64 {
	whole, part := math.Modf(max(0, min(1, q)) * float64(len(sorted)-1))
	return sorted[int(whole)]*(1-part) + sorted[min(int(whole)+1, len(sorted)-1)]*part
}

// load describes how hard the run pushed.
func (r Run) load() string {
	if r.ClosedLoop.Agents > 0 {
		return fmt.Sprintf("%d agents", r.ClosedLoop.Agents)
	}
	var parts []string
	for _, part := range [][2]string{{"request_rate", "%.4g/s"}, {"speed", "speed %g"}, {"max_concurrency", "%g at once"}} {
		if value := r.Figure(part[0]); value > 0 && !math.IsInf(value, 1) {
			parts = append(parts, fmt.Sprintf(part[1], value))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "unlimited")
}

// scheduled reports whether requests were sent at set times, rather than as earlier ones ended.
func (r Run) scheduled() bool {
	return r.Figure("speed") > 0 || r.Figure("request_rate") > 0 && !math.IsInf(r.Figure("request_rate"), 1)
}

// title tells the run from the others of its sweep.
func (r Run) title() string {
	if r.swept {
		return r.Name + ", " + r.load()
	}
	return r.Name
}
