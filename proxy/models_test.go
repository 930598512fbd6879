package proxy_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

const canary = "aliases: {chat: {llama: 75, next: 25}}"

func TestSplitFollowsWeightsAndKeepsConversations(t *testing.T) {
	run(t, canary, replicas{{}, {Model: "next"}}, func(g *rig) {
		ask := func(q request) string { return g.must(q.with("model", "chat")).header.Get("X-Router-Replica") }
		for range 100 {
			ask(chat("", 1).with("messages", []message{{"system", "shared"}, {"user", g.text(5)}}))
		}
		between(g, "the canary's share", g.shares()[1], 15, 35)
		for i := range 10 {
			opening := []message{{"user", g.text(5)}}
			later := []message{opening[0], {"assistant", "yes"}, {"user", g.text(5)}}
			same(g, "the second turn", ask(chat("", 1).with("messages", later)), ask(chat("", 1).with("messages", opening)))
			session := fmt.Sprint("session-", i)
			same(g, "a session", ask(chat(g.text(5), 1).header("X-Session-Id", session)), ask(chat(g.text(5), 1).header("X-Session-Id", session)))
		}
		g.expect(get("/v1/models"), http.StatusOK, `"id":"chat"`)
	})
}

func TestSplitKeepsAResponsesFollowUps(t *testing.T) {
	run(t, canary, replicas{keeper("0", vllm.Config{}), keeper("1", vllm.Config{Model: "next"})}, func(g *rig) {
		q := post(responsesPath, object{"input": "hello"}).with("model", "chat")
		id := g.respond(q)
		for range 12 {
			same(g, "the replica's response", g.respond(q.with("previous_response_id", id).with("input", g.text(5))), id)
		}
	})
}

func TestAliasReachesEveryKindOfBody(t *testing.T) {
	const audio = "/v1/audio/transcriptions"
	run(t, "aliases: {small: llama}", equal(1, vllm.Config{}), func(g *rig) {
		done := vllm.Fixed(http.StatusOK, "{}")
		tap := g.tap(vllm.Config{Routes: routes{audio: done, "/detokenize": done}})
		g.expect(upload(audio, "small"), http.StatusOK)
		g.heard(tap, upload(audio, vllm.Model).raw, true)
		g.expect(post("/detokenize", object{}).with("model", "small"), http.StatusOK)
		g.heard(tap, `{"model":"llama"}`, true)
	})
}

func TestDataParallelEnginesAreTargets(t *testing.T) {
	engines := func(usage ...float64) routes {
		var page strings.Builder
		for rank, kv := range usage {
			fmt.Fprintf(&page, "vllm:num_requests_running{engine=\"%d\"} %.0f\nvllm:kv_cache_usage_perc{engine=\"%[1]d\"} %[3]g\n", rank, 40*kv, kv)
			fmt.Fprintf(&page, "vllm:cache_config_info{engine=\"%d\",cache_dtype=\"auto\",kv_cache_size_tokens=\"100000\"} 1\n", rank)
		}
		return routes{"/metrics": vllm.Fixed(http.StatusOK, page.String())}
	}
	run(t, "", replicas{{Routes: engines(0, 0)}}, func(g *rig) {
		ranks := func(requests []request) (all string) {
			g.replicas[0].Forget()
			g.mustAll(requests)
			for _, c := range g.calls("") {
				all += strings.Join(c.Header.Values("X-Data-Parallel-Rank"), ",")
			}
			return all
		}
		burst := g.chats(8, 1000, 5)
		between(g, "a burst's share of rank 1", strings.Count(ranks(burst), "1"), 3, 5)
		for range 4 {
			q := chat(g.text(1000), 1)
			same(g, "the rank of a repeated prompt", ranks([]request{q}), ranks([]request{q.header("X-data-parallel-rank", "7")}))
		}
		g.replicas[0].Update(func(c *vllm.Config) { c.Routes = engines(0.99, 0) })
		g.pass(5 * time.Second)
		same(g, "ranks while the first is full", ranks(g.chats(2, 4000, 1)), "11")

		g.replicas[0].Update(func(c *vllm.Config) { c.Routes = nil })
		g.replicas[0].Restart()
		g.pass(10 * time.Second)
		same(g, "ranks once it has one engine", ranks(burst[:2]), "")
	})
}

func TestLlamaCppIsBalancedOnTheRoutersCounts(t *testing.T) {
	llamaCpp := vllm.Config{Routes: routes{
		"/metrics":   vllm.Fixed(http.StatusNotImplemented, `{"error":{"code":501,"message":"This server does not support metrics endpoint."}}`),
		"/health":    vllm.Fixed(http.StatusOK, `{"status":"ok"}`),
		"/v1/models": vllm.Fixed(http.StatusOK, `{"object":"list","data":[{"id":"llama","owned_by":"llamacpp","meta":{"n_ctx_train":8192}}]}`),
	}}
	run(t, "", equal(2, llamaCpp), func(g *rig) {
		g.mustAll(g.chats(10, 200, 5))
		between(g, "the first one's share", g.shares()[0], 4, 6)
	})
}
