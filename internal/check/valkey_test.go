package check_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/check"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/valkeytest"
)

func TestValkeyIsTried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network vllm.Network
		defer time.Sleep(time.Hour)
		valkey := valkeytest.Serve(network.Listen("valkey:6379"))
		defer valkey.Kill()
		cfg := config.Default()
		cfg.Cluster.Valkey = "valkey://valkey"
		says := func(readOnly bool) string {
			var page strings.Builder
			if err := check.Run(t.Context(), cfg, check.Options{Timeout: time.Second, ReadOnly: readOnly, Dial: network.Dial}).WriteText(&page); err != nil {
				t.Fatal(err)
			}
			return page.String()
		}
		if page := says(true); strings.Contains(page, "Valkey") || valkey.Dump() != "map[]" {
			t.Errorf("a read-only check has stored %s, and says %s", valkey.Dump(), page)
		}
		if page := says(false); !strings.Contains(page, "Valkey can be used.") {
			t.Error(page)
		}
		valkey.Freeze(true)
		if page := says(false); !strings.Contains(page, "problem: Valkey cannot be used, so each gateway would be on its own: no answer in 2s.") {
			t.Error(page)
		}
	})
}
