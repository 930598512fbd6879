package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/plan"
)

func runPlan(t *testing.T, args string) (*bytes.Buffer, error) {
	cmd, out := planCommand(), new(bytes.Buffer)
	cmd.SilenceUsage = true
	cmd.SetArgs(strings.Fields(args))
	cmd.SetOut(out)
	cmd.SetErr(io.Discard)
	return out, cmd.ExecuteContext(t.Context())
}

func TestPlanComparesPolicies(t *testing.T) {
	out, err := runPlan(t, "--num-prompts 300 --request-rate 3 --policy cost,round-robin --result-json -")
	var r plan.Report
	if err := errors.Join(err, json.Unmarshal(out.Bytes(), &r)); err != nil {
		t.Fatal(err)
	}
	if r.Question != plan.AskCompare || len(r.Results) != 2 || r.Results[0].HitRate <= r.Results[1].HitRate {
		t.Errorf("%+v", r)
	}
}

func TestPlanExitCodes(t *testing.T) {
	for args, want := range map[string]int{
		"--size --bf16 2":    exitUsage,
		"--request-rate NaN": exitUsage,
		"--split sometimes":  exitUsage,
		"--prefill 8":        exitUsage,
		"--size --prefill 1": exitUsage,
		"--transfer-speed 5": exitUsage,
		"--policy fastest":   exitUsage,
		"--fp8 0 --no-spill": exitUsage,
		"--data-dir here":    exitUsage,
		"--attainment 90":    exitUsage,
		"--num-prompts 50 --request-rate 1 --tpot 1ms --policy cost": exitMissed,
	} {
		_, err := runPlan(t, args)
		if exit, ok := errors.AsType[exitError](err); !ok || exit.code != want {
			t.Errorf("%s: got %v, want exit code %d", args, err, want)
		}
	}
}
