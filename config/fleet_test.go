package config_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/config"
)

func TestKeysOfAFleetAreRead(t *testing.T) {
	want := config.Default()
	want.Pools = []config.Pool{
		{Name: "stable", Backends: []string{"http://gpu-1:8000"}, Models: []string{"llama"}},
		{Name: "canary", Backends: []string{"http://gpu-2:8000"}, Share: new(0.05)},
		{Name: "trial", Backends: []string{"http://gpu-3:8000"}, Mirror: new(0.1)},
	}
	want.ModelSLOs = map[string]config.Objectives{"llama": {TTFT: new(2 * time.Second)}}
	want.Usage = config.Usage{Dir: "/var/lib/kvrouter", Keep: 90 * 24 * time.Hour, FileSize: 64 << 20}
	want.Tenants = []config.Tenant{{
		Name: "search", Keys: []config.Secret{"lasting", "passing"}, Priority: config.Interactive, Pools: []string{"stable"},
		KeyExpiry:         map[string]time.Time{config.Secret("passing").ID(): time.Date(2030, 1, 31, 0, 0, 0, 0, time.UTC)},
		SLO:               config.Objectives{TTFT: new(time.Duration(0)), TPOT: new(20 * time.Millisecond)},
		RequestsPerMinute: 600, TokensPerDay: 5e6, TokensPerMonth: 90e9,
	}}
	if got := parse(t, read(t, "testdata/fleet.yaml"), environment()); !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func TestMistakesInAFleetAreNamed(t *testing.T) {
	fleet := read(t, "testdata/fleet.yaml")
	for _, c := range [][3]string{
		{"share: 5%", "share: 5", "remember the percent sign"},
		{"share: 5%", "share: 1", "is ambiguous"},
		{"share: 5%", "share: 5%, mirror: 5%", "has both share and mirror"},
		{"models: [llama]", "share: 96%", "brings the shares to 101%"},
		{"pools: [stable]", "pools: [stabel]", `did you mean "stable"?`},
		{"pools: [stable]", "pools: [trial]", "is a mirror"},
		{"routing:", "aliases: {llama: other}\nrouting:", "is an alias"},
		{"dir: /var/lib/kvrouter, ", "", "a restart would forget"},
		{"2030-01-31", "31/01/2030", "must be a date"},
		{"90d", "90", "with its unit"},
		{"5_000_000", "5M", "plain digits"},
	} {
		if _, err := config.Parse("router.yaml", []byte(strings.Replace(fleet, c[0], c[1], 1)), environment()); !strings.Contains(fmt.Sprint(err), c[2]) {
			t.Errorf("%s: got %v, want %q", c[1], err, c[2])
		}
	}
}

func TestARefusedFileStillRevokesKeys(t *testing.T) {
	const pools = "pools: [{backends: ['http://a']}]\n"
	for name, c := range map[string]struct {
		file, filed, want string
		complete          bool
	}{
		"an error in another section": {"colour: red\ntenants: [{name: a, keys: [one], keys_file: keys}]", "three\nfour", "one three four", true},
		"an error in the tenant":      {"tenants: [{name: a, keys: [two], max_concurrency: x}]", "three\nfour", "two", true},
		"a tenant without its list":   {"tenants: [{name: a}]", "three\nfour", "", true},
		"a misspelt list":             {"tenants: [{name: a, kyes: [one]}]", "three\nfour", "one two three four", false},
		"an unset variable":           {"tenants: [{name: a, keys: ['${UNSET}']}]", "four", "one two four", false},
		"a wrong line among the keys": {"tenants: [{name: a, keys: [one, two], keys_file: keys}]", "four or so", "one two four", false},
		"no YAML":                     {"tenants: [{{", "# none", "one two", false},
		"half a file":                 {"listen: 1", "three\nfour", "one two three four", false},
	} {
		path := filepath.Join(t.TempDir(), "router.yaml")
		load := func(file, filed string) (config.Config, error) {
			if err := os.WriteFile(filepath.Join(filepath.Dir(path), "keys"), []byte(filed), 0o600); err != nil {
				t.Fatal(err)
			}
			return config.Parse(path, []byte(pools+file), environment())
		}
		old, _ := load("tenants: [{name: a, keys: [one, two], keys_file: keys}]", "three\nfour expires=2030-01-31")
		proposed, err := load(c.file, c.filed)
		kept, complete := config.Revoke(old.Tenants, proposed, err)
		var keys []string
		for _, key := range kept[0].Keys {
			keys = append(keys, string(key))
		}
		if got := strings.Join(keys, " "); err == nil || got != c.want || complete != c.complete {
			t.Errorf("%s: kept %q, complete %t, after %v", name, got, complete, err)
		}
	}
}
