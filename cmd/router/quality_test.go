package main

import (
	"fmt"
	"testing"

	"github.com/kvrouter/kvrouter/internal/quality/qualitytest"
)

func TestQualityEndsWithAnExitCodeAndReportDrawsItsResult(t *testing.T) {
	simulated := benchFolder(t)
	writeRows(t, "questions.jsonl", 8, func(i int) string { return fmt.Sprintf(`{"prompt": "Count to %d"}`, i) })
	quality := "quality --num-prompts 8 --output-len 32 --max-context 400 --baseline " + qualitytest.Model{}.Start(t)
	equal, spoiled := " --candidate "+qualitytest.Model{}.Start(t), " --candidate "+qualitytest.Model{Error: 3}.Start(t)

	expectRun(t, quality+equal+" --dataset questions.jsonl --result-json -", 0, `"control":{"top_token_agreement":1,`)
	expectRun(t, quality+spoiled+" --dataset questions.jsonl --result-json spoiled.json --html spoiled.html", exitMissed, "FAIL")
	expectRun(t, "report spoiled.json --format html", 0, `<p class="verdict bad">FAIL`)
	expectRun(t, quality+equal+" --dataset trace.csv", exitUsage, "needs real prompts")
	expectRun(t, quality+" --dataset questions.jsonl", exitUsage, "give both")
	expectRun(t, "quality --dataset questions.jsonl --baseline "+simulated+" --candidate "+simulated, exitFailed, "vLLM")
}
