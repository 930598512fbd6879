package config_test

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/config"
)

func TestEachKindOfSourceIsReadAndChecked(t *testing.T) {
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

func TestColonsInsideBracesNeedNoQuotes(t *testing.T) {
	const quoted = `{pools: [{backends: ["http://a:1", "http://b:02/v1"]}, {name: c, dns: "c:1"}], tenants: [{name: t, keys: ["k:e:y"], models: ["llama:8b"]}]}`
	if got, want := parse(t, strings.ReplaceAll(quoted, `"`, ""), environment()), parse(t, quoted, environment()); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
	if c := parse(t, "{pools: [dns: c:1]}", environment()); c.Pools[0].DNS != "c:1" {
		t.Errorf("a key inside [ ] gives %+v", c.Pools)
	}
}

func TestAKeysFileMayBeUTF16(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(path, []byte("\xff\xfea\x00\r\x00b\x00"), 0o600); err != nil {
		t.Fatal(err)
	}
	c := parse(t, "pools: [dns: c:1]\ntenants:\n  - name: t\n    keys_file: "+path, environment())
	if keys := c.Tenants[0].Keys; !reflect.DeepEqual(keys, []config.Secret{"a", "b"}) {
		t.Errorf("got %d keys", len(keys))
	}
}
