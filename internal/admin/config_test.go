package admin

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/kvrouter/kvrouter/config"
)

// A setting whose field is not named or written like its key needs a case in configView.
func TestTheConfigurationShownIsAFileThatMeansTheSame(t *testing.T) {
	parse := func(text []byte) config.Config {
		c, err := config.Parse("router.yaml", text, config.Overrides{LookupEnv: func(string) (string, bool) { return "", false }})
		if err != nil {
			t.Fatalf("%v in %s", err, text)
		}
		return c
	}
	for _, more := range []string{"", ", max_wait: 0, fp8_min_tokens: 9"} {
		want := parse([]byte(`
pools: [{name: a, backends: ['https://a'], tls: {ca_file: ca}, kv_events: off, models: [m]}, {name: b, kubernetes: b, mirror: 5%, kv_events: 5557}]
aliases: {x: m, y: {z: 9, m: 1}}
tenants: [{name: t, keys: [], slo: {ttft: 0}}]
routing: {slo: {models: {m: {tpot: 1ms}}}` + more + "}"))
		shown, _ := json.Marshal(configView(&want))
		got := parse(shown)
		if again, _ := json.Marshal(configView(&got)); string(again) != string(shown) ||
			got.Routing != want.Routing || !reflect.DeepEqual(got.Splits, want.Splits) {
			t.Errorf("%s\nis read as\n%s", shown, again)
		}
	}
}
