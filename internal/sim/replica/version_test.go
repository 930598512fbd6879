package replica

import (
	"strings"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim"
)

func TestEachVersionHasItsOwnWords(t *testing.T) {
	for version, want := range map[string]struct {
		paused, probe int
		inTokens      bool
		death         string
	}{
		"0.32": {200, 404, false, "EngineCore"},
		"0.35": {503, 503, true, "The server had an error"},
	} {
		withReplica(t, Options{Version: version, Model: sim.Llama().WithHostCache(2)}, func(t *testing.T, r *rig) {
			_, page := r.call("/metrics", "")
			if !strings.Contains(page, `kv_offloading_size="107.421875"`) || strings.Contains(page, `cpu_kv_cache_size_tokens="880000"`) != want.inTokens {
				t.Errorf("%s: the host cache is misreported:\n%s", version, page)
			}
			if _, body := r.call("/version", ""); !strings.Contains(body, version) {
				t.Errorf("%s: got %s", version, body)
			}
			r.Pause()
			defer time.AfterFunc(time.Second, r.Heal).Stop()
			probe, _ := r.call("/health_generate", "")
			if status, body := r.call("/v1/completions", completion("a", "")); status != want.paused || probe != want.probe {
				t.Errorf("%s, paused: the probe got %d, and a request %d %s", version, probe, status, body)
			}
			r.Fail()
			if got := r.generate(completion("a", "")); !strings.HasPrefix(got.failure, want.death) {
				t.Errorf("%s, dead: got %+v", version, got)
			}
		})
	}
	if _, err := Start("127.0.0.1:0", Options{Version: "0.1"}); err == nil {
		t.Error("an unknown version was taken")
	}
}

func TestASleepingEngineSaysSo(t *testing.T) {
	withReplica(t, Options{}, func(t *testing.T, r *rig) {
		for _, step := range []struct {
			change func()
			want   string
		}{{r.Sleep, `sleep_state="awake"} 0`}, {r.Heal, `sleep_state="awake"} 1`}} {
			step.change()
			if _, page := r.call("/metrics", ""); !strings.Contains(page, step.want) {
				t.Errorf("no %s in:\n%s", step.want, page)
			}
		}
	})
}
