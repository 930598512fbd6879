package check_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/check"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func page(path string, status int, body string) vllm.Config {
	return vllm.Config{Routes: map[string]http.HandlerFunc{path: func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}}}
}

func TestEachFaultGivesItsFinding(t *testing.T) {
	const (
		plain    = `pools: [{name: p, backends: ["http://r:8000"]}]`
		noDetail = `{"choices":[],"usage":{"prompt_tokens":200,"completion_tokens":1,"prompt_tokens_details":null}}`
	)
	for name, c := range map[string]struct {
		replica  vllm.Config
		settings string
		readOnly bool
		want     string
	}{
		"all is well":         {settings: plain},
		"nothing listens":     {settings: `pools: [{name: p, backends: ["http://other:8000"]}]`, want: "problem unreachable"},
		"the wrong precision": {replica: vllm.Config{CacheDtype: "fp8_e4m3"}, settings: `pools: [{name: p, precision: bf16, backends: ["http://r:8000"]}]`, want: "problem wrong_precision"},
		"asleep":              {replica: vllm.Config{Asleep: true}, settings: plain, want: "problem paused"},
		"no precision":        {replica: vllm.Config{CacheDtype: "None"}, settings: plain, want: "advice unknown_precision"},
		"no key":              {replica: vllm.Config{APIKey: "k"}, settings: plain, want: "advice key_needed"},
		"the wrong key":       {replica: vllm.Config{APIKey: "k"}, settings: `pools: [{name: p, api_key: canary, backends: ["http://r:8000"]}]`, want: "problem key_refused"},
		"the right key":       {replica: vllm.Config{APIKey: "canary"}, settings: `pools: [{name: p, api_key: canary, backends: ["http://r:8000"]}]`},
		"no models":           {replica: page("/v1/models", 200, "<html>"), settings: plain, want: "problem no_models"},
		"no context limit":    {replica: page("/v1/models", 200, `{"data":[{"id":"llama"}]}`), settings: plain, want: "advice no_context_limit"},
		"no metrics":          {replica: page("/metrics", 404, ""), settings: plain, want: "advice no_metrics, advice unknown_precision"},
		"no caching": {
			replica:  page("/metrics", 200, `vllm:cache_config_info{cache_dtype="auto",enable_prefix_caching="False"} 1`+"\n"),
			settings: plain, want: "advice missing_metric, advice prefix_caching_off",
		},
		"no cached tokens":   {replica: page(vllm.CompletionPath, 200, noDetail), settings: plain, want: "advice no_cached_tokens"},
		"no usage":           {replica: page(vllm.CompletionPath, 200, "{}"), settings: plain, want: "advice no_usage"},
		"a failing engine":   {replica: page(vllm.CompletionPath, 500, ""), settings: plain, want: "problem no_completion"},
		"a hung engine":      {replica: vllm.Config{Prefill: time.Second}, settings: plain, want: "problem no_completion"},
		"an embedding model": {replica: page(vllm.CompletionPath, 404, ""), settings: plain, want: "advice no_text_generation"},
		"a split to no one":  {settings: plain + "\naliases: {a: b, b: {llama: 9, mistral: 1}}", want: "problem alias_unserved"},
		"read-only":          {replica: page(vllm.CompletionPath, 500, ""), settings: plain, readOnly: true},
		"an alias to no one": {settings: plain + "\naliases: {a: llama, b: mistral}", want: "problem alias_unserved"},
		"a pin to no one":    {settings: plain + "\ntenants: [{name: t, keys: [canary], precision: fp8}]", want: "problem pin_unserved"},
		"no publisher":       {replica: page("/kv_event_sources", 200, `{"0":{"endpoint":"tcp://*:5557"}}`), settings: plain, want: "advice kv_events_unreachable"},
		"no connector":       {settings: `pools: [{name: p, role: decode, backends: ["http://r:8000"]}]`, want: "problem no_connector"},
		"no partner":         {replica: vllm.Config{NIXL: true}, settings: `pools: [{name: p, role: decode, backends: ["http://r:8000"]}]`, want: "problem no_partner"},
		"a mismatched pair": {
			replica: vllm.Config{NIXL: true}, want: "problem mismatched_pair, advice mismatched_pair",
			settings: `pools: [{name: p, role: prefill, backends: ["http://r:8000"]}, {name: q, backends: ["http://fp8:8000"]}]`,
		},
		"no bootstrap server": {
			settings: `pools: [{name: p, role: prefill, kv_connector: mooncake, backends: ["http://r:8000"]}]`, want: "problem no_bootstrap, problem no_partner",
		},
		"a mixed pool": {settings: `pools: [{name: p, backends: ["http://r:8000", "http://fp8:8000"]}]`, want: "advice mixed_pool"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg, err := config.Parse("settings", []byte(c.settings), config.Overrides{LookupEnv: func(string) (string, bool) { return "", false }})
				if err != nil {
					t.Fatal(err)
				}
				var network vllm.Network
				defer time.Sleep(time.Hour)
				defer network.Start("r:8000", c.replica).Kill()
				defer network.Start("fp8:8000", vllm.Config{CacheDtype: "fp8", NIXL: true}).Kill()
				report := check.Run(t.Context(), cfg, check.Options{Timeout: 10 * time.Second, ReadOnly: c.readOnly, Dial: network.Dial})

				var got []string
				var text strings.Builder
				_ = report.WriteText(&text)
				for _, f := range append(report.Replicas[0].Findings, report.Findings...) {
					got = append(got, string(f.Level)+" "+f.Code)
					if !strings.Contains(text.String(), f.Message) {
						t.Errorf("the text lacks %q", f.Message)
					}
				}
				if strings.Join(got, ", ") != c.want || report.Count(check.Problem) != strings.Count(c.want, "problem") || strings.Contains(text.String(), "canary") {
					t.Errorf("got %q, want %q:\n%s", got, c.want, &text)
				}
			})
		})
	}
}
