package report

import (
	"bytes"
	"fmt"
	"math"
	"strconv"
	"strings"
	"testing"
)

func parse(t testing.TB, text string) (runs []Run, err error) {
	t.Helper()
	documents, err := Documents(strings.NewReader(text))
	for _, document := range documents {
		parsed, err := ParseRuns("run", document)
		if err != nil {
			return nil, err
		}
		runs = append(runs, parsed...)
	}
	return runs, err
}

func mustParse(t *testing.T, text string) []Run {
	t.Helper()
	runs, err := parse(t, text)
	if err != nil {
		t.Fatal(err)
	}
	return runs
}

func written(t *testing.T, page Page, format Format) string {
	t.Helper()
	var out strings.Builder
	if err := page.Write(&out, format); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

const vllmRun = `{"label": null, "model_id": "m", "version": "0.32", "request_rate": "inf", "burstiness": Infinity, "max_concurrency": 8,
	"completed": 2, "failed": 1, "output_throughput": 1234.56, "mean_ttft_ms": 15.0, "p99_ttft_ms": NaN, "request_goodput": null,
	"input_lens": [10, 20, 30], "output_lens": [3, 3, 0], "ttfts": [0.01, 0.02, 0], "itls": [[0.004, 0.006], [0.01, 0.01], []], "errors": ["", "", "NaN"]}`

func TestReadsVLLMsResults(t *testing.T) {
	runs := mustParse(t, "\ufeff"+vllmRun+"\r\n"+vllmRun)
	if got, want := written(t, RunsPage(runs[:1]), CSV), "Run,Load,OK,Failed,Out tok/s,Mean TTFT ms\nrun,8 at once,2,1,1235,15\n"; got != want || len(runs) != 2 {
		t.Errorf("got %d runs, and %q", len(runs), got)
	}
	if r := runs[0]; len(r.Sample) != 2 || r.Sample[0].TPOT != 5 || r.Quantiles["ttft"][50] != 15 {
		t.Errorf("got %+v", r)
	}
}

func TestBadFilesAreExplained(t *testing.T) {
	for text, want := range map[string]string{
		" ":                 "no result",
		"{\n\"a\": ,}":      "line 2",
		`{"completed": 1`:   "broken JSON",
		`{"prompt": "a"}`:   "not a result",
		`{"completed": []}`: "not a number",
		`{"kind":"replay","version":2,"completed":1}`: "version is 2",
		`{"kind":"sweep","version":1,"runs":[]}`:      "no runs",
	} {
		if _, err := parse(t, text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestLabelsStayText(t *testing.T) {
	page := RunsPage(mustParse(t, strings.Replace(vllmRun, `"label": null`, `"label": "=<script>|\u001b[2J"`, 1)))
	page.Charts = append(page.Charts, Chart{X: "<script>", Series: []Series{{Points: []Point{{X: 1, Y: 1}, {X: math.NaN()}}, Dots: true}}})
	for format, c := range map[Format]struct{ want, never string }{
		HTML: {"=&lt;script&gt;", "<script"}, CSV: {"\n'=<script>", "\n="}, Markdown: {`| =\<script\>\|`, "<script>"}, Text: {"=<script>", "\x1b"},
	} {
		if got := written(t, page, format); !strings.Contains(got, c.want) || strings.Contains(got, c.never) {
			t.Errorf("%s: %.2000s", format, got)
		}
	}
}

func TestCompare(t *testing.T) {
	run := func(n, failed int, mean, std float64) string {
		return fmt.Sprintf(`{"completed": %d, "failed": %d, "mean_ttft_ms": %v, "std_ttft_ms": %v}`, n, failed, mean, std)
	}
	for _, c := range []struct{ name, before, after, want string }{
		{"slower", run(101, 0, 100, 10), run(101, 0, 120, 10), "100,120,+20.0,+17.0,+23.1,REGRESSION"},
		{"faster", run(101, 0, 100, 10), run(101, 0, 80, 10), "better"},
		{"tolerated", run(9999, 0, 100, 1), run(9999, 0, 104, 1), "+4.0,same"},
		{"noisy", run(10, 0, 100, 80), run(10, 0, 120, 80), "within noise"},
		{"one request", run(1, 0, 100, 0), run(1, 0, 200, 0), "too few samples"},
		{"failing", run(100, 0, 100, 10), run(80, 20, 100, 10), "0,20,,,,REGRESSION"},
		{"all failing", run(100, 0, 100, 10), run(0, 100, 0, 0), "0,100,,,,REGRESSION"},
		{"failing in repeats", run(100, 0, 100, 10), run(60, 40, 100, 10) + run(40, 60, 100, 10), "0,50,,,,REGRESSION"},
		{"one failure in repeats", run(100, 0, 100, 10), run(299, 1, 100, 10) + run(100, 0, 100, 10), "0,0.2500,,,,within noise"},
		{"repeats disagree", run(999, 0, 80, 1) + run(999, 0, 120, 1), run(999, 0, 100, 1) + run(999, 0, 140, 1), "within noise"},
	} {
		comparison, err := Compare(mustParse(t, c.before), mustParse(t, c.after), 0.05)
		got := written(t, Page{Tables: []Table{comparison.Table}}, CSV)
		if err != nil || !strings.Contains(got, c.want) || (comparison.Regressions != nil) != strings.Contains(c.want, "REGRESSION") {
			t.Errorf("%s: %v, %v\n%s", c.name, comparison.Regressions, err, got)
		}
	}
}

func TestSweepsAreComparedLoadByLoad(t *testing.T) {
	sweep := func(second int) []Run {
		return mustParse(t, fmt.Sprintf(`{"kind":"sweep","version":1,"runs":[{"completed":99,"request_rate":1,"mean_ttft_ms":10,"std_ttft_ms":1},
			{"completed":99,"request_rate":2,"mean_ttft_ms":%d,"std_ttft_ms":1}]}`, second))
	}
	if c, err := Compare(sweep(20), sweep(30), 0.05); err != nil || fmt.Sprint(c.Regressions) != "[Mean TTFT ms at 2/s]" {
		t.Errorf("got %v, %v", c.Regressions, err)
	}
}

// closedLoop is a result of vllm bench serve at a fixed concurrency, with further fields that replace its own.
func closedLoop(fields string) string {
	return `{"num_prompts": 100, "completed": 100, "max_concurrency": 8, "request_rate": "inf", "duration": 25, "total_output_tokens": 10000,
		"output_throughput": 400, "mean_ttft_ms": 100, "std_ttft_ms": 10, "mean_tpot_ms": 20, "std_tpot_ms": 2, ` + fields + "}"
}

func compared(t *testing.T, before, after string) (Comparison, string) {
	t.Helper()
	c, err := Compare(mustParse(t, before), mustParse(t, after), 0.05)
	if err != nil {
		t.Fatal(err)
	}
	return c, written(t, c.Page(), Text)
}

func TestRunsWithDifferentLabelsAreNeverAveraged(t *testing.T) {
	slowed, other := closedLoop(`"label": "slowed", "mean_ttft_ms": 160`), closedLoop(`"label": "other", "mean_ttft_ms": 101`)
	for _, after := range []string{slowed + other, other + slowed} {
		c, text := compared(t, closedLoop(`"label": "fast"`), after)
		if fmt.Sprint(c.Regressions) != "[Mean TTFT ms at 8 at once in slowed]" || !strings.Contains(text, "Baseline runs: fast, at 8 at once") {
			t.Errorf("got %q\n%s", c.Regressions, text)
		}
	}
	if _, text := compared(t, other+other, slowed); !strings.Contains(text, "other (mean of 2)") {
		t.Errorf("repeats are not named:\n%s", text)
	}
}

func TestAHalvedThroughputIsARegressionOfAboutAHalf(t *testing.T) {
	c, text := compared(t, closedLoop(`"label": "a"`), closedLoop(`"duration": 50, "output_throughput": 200, "mean_tpot_ms": 40, "std_tpot_ms": 4`))
	row := c.Table.Rows[1]
	low, _ := strconv.ParseFloat(row[5], 64)
	high, _ := strconv.ParseFloat(row[6], 64)
	if row[0] != "Output tokens/s" || row[7] != regression || low < -55 || low > -50 || high < -50 || high > -45 {
		t.Errorf("got %s", text)
	}
}

func TestAnOlderResultShowsItsFailures(t *testing.T) {
	half := closedLoop(`"completed": 50, "mean_ttft_ms": 50`)
	if page := RunsPage(mustParse(t, half)); page.Tone != Bad || !strings.HasPrefix(page.Verdict, "50 of 100 requests failed") {
		t.Errorf("the verdict is %q", page.Verdict)
	}
	if c, text := compared(t, closedLoop(`"label": "a"`), half); fmt.Sprint(c.Regressions) != "[Failed % at 8 at once]" || strings.Contains(text, better) {
		t.Errorf("got %s", text)
	}
}

func TestThePageOpensWithItsVerdictAndMarksRegressions(t *testing.T) {
	c, _ := compared(t, closedLoop(`"label": "a"`), closedLoop(`"mean_ttft_ms": 160`))
	page := written(t, c.Page(), HTML)
	opening, _, _ := strings.Cut(page, "<table>")
	if !strings.Contains(opening, `<p class="verdict bad">REGRESSION in Mean TTFT ms`) || strings.Count(page, `<tr class="bad">`) != 1 {
		t.Errorf("got %s", page)
	}
}

func TestARunKeepsItsColourAndASweepsPointsAreLabelled(t *testing.T) {
	page := RunsPage(mustParse(t, closedLoop(`"label": "a"`)+closedLoop(`"label": "a", "max_concurrency": 16, "closed_loop": {"agents": 16}`)+
		closedLoop(`"label": "b", "median_ttft_ms": 9`)))
	if colors := newColors(page.Charts); len(colors) != 2 || colors["a"] == colors["b"] {
		t.Errorf("the colours are %v", colors)
	}
	if html := written(t, page, HTML); !strings.Contains(html, ">16 agents</text>") {
		t.Errorf("no point is labelled in %s", html)
	}
}

func TestWhatWasNotMeasuredIsNoFigure(t *testing.T) {
	runs := mustParse(t, `{"completed": 3, "mean_ttft_ms": 5, "mean_tpot_ms": 0, "speed": "2", "attainment": "1"}`)
	if got, want := written(t, RunsPage(runs), CSV), "Run,Load,OK,Mean TTFT ms\nrun,unlimited,3,5\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAComparisonSaysWhatIsNotAlike(t *testing.T) {
	const run = `{"completed":9,"failed":0,"request_rate":%d,"burstiness":%[2]d,"objectives_ms":{"ttft":%[2]d}}`
	c, err := Compare(mustParse(t, fmt.Sprintf(run, 1, 1)+fmt.Sprintf(run, 2, 1)), mustParse(t, fmt.Sprintf(run, 1, 2)), 0.05)
	for _, want := range []string{"their objectives", "their burstiness", "Only the baseline has a run at 2/s"} {
		if !strings.Contains(fmt.Sprint(c.Notes), want) {
			t.Errorf("no %q in %q (%v)", want, c.Notes, err)
		}
	}
}

func FuzzResultFiles(f *testing.F) {
	f.Add(vllmRun)
	f.Add(`{"kind":"sweep","version":1,"runs":[{"completed":2,"mean_ttft_ms":1,"std_ttft_ms":0,"quantiles_ms":{"ttft":[1]}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		runs, err := parse(t, text)
		if err != nil || runs == nil {
			return
		}
		var page bytes.Buffer
		if err := RunsPage(runs).Write(&page, HTML); err != nil || bytes.Contains(page.Bytes(), []byte("<script")) {
			t.Fatal(err)
		}
		if c, _ := Compare(runs, runs, 0); c.Regressions != nil {
			t.Fatalf("runs regress against themselves: %v", c.Regressions)
		}
	})
}
