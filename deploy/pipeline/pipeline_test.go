package pipeline

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	clientTrace = "0af7651916cd43dd8448eb211c80319c"
	clientSpan  = "b7ad6b7169203331"
	replayedID  = "replayed-"
	ttft        = "gen_ai_server_time_to_first_token_seconds"
)

func TestPipeline(t *testing.T) {
	s := startStack(t)
	routes := map[string]*prometheus{"through the collector": &s.collected, "scraped directly": &s.scraped}
	for _, p := range routes {
		eventually(t, func() (err error) {
			_, err = p.value("router_queue_length")
			p.since = time.Now()
			return err
		})
	}
	result := s.replayWithACrash(t)
	probes := s.probeTokens(t)
	t.Run("figures agree with replay's", func(t *testing.T) {
		eventually(t, func() error { return result.agrees(t, &s.collected, "kvrouter-replay", tokens{}, 1e-6) })
		for _, p := range routes {
			// The gateway's clock starts later than the client's, and stops sooner.
			eventually(t, func() error { return result.agrees(t, p, "kvrouter", probes, 0.2) })
		}
	})
	s.sendOddRequests(t)
	write(t, s.settings, "pools: nonsense")

	t.Run("spans have the right parents", func(t *testing.T) { eventually(t, s.spans.checkParents) })
	for route, p := range routes {
		t.Run("exemplars lead to traces "+route, func(t *testing.T) { eventually(t, func() error { return s.checkExemplars(p) }) })
		// The slowest causes of an alert, which need the gateway running.
		eventually(t, func() error {
			return errors.Join(p.hasData(`ALERTS{alertname="RouterReplicaFlapping"}`), p.hasData(`ALERTS{alertname="RouterReloadFailed"}`))
		})
	}
	t.Run("nothing shows a prompt or a key", s.checkSecrets)

	if err := s.gateway.stop(); err != nil { // which is the cause of the last alert
		t.Fatal(err)
	}
	for route, p := range routes {
		t.Run("every panel and rule has data "+route, func(t *testing.T) {
			expectData(t, p, slices.Concat(panelQueries(t, "kvrouter"), ruleQueries(t, p)))
		})
	}
	t.Run("a benchmark shows on the same panels", func(t *testing.T) {
		expectData(t, &s.collected, slices.DeleteFunc(panelQueries(t, "kvrouter-replay"), func(query string) bool {
			return !strings.Contains(query, "gen_ai_server_") && !strings.Contains(query, "inter_token") && !strings.Contains(query, "objectives_met")
		}))
	})
}

func expectData(t *testing.T, p *prometheus, queries []string) {
	t.Logf("%d queries", len(queries))
	eventually(t, func() error {
		var problems []error
		queries = slices.DeleteFunc(queries, func(query string) bool {
			err := p.hasData(query)
			problems = append(problems, err)
			return err == nil
		})
		return errors.Join(problems...)
	})
}

type tokens struct{ input, output float64 }

type replayResult struct {
	Completed float64
	Input     float64 `json:"total_input_tokens"`
	Output    float64 `json:"total_output_tokens"`
	MeanTTFT  float64 `json:"mean_ttft_ms"`
}

// replayWithACrash sends prompts on both sides of the break-even, and kills a replica that is answering.
func (s *stack) replayWithACrash(t *testing.T) (result replayResult) {
	path := filepath.Join(t.TempDir(), "result.json")
	replay := start(t, []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + s.otlpHTTP, "OTEL_METRIC_EXPORT_INTERVAL=500"}, s.router,
		"replay", "--url", s.clients, "--api-key", tenantKey, "--dataset", "tenants", "--num-prompts", "80", "--max-concurrency", "10",
		"--output-len", "80", "--request-id-prefix", replayedID, "--result-json", path)
	eventually(t, func() error {
		var replicas []struct {
			InFlight int `json:"in_flight"`
		}
		if err := json.Unmarshal([]byte(s.adminPage(t, "/api/replicas")), &replicas); err != nil || replicas[0].InFlight < 2 {
			return fmt.Errorf("the first replica is not busy (%w)", err)
		}
		return nil
	})
	must[string](t)(call(http.MethodPost, "http://"+s.faults+"/replicas/0/crash", ""))
	if err := errors.Join(replay.wait(), json.Unmarshal(must[[]byte](t)(os.ReadFile(path)), &result)); err != nil {
		t.Fatal(err)
	}
	return result
}

