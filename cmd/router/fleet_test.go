package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/status"
)

type commandCase struct {
	args, want string
	code       int
}

func (c commandCase) check(t *testing.T, prefix string) {
	t.Helper()
	var out strings.Builder
	root := rootCommand()
	root.SetArgs(strings.Fields(prefix + " " + c.args))
	root.SetOut(&out)
	root.SetErr(&out)
	if code := execute(t.Context(), root); code != c.code || !strings.Contains(out.String(), c.want) {
		t.Errorf("%s: want exit %d and %q; got exit %d:\n%s", c.args, c.code, c.want, code, &out)
	}
}

func TestTheExitCodeGivesACanarysVerdict(t *testing.T) {
	admin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(status.Status{Canaries: []status.Canary{
			{Name: "good", Kind: status.Share, Share: 0.05, Verdict: status.Pass}, {Name: "new", Verdict: status.Undecided},
			{Name: "tuned", Alias: "a", Verdict: status.Worse}, {Name: "tuned", Alias: "b", Verdict: status.Pass},
		}})
	}))
	defer admin.Close()
	for _, c := range []commandCase{
		{"--canary good --timeout 1h", "Canary good at 5%: pass", 0},
		{"--canary a/tuned --json", `"verdict": "worse"`, exitMissed},
		{"--canary new --timeout 1ms", "no verdict yet", exitUndecided},
		{"--canary tuned", "use one of: good, new, a/tuned, b/tuned", exitUsage},
		{"--timeout 1s", "needs --canary", exitUsage},
	} {
		c.check(t, "status --admin "+admin.URL)
	}
}

func TestUsageIsSummedOrTheMistakeIsNamed(t *testing.T) {
	for _, c := range []commandCase{
		{"--by Tenant --until 2030-02 --format json", `{"tenant": "search", "requests": 2, "prompt_tokens": 2000, "cached_tokens": 1024, "output_tokens": 100,`, 0},
		{"--since 2031-01-01 --format json", "[\n]", 0},
		{"--price *=1000,100,3000", "1.378400", 0},
		{"--price *=1,1,1 --price lama=2,2,2", `--price names the model "lama"`, 0},
		{"--since 2030-01 --since 2030-02", "twice", exitUsage},
		{"--until 2030-01 --until 2030-02", "twice", exitUsage},
		{"--by team", "--by has", exitUsage},
		{"--since 31/01/2030", "use a date such as", exitUsage},
		{"--since 2030-01 --until 2030-01", "must be later", exitUsage},
		{"--price llama=0,5", "must be MODEL=PROMPT,CACHED,OUTPUT", exitUsage},
		{"--dir absent", "absent cannot be read", exitFailed},
	} {
		c.check(t, "usage --dir ../../internal/usage/testdata")
	}
}
