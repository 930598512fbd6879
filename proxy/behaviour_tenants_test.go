package proxy_test

import (
	"net/http"
	"slices"
	"testing"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

const tenants = `
tenants:
  - {name: chat, keys: [chat-key, spare-key]}
  - {name: other, keys: [other-key]}
  - {name: bulk, keys: [bulk-key], priority: batch}
  - {name: exact, keys: [exact-key], precision: bf16}
  - {name: small, keys: [small-key], max_concurrency: 2}
`

func (g *rig) sendAs(key string, requests []request) (all []*exchange) {
	for _, r := range requests {
		all = append(all, g.send(r.key(key)))
	}
	g.pass(ms)
	return all
}

func TestTenantsNeedAKey(t *testing.T) {
	run(t, tenants, equal(1, vllm.Config{}), func(g *rig) {
		for _, q := range []request{chat("hello", 2), chat("hello", 2).key("chat-ke"), {method: http.MethodGet, path: "/v1/models"}} {
			g.refused(g.do(q), http.StatusUnauthorized, "key")
		}
		same(g, "requests at the replica", g.shares()[0], 0)
		same(g, "/health", g.do(request{method: http.MethodGet, path: "/health"}).status, http.StatusOK)
		g.mustAll([]request{chat("hello", 2).key("chat-key"), chat("hello", 2).header("Authorization", "bearer spare-key")})
		same(g, "the key at the replica", g.calls("")[0].Header.Get("Authorization"), "")
	})
}

func TestTenantsPinCannotBeLoosened(t *testing.T) {
	run(t, tenants, replicas{{}, fp8}, func(g *rig) {
		long := chat(g.text(30_000), 2).key("exact-key")
		g.must(long)
		g.do(long.header("X-Router-Precision", "fp8"))
		g.replicas[0].Kill()
		g.refused(g.do(long), http.StatusServiceUnavailable, "bf16")
		same(g, "requests at the FP8 replica", g.shares()[1], 0)
	})
}

func TestInteractiveGoesBeforeBatch(t *testing.T) {
	run(t, tenants+"limits: {replica_concurrency: 1}", equal(1, vllm.Config{}), func(g *rig) {
		bulk := g.sendAs("bulk-key", g.chats(10, 20, 10))
		g.finish(g.sendAs("chat-key", []request{chat("urgent", 10)})...)
		g.finish(bulk...)
		same(g, "its place", slices.Index(g.calls(""), g.calls("urgent")[0]), 1)
	})
}

func TestTenantsShareFairly(t *testing.T) {
	run(t, tenants+"limits: {replica_concurrency: 1}", equal(1, vllm.Config{}), func(g *rig) {
		flood := g.sendAs("other-key", g.chats(30, 20, 10))
		g.finish(g.sendAs("chat-key", g.chats(3, 20, 10))...)
		between(g, "requests served until the small tenant was done", len(g.calls("")), 4, 9)
		g.finish(flood...)
	})
}

func TestTenantsConcurrencyIsLimited(t *testing.T) {
	run(t, tenants, equal(2, vllm.Config{}), func(g *rig) {
		all := g.sendAs("small-key", g.chats(6, 20, 100))
		same(g, "in flight", g.inFlight(), 2)
		between(g, "another tenant's time", g.must(chat("hello", 2).key("chat-key")).took, 0, 20*ms)
		for _, x := range all {
			if r := x.wait(); !r.ok() {
				g.refused(r, http.StatusTooManyRequests)
			}
		}
		g.finish(g.sendAs("small-key", g.chats(2, 20, 2))...)
	})
}