// probeTokens counts what replay asked before its run, which the gateway saw but the result leaves out.
func (s *stack) probeTokens(t *testing.T) (sum tokens) {
	var requests []struct {
		ID     string
		Exact  bool    `json:"exact_tokens"`
		Input  float64 `json:"prompt_tokens"`
		Output float64 `json:"output_tokens"`
	}
	if err := json.Unmarshal([]byte(s.adminPage(t, "/api/requests?limit=1000")), &requests); err != nil {
		t.Fatal(err)
	}
	for _, r := range requests {
		if r.Exact && !strings.HasPrefix(r.ID, replayedID) {
			sum = tokens{sum.input + r.Input, sum.output + r.Output}
		}
	}
	return sum
}

// agrees demands the same counts, and the same mean TTFT to within a share of it.
func (r replayResult) agrees(t *testing.T, p *prometheus, job string, extra tokens, slack float64) error {
	total := func(metric, matchers string) string {
		return fmt.Sprintf(`sum(last_over_time(%s{job=%q%s}[5m]))`, metric, job, matchers)
	}
	var report []string
	for _, figure := range []struct {
		query       string
		want, slack float64
	}{
		{total(ttft+"_count", ""), r.Completed, 0},
		{total("gen_ai_client_token_usage_sum", `, gen_ai_token_type="input"`), r.Input + extra.input, 0},
		{total("gen_ai_client_token_usage_sum", `, gen_ai_token_type="output"`), r.Output + extra.output, 0},
		{"1000 * " + total(ttft+"_sum", "") + " / " + total(ttft+"_count", ""), r.MeanTTFT, slack},
	} {
		got, err := p.value(figure.query)
		if err != nil {
			return err
		}
		if !(math.Abs(got-figure.want) <= figure.slack*figure.want) || got == 0 {
			return fmt.Errorf("%s is %g, but replay has %g", figure.query, got, figure.want)
		}
		report = append(report, fmt.Sprintf("%.6g for %.6g", got, figure.want))
	}
	t.Logf("%s: streams, input, output, mean TTFT: %s", job, strings.Join(report, ", "))
	return nil
}

// sendOddRequests sends the prompt that must not leak, in a traced request and in several that are refused.
func (s *stack) sendOddRequests(t *testing.T) {
	chat := func(model string) string {
		return fmt.Sprintf(`{"model":%q,"messages":[{"role":"user","content":%q}],"max_tokens":5,"stream":true}`, model, prompt)
	}
	send := func(key, body string, headers ...string) (string, error) {
		return call(http.MethodPost, "http://"+s.clients+"/v1/chat/completions", body, append(headers, "Authorization", "Bearer "+key, "Content-Type", "application/json")...)
	}
	must[string](t)(send(tenantKey, chat(model), "Traceparent", "00-"+clientTrace+"-"+clientSpan+"-01", "X-Request-Id", "traced"))
	for _, refused := range [][2]string{{tenantKey + "-wrong", chat(model)}, {tenantKey, chat(prompt)}, {tenantKey, strings.TrimSuffix(chat(model), "}")}} {
		if _, err := send(refused[0], refused[1]); err == nil {
			t.Errorf("%q was served", refused)
		}
	}
}

func (s *stack) checkExemplars(p *prometheus) error {
	traces, err := p.exemplars(ttft + "_bucket")
	if err != nil || !slices.Contains(traces, clientTrace) {
		return fmt.Errorf("none of %d exemplars is of the client's trace (%w)", len(traces), err)
	}
	for _, id := range traces {
		if len(s.spans.ofTrace(id)) == 0 {
			return fmt.Errorf("the exemplar %s leads to no span", id)
		}
	}
	return nil
}

func (s *stack) checkSecrets(t *testing.T) {
	outputs := map[string]string{
		"spans": s.spans.raw.String(), "log": s.gateway.output.String(),
		"collector's metrics": must[string](t)(call(http.MethodGet, "http://"+s.exported+"/metrics", "")),
	}
	for _, path := range []string{"/metrics", "/api/status", "/api/replicas", "/api/routing", "/api/history", "/api/quarantine", "/api/requests?limit=1000", "/api/requests/traced"} {
		outputs[path] = s.adminPage(t, path)
	}
	for name, output := range outputs {
		if i := strings.Index(output, "canary"); i >= 0 || output == "" {
			t.Errorf("%s: %.200q", name, output[max(0, i-100):])
		}
	}
}
