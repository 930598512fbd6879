package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

// benchFolder enters a folder with some data files, and returns the URL of a fast simulated replica.
func benchFolder(t *testing.T) string {
	t.Helper()
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{
		"prompts.jsonl": `{"prompt": "one", "output_tokens": 3}` + "\n" + `{"prompt": "two", "output_tokens": 4}`,
		"broken.jsonl":  `{"prompt": "one"}` + "\n" + `{"prompt": 2}`,
		"text.jsonl":    `{"prompt": "one", "max_tokens": 3}`,
		"seconds.jsonl": `{"arrived_at": 0, "input_tokens": 5, "output_tokens": 2} {"arrived_at": 1.5, "input_tokens": 5, "output_tokens": 2}`,
		"trace.csv":     "timestamp,input_length,output_length\n0,50,2\n0.01,60,3",
		"dated.csv":     "timestamp,input_length,output_length\n2024-01-31 18:15:46,50,2",
		"before.json":   `{"completed": 99, "mean_ttft_ms": 10, "std_ttft_ms": 1}`,
		"after.json":    `{"completed": 99, "mean_ttft_ms": 20, "std_ttft_ms": 1}`,
	} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	r, err := replica.Start("127.0.0.1:0", replica.Options{Speed: 1000})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	return r.URL()
}

// expectRun runs a command line, and checks its exit code and that its output or error has the wanted text.
func expectRun(t *testing.T, line string, code int, want string) {
	t.Helper()
	var out strings.Builder
	root := rootCommand()
	root.SetArgs(strings.Fields(line))
	root.SetOut(&out)
	root.SetErr(&out)
	got, err := 0, root.ExecuteContext(t.Context())
	if exit, ok := errors.AsType[exitError](err); ok {
		got = exit.code
	} else if err != nil {
		got = exitFailed
	}
	if text := strings.Join(strings.Fields(fmt.Sprintln(&out, err)), " "); got != code || !strings.Contains(text, want) {
		t.Errorf("%s: want exit %d and %q; got exit %d:\n%s", line, code, want, got, text)
	}
}

func TestAFlagThatCannotApplyIsAnError(t *testing.T) {
	replay := "replay --url " + benchFolder(t) + " "
	for flags, want := range map[string]string{
		"--dataset prompts.jsonl --random-input-len 100":       "--random-input-len cannot apply",
		"--dataset prompts.jsonl --speed 2":                    "--speed cannot apply",
		"--dataset prompts.jsonl --turns 2":                    "no row of prompts.jsonl has a second turn",
		"--dataset trace.csv --custom-output-len 5":            "--custom-output-len cannot apply",
		"--dataset-name random --dataset-path prompts.jsonl":   "--dataset-path cannot apply",
		"--dataset-name sharegpt --dataset-path prompts.jsonl": `has the format "prompts"`,
		"--dataset-name hf --dataset-path other/data":          "not supported",
		"--dataset mtbench":                                    "neither a file nor one of mt-bench",
		"--burstiness 0.5":                                     "--burstiness needs",
		"--output-len 5 --random-output-len 6":                 "cannot be used together",
		"--request-rate 0":                                     "must be above 0",
		"--goodput ttft:5 itl:2":                               `"itl:2"`,
		"--backend openai --endpoint /v1/chat/completions":     "does not go with",
		`--extra-body {"stream":false}`:                        "replay sets itself",
		"--result-json nowhere/run.json":                       "cannot write",
		"--dataset prompts.jsonl --result-json prompts.jsonl":  "would be overwritten",
		"--dataset sonnet --input-len 100":                     "includes its prefix",
		"--seed 1 --seed 2":                                    "given twice",
		`--temperature 1 --extra-body {"temperature":0}`:       "both set",
		"--dataset trace.csv --timed-trace-chunk-hash-size 16": "cannot apply",
		"--dataset dated.csv --timed-trace-sec-multiplier 2":   "cannot apply",
		"--extra-body null":                                    "must be a JSON object",
		`--random-range-ratio {"input":0.5}`:                   "want a number",
		"prompts.jsonl --goodput ttft:5":                       "unexpected argument",
	} {
		expectRun(t, replay+flags, exitUsage, want)
	}
	expectRun(t, "replay --url http:/127.0.0.1:1", exitUsage, "must look like")
	expectRun(t, replay+"--ramp-up-strategy linear", exitUsage, "of vllm bench serve is not supported")
	expectRun(t, replay+"--dataset broken.jsonl --num-prompts 1", exitFailed, "broken.jsonl, line 2")
}

