package main

import (
	"testing"
)

func TestAMistypedCommandLineSaysWhatWasMeant(t *testing.T) {
	for line, want := range map[string]string{
		"status --wach":           "did you mean --watch?",
		"status -watch":           "did you mean --watch?",
		"status -w":               "did you mean --watch?",
		"serve --backends a":      "did you mean --backend?",
		"replay --num-promts 3":   "did you mean --num-prompts?",
		"status --zebra":          "--zebra\nSee 'router status --help'.",
		"quarantine clear":        `unexpected argument "clear"; did you mean --clear?`,
		"quarantine --clear=":     "--clear needs",
		"serve router.yaml":       "a file to --config",
		"drain":                   "drain needs a TARGET",
		"resume ":                 "resume needs a TARGET",
		"drain a --timeout 5":     "a duration with a unit",
		"drain a --timeout=-5s":   "cannot be negative",
		"sim --bf16 two":          "a whole number",
		"plan --dataset no.jsonl": "is neither a file nor",
		"explain":                 "X-Request-Id",
		"completion bsh":          "bash, zsh, fish",
		"report":                  "report needs a FILE",
		"replay --tokenizer name": "tokens are counted by the server",
	} {
		expectShown(t, line, exitUsage, want)
	}
}

func TestCompletions(t *testing.T) {
	const files, noFiles = ":0\n", ":4\n"
	for line, want := range map[string]string{
		"serve --policy ro":     "round-robin\n" + noFiles,
		"replay --dataset mt":   "mt-bench\n" + files,
		"plan --profile gpt":    "gpt-oss-20b\n" + files,
		"serve --config ":       files,
		"plan --result-json ":   files,
		"serve --backend ":      noFiles,
		"report ":               files,
		"status ":               noFiles,
		"completion z":          "zsh\n" + noFiles,
		"report --format markd": "markdown\n" + noFiles,
	} {
		expectShown(t, "__complete "+line, 0, want)
	}
	expectShown(t, "completion zsh", 0, "#compdef router")
	expectShown(t, "--version", 0, versionLine()+"\n")
}
