package proxy_test

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

var blind = routes{"/metrics": vllm.Fixed(500, "")}

func TestKVUsageUnderAnyName(t *testing.T) {
	const current, old = "vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"
	each(t, map[string][]string{"new": {current}, "old": {old}, "both": {current, old}, "neither": {}}, func(t *testing.T, names []string) {
		run(t, "", replicas{{KVUsageNames: names, Load: &vllm.Load{KVUsage: 0.4}}}, func(g *rig) {
			g.pass(5 * time.Second)
			usage, warnings := g.status(g.replicas[0]).KVUsage, regexp.MustCompile(`WARN.*KV`).FindAllString(g.log.String(), -1)
			same(g, "kv_usage is known", usage != nil, len(names) > 0)
			if usage != nil {
				same(g, "kv_usage", *usage, 0.4)
			}
			same(g, "warnings", len(warnings), max(0, 1-len(names)))
		})
	})
}

func TestBlindIsNotIdle(t *testing.T) {
	busy := vllm.Config{Load: &vllm.Load{Running: 40, KVUsage: 0.6}}
	run(t, "", replicas{{Routes: blind}, busy, busy}, func(g *rig) {
		g.mustAll(g.chats(60, 200, 10))
		between(g, "the blind replica's share of 60", g.shares()[0], 0, 30)
	})
}

func TestLostSignalTurnsUnknown(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		g.replicas[0].Update(func(c *vllm.Config) { c.Routes = blind })
		g.pass(15 * time.Second)
		if s := g.status(g.replicas[0]); s.KVUsage != nil || s.Waiting != nil || s.State != "healthy" {
			g.Errorf("got %+v", s)
		}
	})
}

func TestServesWithoutMetrics(t *testing.T) {
	each(t, map[string]routes{"error": blind, "silence": {"/metrics": vllm.Silent}}, func(t *testing.T, broken routes) {
		run(t, "", equal(2, vllm.Config{Routes: broken}), func(g *rig) {
			g.pass(2 * time.Second)
			g.mustAll(g.chats(40, 200, 10))
			between(g, "a replica's share of 40", g.shares()[0], 17, 23)
		})
	})
}

func TestReplicasSeeOnlyTheirKey(t *testing.T) {
	const settings = "pools: [{name: main, api_key: pool-key, backends: ['http://r0:8000', 'http://r1:8000']}]\ntenants: [{name: a, keys: [tenant-key]}]"
	run(t, settings, equal(2, vllm.Config{APIKey: "pool-key", Script: first(after(3, (*vllm.Call).Fail))}), func(g *rig) {
		g.must(chat("hello", 8).key("tenant-key").header("X-Api-Key", "tenant-key").header("Api-Key", "tenant-key"))
		for _, r := range slices.Concat(g.replicas[0].Requests(), g.replicas[1].Requests()) {
			if !slices.Equal(r.Header.Values("Authorization"), []string{"Bearer pool-key"}) || strings.Contains(fmt.Sprint(r.Header), "tenant-key") {
				g.Fatalf("%s came with %v", r.Path, r.Header)
			}
		}
	})
}

func TestClientsKeyPassesWhenThereIsNoOther(t *testing.T) {
	run(t, "", equal(2, vllm.Config{APIKey: "own-key"}), func(g *rig) {
		g.must(chat("hello", 4).key("own-key"))
		same(g, "the status for a wrong key", g.do(chat("hello", 4).key("wrong")).status, http.StatusUnauthorized)
		same(g, "healthy replicas", g.metric("router_replica_state", `state="healthy"`), 2)
	})
}

func TestModelsAreMergedAndRouted(t *testing.T) {
	run(t, "aliases: {chat: other}", replicas{{Adapters: []string{"lora"}}, {}, {Model: "other"}}, func(g *rig) {
		listing := g.do(request{method: http.MethodGet, path: "/v1/models"}).body
		for _, model := range []string{vllm.Model, "lora", "other", "chat"} {
			same(g, "entries for "+model, strings.Count(listing, `"id":"`+model+`"`), 1)
		}
		g.mustAll([]request{chat("a", 2).with("model", "lora"), chat("b", 2).with("model", "other"), chat("c", 2).with("model", "chat")})
		same(g, "shares", fmt.Sprint(g.shares()), "[1 0 2]")

		g.replicas[1].Update(func(c *vllm.Config) { c.Adapters = []string{"later"} })
		g.pass(6 * time.Second)
		g.must(chat("d", 2).with("model", "later"))
	})
}

func TestReplicasAreDescribed(t *testing.T) {
	run(t, "", replicas{{CacheDtype: "fp8_e4m3", MaxModelLen: 4096, KVTokens: 9000, Load: &vllm.Load{Waiting: 3}}}, func(g *rig) {
		s := g.status(g.replicas[0])
		if s.KVTokens == nil || s.Waiting == nil {
			g.Fatalf("got %+v", s)
		}
		same(g, "the entry", fmt.Sprintln(s.Pool, s.Precision, s.State, s.MaxModelLen, *s.KVTokens, *s.Waiting), "fp8 fp8 healthy 4096 9000 3\n")
		same(g, "X-Router-Replica", g.must(chat("hello", 2)).header.Get("X-Router-Replica"), s.ID)
		same(g, "the id shows the address", strings.Contains(s.ID, "r0:"), false)
	})
}
