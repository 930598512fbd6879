package check_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/check"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestDiscoveredReplicasAreProbed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg, dir := config.Default(), t.TempDir()
		for i, text := range []string{"r:8000\n", "r:8000\ngone:8000\n", "# none\n", "r 8000\n"} {
			name := string(rune('a' + i))
			cfg.Pools = append(cfg.Pools, config.Pool{Name: name, File: filepath.Join(dir, name)})
			if err := os.WriteFile(cfg.Pools[i].File, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		var network vllm.Network
		defer time.Sleep(time.Hour)
		defer network.Start("r:8000", vllm.Config{}).Kill()
		report := check.Run(t.Context(), cfg, check.Options{Timeout: 10 * time.Second, Dial: network.Dial})
		var got []string
		for _, r := range report.Replicas {
			got = append(append(got, r.Pool, r.URL), r.Models...)
			report.Findings = append(report.Findings, r.Findings...)
		}
		for _, f := range report.Findings {
			got = append(got, f.Code)
		}
		if want := "a http://r:8000 llama b http://gone:8000 listed_twice no_replicas discovery_failed unreachable"; strings.Join(got, " ") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
