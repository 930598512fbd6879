package config_test

import (
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/config"
)

func TestKVSettingsAreRead(t *testing.T) {
	pools := parse(t, read(t, "testdata/kv.yaml"), environment()).Pools
	for i, want := range []config.KVEvents{{}, {Port: 5557}, {Off: true}} {
		if pools[i].KVEvents != want {
			t.Errorf("%s has %+v", pools[i].Name, pools[i].KVEvents)
		}
	}
	for setting, want := range map[string]string{"kv_events: 70000": "auto, off or a port"} {
		_, err := config.Parse("router.yaml", []byte(`pools: [{backends: ["http://a"], `+setting+"}]"), environment())
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v", setting, err)
		}
	}
}
