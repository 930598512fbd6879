package config_test

import (
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/routing"
)

func TestKVSettingsAreRead(t *testing.T) {
	pools := parse(t, read(t, "testdata/kv.yaml"), environment()).Pools
	for i, want := range []config.KVEvents{{}, {Port: 5557}, {Off: true}} {
		if pools[i].KVEvents != want {
			t.Errorf("%s has %+v", pools[i].Name, pools[i].KVEvents)
		}
	}
	if p := pools[3]; p.Role != routing.Prefill || p.Connector != config.Mooncake || p.MooncakePort != 9000 {
		t.Errorf("the prefillers are %+v", p)
	}
	for setting, want := range map[string]string{
		"kv_events: 70000":                 "auto, off or a port",
		"role: prefil":                     "both, prefill or decode",
		"role: prefill, kv_connector: off": "needs a connector",
		"kv_connector: mooncake":           "must be prefill or decode",
		"mooncake_port: 9000":              "needs kv_connector: mooncake",
	} {
		_, err := config.Parse("router.yaml", []byte(`pools: [{backends: ["http://a"], `+setting+"}]"), environment())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", setting, err)
		}
	}
}