func TestReplayTakesTheFlagsOfVLLM(t *testing.T) {
	replay := "replay --base-url " + benchFolder(t) + "/v1 "
	for flags, want := range map[string]string{
		"--dataset-name random --num-prompts 2 --random_input_len 90 --random-prefix-len 10 --random-output-len 3": "input tokens: 200 Total generated tokens: 6",
		"--dataset-name prefix_repetition --num-prompts 2 --output-len 2":                                          "input tokens: 1024 Total generated tokens: 4",
		"--dataset sonnet --num-prompts 1 --input-len 300 --backend openai-chat":                                   "input tokens: 300 Total generated tokens: 150",
		"--dataset-name custom --dataset-path prompts.jsonl --custom-output-len -1 --ignore-eos":                   "generated tokens: 7",
		"--dataset prompts.jsonl --backend openai":                                                                 "no_chat_template",
		"--dataset prompts.jsonl --num-prompts 3":                                                                  "1 of 3 prompts repeat",
		"--dataset prompts.jsonl --num-prompts 3 --no-oversample":                                                  "the data has 2",
		`--num-prompts 5 --input-len 20 --output-len 4 --random-range-ratio {"input":0,"output":0.9}`:              "min 20, median 20, p99 20, max 20 Output tokens: mean 4, min 1",
		"--dataset text.jsonl":                                                            "/v1/completions, model",
		"--dataset seconds.jsonl --speed 1000":                                            "2 rows in 1.5s",
		"--dataset text.jsonl --result-json - --metadata version=0.3.3":                   `"metadata":{"version":"0.3.3"}`,
		"--dataset trace.csv":                                                             "own timing at speed 1",
		"--dataset-name burstgpt --dataset-path trace.csv":                                "Load: no rate limit",
		"--dataset chat --num-prompts 3 --goodput ttft:60000 e2el:60000 --header A=b C=d": "objectives: 100.0%",
	} {
		expectRun(t, replay+flags, 0, want)
	}
	expectRun(t, replay+"--dataset trace.csv --goodput ttft:0.0001 --attainment 0.5", exitMissed, "not 50%")
	expectRun(t, replay+"--dataset trace.csv --goodput ttft:0.0001 --find-rate --request-rate 16000 --num-prompts 2", exitMissed, "missed even at 1000")
	expectRun(t, replay+"--dataset trace.csv --request-rate 500 --save-result --result-dir out --label a", 0, "Saved")
	if names, _ := filepath.Glob("out/*"); len(names) != 1 || !strings.HasPrefix(names[0], "out/a-500.0qps-llama-3.1-8b-") {
		t.Errorf("saved %q", names)
	}
}

func TestReportReadsWhatTheOtherCommandsSave(t *testing.T) {
	expectRun(t, "replay --url "+benchFolder(t)+" --dataset prompts.jsonl --max-concurrency 1,2 --result-json sweep.json", 0, "2 at once")
	expectRun(t, "report sweep.json --format csv", 0, "sweep,2 at once,2,0")
	expectRun(t, "report sweep.json --format html", 0, "Throughput against TTFT")
	expectShown(t, "report sweep.json --html sweep.html", 0, "Saved sweep.html")
	expectRun(t, "plan --dataset chat --num-prompts 20 --request-rate 1 --policy round-robin --result-json plan.json", 0, "round-robin")
	expectRun(t, "plan --dataset trace.csv --result-json trace.csv", exitUsage, "would be overwritten")
	expectRun(t, "plan --result-json nowhere/plan.json", exitUsage, "cannot write")
	expectRun(t, "report plan.json --format markdown", 0, "| round-robin |")
	expectRun(t, "report --baseline before.json after.json", exitMissed, "regression in Mean TTFT")
	expectRun(t, "report --baseline after.json before.json", 0, "better")
	expectRun(t, "report prompts.jsonl", exitFailed, "prompts.jsonl: it is not a result")
}

func TestAnyMetadataAndPercentilesLeaveAResultComparable(t *testing.T) {
	replay := "replay --url " + benchFolder(t) + " "
	expectRun(t, replay+"--dataset trace.csv --metadata Dataset=x --metric-percentiles 50 --result-json named.json", 0, "Saved")
	expectRun(t, "report --baseline named.json named.json", 0, "P99 TTFT")
}
