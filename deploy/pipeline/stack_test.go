package pipeline

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"
)

const (
	model = `<b>"llama"\{x}`

	// None of these may show anywhere.
	tenantKey  = "canary-tenant-key"
	replicaKey = "canary-replica-key"
	adminToken = "canary-admin-token"
	prompt     = "canary-prompt"
)

// stack is simulated replicas behind a gateway, whose metrics reach one Prometheus through a collector and another directly.
type stack struct {
	router, settings       string // paths
	gateway                *process
	clients, admin, faults string // addresses
	otlpGRPC, otlpHTTP     string
	exported               string
	spans                  spanSink
	collected, scraped     prometheus
}

func startStack(t *testing.T) *stack {
	s := &stack{router: build(t, "../..", "./cmd/router")}
	collector := build(t, ".", "./collector")
	freeAddresses(t, &s.clients, &s.admin, &s.faults, &s.otlpGRPC, &s.otlpHTTP, &s.exported, &s.collected.address, &s.scraped.address)
	sink := httptest.NewServer(&s.spans)
	t.Cleanup(sink.Close)

	start(t, []string{"TRACES_ENDPOINT=" + sink.URL}, collector, "--config", "../otel-collector.yaml",
		"--set", "receivers.otlp.protocols.grpc.endpoint="+s.otlpGRPC, "--set", "receivers.otlp.protocols.http.endpoint="+s.otlpHTTP,
		"--set", "exporters.prometheus.endpoint="+s.exported, "--set", "exporters.prometheus.metric_expiration=2s")
	s.collected.start(t, "collector", s.exported)
	s.scraped.start(t, "kvrouter", s.admin)
	awaitPage(t, "http://"+s.exported+"/metrics")
	s.startGateway(t)
	return s
}

func (s *stack) startGateway(t *testing.T) {
	sim := start(t, nil, s.router, "sim", "--port", "0", "--control", s.faults, "--restart-after", "1s", "--model", model, "--api-key", replicaKey)
	var urls [][]string
	eventually(t, func() error {
		urls = regexp.MustCompile(`(?m)^(http://\S+) \w+$`).FindAllStringSubmatch(sim.output.String(), -1)
		if len(urls) < 4 {
			return fmt.Errorf("the simulator lists %d replicas", len(urls))
		}
		return nil
	})
	// The objective is one that many requests miss, and the limit makes some wait.
	s.settings = write(t, filepath.Join(t.TempDir(), "router.yaml"), fmt.Sprintf(`
admin: {token: %s}
tenants: [{name: search, keys: [%s]}]
routing: {slo: {ttft: 30ms}}
limits: {replica_concurrency: 2}
usage: {dir: usage}
pools:
  - {name: bf16, api_key: %[3]s, backends: [%[4]q, %[5]q]}
  - {name: fp8, api_key: %[3]s, backends: [%[6]q, %[7]q]}
  - {name: full, backends: [%q]}
  - {name: silent, backends: [%q]}
  - {name: flapping, backends: [%q]}
  - {name: gone, backends: [%q]}
  - {name: undiscovered, file: missing.txt}
`, adminToken, tenantKey, replicaKey, urls[0][1], urls[1][1], urls[2][1], urls[3][1],
		unhealthy(t, "vllm:kv_cache_usage_perc 0.97\n", func() bool { return true }),
		unhealthy(t, "", func() bool { return true }),
		unhealthy(t, "vllm:kv_cache_usage_perc 0\n", func() bool { return time.Now().Unix()%5 < 3 }),
		unhealthy(t, "", func() bool { return false })))
	s.gateway = start(t, []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + s.otlpGRPC, "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_METRIC_EXPORT_INTERVAL=500", "OTEL_BSP_SCHEDULE_DELAY=200"},
		s.router, "serve", "--config", s.settings, "--listen", s.clients, "--admin-listen", s.admin, "--log-format", "json", "--log-requests")
	awaitPage(t, "http://"+s.admin+"/readyz")
	// A file in place of the folder makes usage records fail.
	records := filepath.Join(filepath.Dir(s.settings), "usage")
	if err := os.RemoveAll(records); err != nil {
		t.Fatal(err)
	}
	write(t, records, "")
}

// unhealthy is a replica of a model that nobody asks for. It makes an alert fire.
func unhealthy(t *testing.T, metrics string, alive func() bool) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/metrics":
			fmt.Fprint(w, metrics)
		case r.URL.Path == "/v1/models":
			fmt.Fprint(w, `{"data":[{"id":"other","max_model_len":4096}]}`)
		case !alive():
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func (s *stack) adminPage(t *testing.T, path string) string {
	t.Helper()
	return must[string](t)(call(http.MethodGet, "http://"+s.admin+path, "", "Authorization", "Bearer "+adminToken))
}
