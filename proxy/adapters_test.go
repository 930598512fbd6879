package proxy_test

import (
	"net/http"
	"testing"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestAdapterGoesWhereItIsLoaded(t *testing.T) {
	running := func(before, now string) vllm.Config {
		const series = `vllm:lora_requests_info{max_lora="2",running_lora_adapters="`
		return vllm.Config{Adapters: []string{"sql", "law"}, Routes: routes{"/metrics": vllm.Fixed(http.StatusOK, series+now+"\"} 20\n"+series+before+"\"} 10\n")}}
	}
	run(t, "", replicas{running("sql", "law"), running("", "law,sql"), running("sql", "")}, func(g *rig) {
		for _, q := range g.chats(6, 50, 2) {
			g.must(q.with("model", "sql"))
		}
		same(g, "requests at the replica that runs it", g.shares()[1], 6)
	})
}
