//go:build servers

package helm_test

import (
	"strings"
	"testing"
)

func TestTheChartDeploysEventsAndPrefillers(t *testing.T) {
	c := render("--set=vllm.model=m,vllm.kvEvents=true,vllm.pools.fp8.enabled=true,vllm.pools.fp8.prefillReplicas=3")
	for name, words := range map[string][]string{
		"Deployment " + routerName + "-fp8":     {"kv_consumer", "status.podIP", "--kv-events-config", "--kv-cache-dtype=fp8"},
		"Deployment " + routerName + "-fp8-pre": {"kv_producer", "status.podIP", "replicas: 3", "--kv-cache-dtype=fp8"},
		"Service " + routerName + "-fp8-pre":    {"component: fp8-pre"},
		"NetworkPolicy " + routerName + "-vllm": {`["fp8","fp8-pre"]`},
		"ConfigMap " + routerName:               {"role: prefill", "role: decode", "service: " + routerName + "-fp8-pre"},
	} {
		kind, name, _ := strings.Cut(name, " ")
		for _, word := range words {
			if text := c.find(kind, name).text; !strings.Contains(text, word) {
				t.Errorf("%s %s lacks %s:\n%s", kind, name, word, text)
			}
		}
	}
}
