package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/calibrate"
	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/sim"
)

// These files have version 1 of each format. Every later release must open them: never rewrite them.
const version1 = "testdata/v1/"

func contents(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestResultsOfVersion1Open(t *testing.T) {
	for file, wanted := range map[string][]string{
		"replay.json": {
			"sample 1 at once 3 0 46.23 184.9 46.23 100 12.53 14.04 3.009 3.240 5.000 33.33",
			"sample: prefix-repetition on llama-3.1-8b, TTFT within 500 ms, TPOT within 50 ms",
		},
		"replay.json --format html": {"Distribution of ITL", "sample, pool bf16"},
		"sweep.json":                {"sweep 1 at once 1 0 106.4 106.4 9.311 9.311 0 sweep 2 at once 1 0 146.9 146.9 6.780 6.780 0"},
		"calibrate.json": {
			"1 256 64 10.49 11.46 3.233 3.293 297.1 292.9", "2 5804 64 144.2 138.4 3.497 3.453 310.9 319.4",
			"FP8 3.287 +1.21e-05 n 7.842 +0.0138 n +2.04e-07 n² 880000 131072", "6552 tokens (95% interval 6014 to 6975)",
		},
		"quality.json": {"256 undecided yes 93.3 [85.5, 100.0] 100.0 [96.9, 100.0] 0.044 [0.001, 0.087]", "JSON 256 no loss shown 0 [0, 66] 50 [9, 91]"},
		"plan.json":    {"chat on llama-3.1-8b", "round-robin 4 4 2 100 2 20.99 38.76 6.528 25.05", "90% of requests within TTFT 5000 ms and TPOT 50 ms"},
	} {
		for _, want := range wanted {
			expectRun(t, "report "+version1+file, 0, want)
		}
	}
}

func TestAProfileOfVersion1OpensAndIsItsCalibrations(t *testing.T) {
	saved, err := sim.LoadModel(version1 + "profile.json")
	if err != nil || saved.Name != "llama-3.1-8b" || saved.BF16.Step != 3.2231448381174874 || saved.FP8.KVTokens != 880_000 {
		t.Fatalf("got %+v, %v", saved, err)
	}
	result, err := calibrate.Parse(contents(t, version1+"calibrate.json"))
	if err != nil {
		t.Fatal(err)
	}
	// To six digits, since some processors fuse a product and a sum.
	if fitted, err := result.Profile(); err != nil || fmt.Sprintf("%.6v %.6v", fitted.BF16, fitted.FP8) != fmt.Sprintf("%.6v %.6v", saved.BF16, saved.FP8) {
		t.Errorf("got %+v, %v; want %+v", fitted, err, saved)
	}
}

func TestACaptureOfVersion1Opens(t *testing.T) {
	rows, skipped, err := dataset.ReadTrace(version1+"capture.jsonl", 0)
	if err != nil || skipped > 0 {
		t.Fatal(skipped, err)
	}
	var got []string
	for _, r := range rows {
		got = append(got, fmt.Sprint(r.Arrival, r.Prompt, r.Output, r.BlockSize, len(r.Blocks), r.Blocks[1] == rows[0].Blocks[1], r.Blocks[2] == rows[0].Blocks[2]))
	}
	if want := []string{"0s 512 4 101 5 true true", "23ms 512 4 101 5 true false", "45ms 512 4 101 5 true false"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestACaptureOfVersion2Opens(t *testing.T) {
	rows, skipped, err := dataset.ReadTrace("testdata/v2/capture.jsonl", 0)
	var got []string
	for _, r := range rows {
		got = append(got, fmt.Sprintln(r.Arrival, r.Duration, r.Model, r.Batch, r.Prompt, r.Output, len(r.Blocks)))
	}
	// The third row was refused, and the fourth is its retry.
	if want := "0s 900ms large false 256 40 2\n100ms 50ms small true 128 7 1\n200ms 0s large false 384 40 3\n"; strings.Join(got, "") != want || skipped != 1 {
		t.Errorf("got %q, %d skipped, %v", got, skipped, err)
	}
}

func TestANewerVersionIsRefused(t *testing.T) {
	version := regexp.MustCompile(`("version"|"kvrouter_capture"): ?1\b`)
	for file, command := range map[string]string{
		"replay.json": "report", "sweep.json": "report", "calibrate.json": "report", "plan.json": "report", "quality.json": "report",
		"profile.json": "plan --profile", "capture.jsonl": "plan --dataset",
	} {
		newer, code := filepath.Join(t.TempDir(), file), exitFailed
		if err := os.WriteFile(newer, version.ReplaceAll(contents(t, version1+file), []byte("$1:9")), 0o600); err != nil {
			t.Fatal(err)
		}
		if command != "report" {
			code = exitUsage
		}
		expectRun(t, command+" "+newer, code, "9, and this program reads version")
	}
}

// keys lists every path to a value, with the items of a list taken as one.
func keys(path string, value json.RawMessage, into map[string]bool) map[string]bool {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	into[path] = true
	if json.Unmarshal(value, &object) != nil {
		_ = json.Unmarshal(value, &list) // or else it has no parts
	}
	for key, member := range object {
		keys(path+"."+key, member, into)
	}
	for _, item := range list {
		keys(path, item, into)
	}
	return into
}

func TestResultsKeepTheKeysOfVersion1(t *testing.T) {
	old := map[string][]byte{}
	for _, file := range []string{"replay.json", "sweep.json", "calibrate.json", "plan.json"} {
		old[file] = contents(t, version1+file)
	}
	replay := "replay --dataset trace.csv --url " + behindAPool(t, benchFolder(t))
	expectRun(t, replay+" --goodput ttft:500 tpot:50 --metadata gpu=none version=0 --save-detailed --result-json replay.json", 0, "")
	expectRun(t, replay+" --max-concurrency 1,2 --result-json sweep.json", 0, "")
	expectRun(t, "plan --dataset chat --num-prompts 20 --request-rate 2 --policy cost --result-json plan.json", 0, "")
	for file, data := range old {
		var now []byte
		if file != "calibrate.json" {
			now = contents(t, file)
		} else if result, err := calibrate.Parse(data); err == nil {
			now, _ = json.Marshal(result)
		}
		lost := keys("", data, map[string]bool{})
		for key := range keys("", now, map[string]bool{}) {
			delete(lost, key)
		}
		if len(lost) > 0 {
			t.Errorf("%s no longer has %s", file, strings.Join(slices.Sorted(maps.Keys(lost)), " "))
		}
	}
}

// behindAPool adds the headers with which a gateway names the pool and the replica that answered.
func behindAPool(t *testing.T, replica string) string {
	t.Helper()
	target, _ := url.Parse(replica)
	relay := httputil.NewSingleHostReverseProxy(target)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Router-Pool", "bf16")
		w.Header().Set("X-Router-Replica", "a")
		relay.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	return front.URL
}
