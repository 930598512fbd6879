package config_test

import (
	"reflect"
	"testing"

	"github.com/kvrouter/kvrouter/config"
)

func TestSources(t *testing.T) {
	for text, want := range map[string]config.Pool{
		"file: /etc/replicas":          {File: "/etc/replicas"},
		"dns: llama:8000":              {DNS: "llama:8000"},
		"dns: HTTP://llama:8000/v1/":   {DNS: "http://llama:8000"},
		"dns: _http._tcp.llama":        {DNS: "_http._tcp.llama"},
		"kubernetes: llama":            {Kubernetes: config.Kubernetes{Service: "llama"}},
		"kubernetes: {service: llama}": {Kubernetes: config.Kubernetes{Service: "llama"}},
		"kubernetes: {service: a, namespace: b, port: 8000, scheme: HTTPS, kubeconfig: /c}": {
			Kubernetes: config.Kubernetes{Service: "a", Namespace: "b", Port: "8000", Scheme: "https", Kubeconfig: "/c"},
		},
	} {
		if got := parse(t, "pools:\n  - "+text, environment()).Pools[0]; !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}
