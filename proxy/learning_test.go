package proxy_test

import (
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/status"
)

func TestEachModelHasItsOwnBreakEven(t *testing.T) {
	engine := func(model, dtype string, step time.Duration) vllm.Config {
		return vllm.Config{Model: model, CacheDtype: dtype, Prefill: step / 200, Gap: step, Script: func(c *vllm.Call) { c.Sleep(step); c.Answer() }}
	}
	fleet := replicas{engine("slow", "auto", 10*ms), engine("slow", "fp8", 30*ms), engine("fast", "auto", 10*ms), engine("fast", "fp8", 5*ms)}
	run(t, "", fleet, func(g *rig) {
		for i := range 40 {
			for _, model := range []string{"slow", "fast"} {
				for _, precision := range []string{"bf16", "fp8"} {
					g.must(chat(g.text(200<<(i%8)), 10).with("model", model).header("X-Router-Precision", precision))
				}
			}
		}
		fits := adminJSON[status.Routing](g, "/api/routing").Pools
		same(g, "fits", len(fits), 4)
		for _, fit := range fits {
			same(g, "FP8 wins at 30,000 tokens for "+fit.Model, fit.FP8MinTokens != nil && *fit.FP8MinTokens < 30_000, fit.Model == "fast")
		}
		for model, precision := range map[string]string{"slow": "bf16", "fast": "fp8"} {
			same(g, "a long prompt for "+model, g.must(chat(g.text(30_000), 10).with("model", model)).header.Get("X-Router-Pool"), precision)
		}
	})
}

func TestAResumeWithNothingLeftCachesNothing(t *testing.T) {
	allButTheFinish := func(c *vllm.Call) {
		c.Delta(`{"content":"` + vllm.Words(5) + `"}`)
		c.Sleep(time.Second)
		kill(c)
	}
	run(t, "", equal(2, vllm.Config{Script: first(allButTheFinish)}), func(g *rig) {
		same(g, "the text", g.must(chat(g.text(2000), 5)).text, vllm.Words(5))
		same(g, "inference requests", len(g.calls("")), 1)
		for i, view := range adminJSON[[]status.Replica](g, "/api/replicas") {
			if g.replicas[i].Alive() {
				same(g, "tokens that the survivor is believed to hold", view.ShadowTokens, 0)
			}
		}
	})
}
