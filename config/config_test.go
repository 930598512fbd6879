package config_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/kvrouter/kvrouter/config"
)

const secret = "hunter2"

func environment(pairs ...string) config.Overrides {
	variables := map[string]string{"ADMIN_TOKEN": secret, "SEARCH_KEY": "key\n", "EMPTY": ""}
	for i := 0; i < len(pairs); i += 2 {
		variables[pairs[i]] = pairs[i+1]
	}
	return config.Overrides{LookupEnv: func(name string) (string, bool) {
		value, ok := variables[name]
		return value, ok
	}}
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func parse(t *testing.T, text string, overrides config.Overrides) config.Config {
	t.Helper()
	c, err := config.Parse("router.yaml", []byte(text), overrides)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestEveryKeyIsRead(t *testing.T) {
	want := config.Config{
		Listen: "0.0.0.0:9000",
		Admin:  config.Admin{Listen: "127.0.0.1:9001", Token: secret, Pprof: true, TLS: config.TLS{CertFile: "both.pem", KeyFile: "both.pem"}},
		TLS:    config.TLS{CertFile: "/etc/cert.pem", KeyFile: "key.pem"},
		CORS:   config.CORS{Origins: []string{"https://app.example"}},
		Splits: map[string][]config.Share{"canary": {{Model: "llama", Weight: 90}, {Model: "next", Weight: 10}}},
		Pools: []config.Pool{
			{Name: "short", Precision: config.BF16, APIKey: "0123", Backends: []string{"http://gpu-1:8000", "http://gpu-2:8000"}},
			{Name: "long", Backends: []string{"https://gpu-3"}, TLS: config.PoolTLS{CAFile: "ca.pem", CertFile: "c.pem", KeyFile: "k.pem", ServerName: "gpu"}},
			{Name: "filed", File: "replicas.txt"},
			{Name: "named", DNS: "llama.internal:8000"},
			{Name: "pods", Kubernetes: config.Kubernetes{Service: "llama", Namespace: "prod", Port: "api", Scheme: "https", Kubeconfig: "/etc/kubeconfig"}},
		},
		Routing: config.Routing{Policy: "round-robin", FP8MinTokens: 9000, MaxWait: config.Default().Routing.MaxWait, SLO: config.SLO{TTFT: 1500 * time.Millisecond, TPOT: 12500 * time.Microsecond}},
		Aliases: config.Aliases{"chat": "llama", "default": "chat"},
		Tenants: []config.Tenant{{
			Name: "search", Keys: []config.Secret{"key", "a${b}", "first", "second"}, Precision: config.FP8, Priority: config.Batch, MaxConcurrency: 64,
			Models: []string{"chat"}, TokensPerMinute: 5000, IsolateCache: true,
			KeysFile: config.KeysFile{Path: "testdata/keys.txt", IDs: []string{config.Secret("first").ID(), config.Secret("second").ID()}},
		}},
		Usage:    config.Default().Usage,
		Timeouts: config.Timeouts{Connect: time.Second, FirstToken: 2 * time.Minute, Outage: 10 * time.Second, Stall: 30 * time.Second, Drain: time.Hour},
		Limits:   config.Limits{Body: 1 << 20, Queue: 7, QueueBytes: 2e6, BodyMemory: 3 << 29, ReplicaConcurrency: 3, Connections: 99},
		Failover: config.Failover{Hold: true, Attempts: 2, RetryBudget: 0.5},
		Cluster:  config.Cluster{Valkey: "valkeys://:" + secret + "@valkey:6380/2", Name: "eu-1"},
	}
	clean := read(t, "testdata/full.yaml")
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + clean)) {
		wide = append(wide, byte(unit&0xff), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"clean":    clean,
		"Windows":  "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":   string(wide),
		"markers":  "# a title\n---\n" + clean + "...\n",
		"spelling": strings.NewReplacer("bf16", "BF16", "false", "No", "1MiB", "1 mib", "0.5,", "50%,", "9000\n  spill", "9_000\n  spill", "30s", "30 s").Replace(clean),
	} {
		if got := parse(t, text, environment()); !reflect.DeepEqual(got, want) {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
		}
	}
	if got := want.Aliases.Resolve("default"); got != "llama" {
		t.Errorf("default resolves to %q", got)
	}
}

// Each fixture ends with the message that it must give.
func TestEachErrorSaysWhereAndWhat(t *testing.T) {
	paths, _ := filepath.Glob("testdata/bad/*.yaml")
	if len(paths) == 0 {
		t.Fatal("no fixtures")
	}
	for _, path := range paths {
		text, want, _ := strings.Cut(read(t, path), "# error: ")
		_, err := config.Parse("router.yaml", []byte(text), environment())
		if got := fmt.Sprintln(err); got != want || strings.Contains(got, secret) {
			t.Errorf("%s:\n got %swant %s", path, got, want)
		}
	}
}

func TestFlagsBeatVariablesBeatTheFile(t *testing.T) {
	const file = "listen: :1\nadmin: {listen: ':2'}\nrouting: {policy: least-requests}\npools: [{name: a, backends: ['http://a']}]"
	overrides := environment("ROUTER_LISTEN", ":3", "ROUTER_ADMIN_LISTEN", ":4", "ROUTER_BACKEND", "http://b, http://c/")
	overrides.Listen = ":5"
	c := parse(t, file, overrides)
	if got := fmt.Sprint(c.Listen, " ", c.Admin.Listen, " ", c.Routing.Policy, " ", c.Pools[0].Name, c.Pools[0].Backends); got != ":5 :4 least-requests [http://b http://c]" {
		t.Errorf("got %s", got)
	}
	overrides.Backends = []string{"http://d/v1"}
	if got := parse(t, file, overrides).Pools; !reflect.DeepEqual(got, []config.Pool{{Backends: []string{"http://d"}}}) {
		t.Errorf("got %+v", got)
	}
}

func TestErrorsNameTheFlagOrVariable(t *testing.T) {
	overrides := environment("ROUTER_POLICY", "cots")
	overrides.Backends = []string{"gpu-1"}
	_, err := config.Load("", overrides)
	want := `--backend: "gpu-1" must begin with http:// or https://` + "\n" + `ROUTER_POLICY: "cots" is not a policy; did you mean "cost"?`
	if fmt.Sprint(err) != want {
		t.Errorf("got %v", err)
	}
}

func TestBackendsAloneGiveTheDefaults(t *testing.T) {
	overrides := environment()
	overrides.Backends = []string{"http://[::1]:8000"}
	want := config.Default()
	want.Pools = []config.Pool{{Backends: overrides.Backends}}
	for _, text := range []string{"", "# nothing\n", "---\n", "tenants:\nrouting:\n", "routing: {fp8_min_tokens: auto}"} {
		if got := parse(t, text, overrides); !reflect.DeepEqual(got, want) {
			t.Errorf("%q gives %+v", text, got)
		}
	}
	if err := want.Validate(); err != nil {
		t.Error(err)
	}
	if config.Default().Validate() == nil {
		t.Error("settings without a pool are valid")
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	c := parse(t, "pools:\n  - &base {name: a, api_key: &key k, backends: 'http://a'}\n  - <<: *base\n    name: b\n    backends: ['http://b']\nadmin: {token: *key}", environment())
	if got := c.Pools[1]; got.Name != "b" || got.APIKey != "k" || got.Backends[0] != "http://b" || c.Admin.Token != "k" {
		t.Errorf("got %+v", c)
	}
}

func TestSecretsDoNotPrint(t *testing.T) {
	c := parse(t, read(t, "testdata/full.yaml"), environment())
	encoded, err := json.Marshal(c)
	if text := fmt.Sprintf("%v %+v %#v %s", c, c, c, encoded); err != nil || strings.Contains(text, secret) {
		t.Errorf("%v: %s", err, text)
	}
}

func TestUnreasonableFilesAreRefused(t *testing.T) {
	bomb := []byte("pools:\n  - &a0 {name: a}\n")
	for i := range 30 {
		bomb = fmt.Appendf(bomb, "  - &a%d {<<: [*a%d, *a%[2]d, *a%[2]d]}\n", i+1, i)
	}
	for text, want := range map[string]string{
		strings.Repeat("#", 1<<20+1):   "larger than 1 MiB",
		strings.Repeat("- ", 5000):     "levels deep",
		strings.Repeat("a: b\n", 5001): "keys in one section",
		"listen:\u00a0a\nadmin: {}":    "no-break space",
		"listen: \xe9":                 "UTF-8",
		string(bomb):                   "without end",
	} {
		if _, err := config.Parse("router.yaml", []byte(text), environment()); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := config.Load("testdata/absent.yaml", environment()); !strings.Contains(fmt.Sprint(err), "absent.yaml") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	paths, _ := filepath.Glob("testdata/bad/*.yaml")
	for _, path := range append(paths, "testdata/full.yaml") {
		text, _, _ := strings.Cut(read(f, path), "# error: ")
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if c, err := config.Parse("router.yaml", data, environment()); err == nil && c.Validate() != nil {
			t.Errorf("accepted, yet %v", c.Validate())
		}
	})
}

func TestTheKeysForAgentsAreRead(t *testing.T) {
	c := parse(t, read(t, "testdata/agents.yaml"), environment())
	if c.Routing.MaxWait != 3*time.Minute || c.Timeouts.Outage != time.Minute || c.Failover.Hold {
		t.Errorf("got %+v, %+v and %+v", c.Routing, c.Timeouts, c.Failover)
	}
}
