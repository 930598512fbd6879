package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/plan"
)

// writeRows saves n rows in the current folder.
func writeRows(t *testing.T, name string, n int, row func(i int) string) {
	t.Helper()
	var rows strings.Builder
	for i := range n {
		fmt.Fprintln(&rows, row(i))
	}
	if err := os.WriteFile(name, []byte(rows.String()), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestPlanReadsWhatReplayReads(t *testing.T) {
	commands := []string{"replay --url " + benchFolder(t), "plan --policy cost --request-rate 2"}
	writeRows(t, "bailian.jsonl", 4, func(i int) string {
		return fmt.Sprintf(`{"chat_id": %d, "parent_chat_id": -1, "timestamp": 0.00%[1]d, "input_length": 60, "output_length": 2, "type": "text", "hash_ids": [1, 2, 3, %[1]d]}`, i)
	})
	writeRows(t, "alpaca.jsonl", 2, func(i int) string {
		return fmt.Sprintf(`{"instruction": "Double it.", "input": "%d", "output": "Done.", "type": "sum"}`, i)
	})
	for _, command := range commands {
		expectRun(t, command+" --dataset bailian.jsonl", 0, `["type"]`)
		expectRun(t, command+" --dataset alpaca.jsonl", 0, `["type"]`)
		expectRun(t, command+" --dataset random --num-prompts 3 --input-len 20 --output-len 2", 0, "random")
		expectShown(t, command+" --dataset bailian.jsonl --timed-trace-chunk-hash-size 512 --timed-trace-chunk-hash-size 16", exitUsage, "given twice")
		expectRun(t, command+" --dataset alpaca.jsonl --random-input-len 9", exitUsage, "cannot apply")
		expectRun(t, command+" --dataset coding", exitUsage, "give --agents")
	}
}

func TestReplayRunsAgents(t *testing.T) {
	replay := "replay --url " + benchFolder(t) + " --agents 2 "
	expectRun(t, replay+"--dataset trace.csv --duration 400ms --result-json -", 0, `"closed_loop":{"agents":2,`)
	expectRun(t, replay+"--request-rate 2", exitUsage, "cannot be used together")
	expectRun(t, replay+"--dataset prompts.jsonl", exitUsage, "--agents cannot apply")
}

func TestPlanSizesEachModelApart(t *testing.T) {
	t.Chdir(t.TempDir())
	writeRows(t, "trace.jsonl", 201, func(i int) string {
		model := map[int]string{0: "openai/gpt-oss-20b", 1: "house-model"}[i%2]
		if i == 200 {
			model = "rare"
		}
		return fmt.Sprintf(`{"timestamp": %d, "model": %q, "input_length": 900, "output_length": 100}`, 500*i, model)
	})
	out, err := runPlan(t, "--dataset trace.jsonl --size --gpu-price 1.8 --result-json -")
	var r plan.Report
	if err != nil || json.Unmarshal(out.Bytes(), &r) != nil || len(r.Parts) != 2 {
		t.Fatalf("got %v: %s", err, out)
	}
	for i, profile := range []string{"llama-3.1-8b", "gpt-oss-20b"} {
		// One replica and a spare cost 0.001 a second, in which a model gets 1,000 tokens.
		part, fleet := r.Parts[i], r.Parts[i].Recommendation
		if part.Profile != profile || part.Rows != 100 || fleet.BF16 != 2 || fleet.SpareBF16 != 1 || fleet.FP8 != 0 || math.Abs(fleet.MillionTokens-1) > 0.02 {
			t.Errorf("got %+v with %+v", part, fleet)
		}
	}
	if warnings := strings.Join(r.Warnings, "\n"); !strings.Contains(warnings, `"house-model" has no profile`) || !strings.Contains(warnings, `"rare" cannot be planned`) {
		t.Errorf("the warnings are %s", warnings)
	}
	expectRun(t, "plan --dataset trace.jsonl --size --model house-model,rare", 0, "101 requests")
	expectRun(t, "plan --dataset trace.jsonl --model-profile absent=gpt-oss-20b", exitUsage, "no row names")
}
