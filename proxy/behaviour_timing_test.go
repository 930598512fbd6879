package proxy_test

import (
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestRoleIsNoToken(t *testing.T) {
	run(t, "", replicas{{Script: func(c *vllm.Call) {
		c.Sleep(5 * ms)
		c.Role()
		c.Write(": ping\n\n")
		c.Sleep(195 * ms)
		c.Delta(`{"content":"text"}`)
		c.Answer()
	}}}, func(g *rig) {
		same(g, "ttft_ms", g.record(g.must(chat("hello", 5))).TTFT, 200)
		same(g, "the histogram's sum", g.metric("gen_ai_server_time_to_first_token_seconds_sum"), 0.2)
	})
}

func TestReasoningIsOutput(t *testing.T) {
	each(t, map[string]string{"new name": "reasoning", "old name": "reasoning_content"}, func(t *testing.T, field string) {
		run(t, "", replicas{{Script: func(c *vllm.Call) {
			c.Sleep(100 * ms)
			c.Delta(`{"` + field + `":"hmm"}`)
			c.Sleep(1890 * ms)
			c.Answer()
		}}}, func(g *rig) {
			record := g.record(g.must(chat("hello", 5)))
			same(g, "ttft_ms", record.TTFT, 100)
			same(g, "answer_ms", record.Answer, 2000)
		})
	})
}

func TestChunksAreNotTokens(t *testing.T) {
	run(t, "", replicas{{TokensPerChunk: 4, Gap: 40 * ms}}, func(g *rig) {
		record := g.record(g.must(chat("hello", 400)))
		same(g, "mean_itl_ms", record.MeanITL, 40)
		between(g, "tpot_ms", record.TPOT, 9.9, 10)
		same(g, "gaps", g.metric("router_inter_token_latency_seconds_count"), 99)
		between(g, "their sum", g.metric("router_inter_token_latency_seconds_sum"), 3.959, 3.961)
		same(g, "output tokens", g.metric("gen_ai_client_token_usage_sum", `"output"`), 400)
	})
}

func TestLongRequestHasAFiniteBucket(t *testing.T) {
	run(t, "", replicas{{Gap: 10 * time.Second}}, func(g *rig) {
		g.must(chat("hello", 31))
		const name = "gen_ai_server_request_duration_seconds"
		between(g, "the duration", g.metric(name+"_sum"), 300, 300.1)
		between(g, "finite buckets that hold it", g.metric(name+"_bucket")-g.metric(name+"_bucket", `le="+Inf"`), 1, 10)
	})
}

func TestErrorEventIsAFailureWithoutLatency(t *testing.T) {
	run(t, "", replicas{{Script: after(2, (*vllm.Call).Fail)}}, func(g *rig) {
		broken(g, g.do(chat("hello", 10).with("n", 2)), vllm.Words(2))
		same(g, "failed requests", g.metric("router_requests_total", `outcome="failed"`), 1)
		for _, name := range []string{"gen_ai_server_request_duration", "gen_ai_server_time_to_first_token", "gen_ai_server_time_per_output_token", "router_inter_token_latency"} {
			same(g, name, g.metric(name+"_seconds_count"), 0)
		}
	})
}

func TestQueueTimeCountsAgainstTheObjective(t *testing.T) {
	run(t, "limits: {replica_concurrency: 1}\nrouting: {slo: {ttft: 500ms}}", equal(1, vllm.Config{}), func(g *rig) {
		replies := g.mustAll(g.chats(2, 10, 101))
		between(g, "the later ttft_ms", max(g.record(replies[0]).TTFT, g.record(replies[1]).TTFT), 1000, 1001)
		between(g, "seconds queued", g.metric("router_queue_duration_seconds_sum"), 1, 1.001)
		same(g, "objectives met", g.metric("router_objectives_met_total"), 1)
	})
}
