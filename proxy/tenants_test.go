package proxy_test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestKeysInEveryForm(t *testing.T) {
	file := filepath.Join(t.TempDir(), "keys")
	if err := os.WriteFile(file, []byte("\ufeff# staff\r\nfiled-key\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	digest := fmt.Sprintf("sha256:%X", sha256.Sum256([]byte("hashed-key")))
	run(t, fmt.Sprintf("tenants: [{name: a, keys: [plain-key, %q], keys_file: %q}]", digest, file), equal(1, vllm.Config{}), func(g *rig) {
		tap, q := g.tap(vllm.Config{}), chat("hello", 1)
		for _, key := range []string{"plain-key", "hashed-key", "filed-key"} {
			g.mustAll([]request{q.key(key), q.header("x-api-key", key)})
			g.heard(tap, key, false)
			same(g, "the key is in the log", strings.Contains(g.log.String(), key), false)
		}
		for _, wrong := range []request{q.key(digest), q.key(""), q.key("# staff"), q.header("Authorization", "Basic plain-key")} {
			g.refused(g.do(wrong), http.StatusUnauthorized, "key")
		}
	})
}

func TestClientsKeyDecidesOnALockedFleet(t *testing.T) {
	run(t, "", replicas{{APIKey: "theirs", Routes: routes{messagesPath: vllm.Fixed(http.StatusOK, "{}")}}}, func(g *rig) {
		for _, q := range []request{get("/v1/models"), post(messagesPath, object{})} {
			g.expect(q.key("theirs"), http.StatusOK)
			g.expect(q.key("wrong"), http.StatusUnauthorized, `{"error":"Unauthorized"}`)
		}
	})
}

func TestAllowedModels(t *testing.T) {
	const settings = "aliases: {chat: llama, tuned: adapter}\ntenants: [{name: a, keys: [k], models: [llama]}]"
	run(t, settings, replicas{{Adapters: []string{"adapter"}}}, func(g *rig) {
		q := chat("hello", 1).key("k")
		g.mustAll([]request{q, q.with("model", "chat")})
		for _, forbidden := range []request{
			q.with("model", "adapter"), q.with("model", "tuned"), q.with("model", "absent"), q.with("model", nil),
			rawChat(`{"model":"llama","mod\u0065l":"adapter"}`), post("/tokenize", object{}).with("model", "adapter"), upload("/v1/audio/translations", "adapter"),
		} {
			g.expect(forbidden.key("k"), http.StatusForbidden, "model_not_allowed")
		}
		list := g.expect(get("/v1/models").key("k"), http.StatusOK, `"id":"llama"`, `"id":"chat"`)
		same(g, "models listed", strings.Count(list.body, `"id"`), 2)
	})
}

const rated = "tenants: [{name: a, keys: [k], tokens_per_minute: 600}, {name: b, keys: [free]}]"

func TestTokenRate(t *testing.T) {
	run(t, rated, equal(1, vllm.Config{}), func(g *rig) {
		q := chat(g.text(390), 10).key("k")
		r := g.must(q)
		same(g, "the headers", fmt.Sprint(r.header["X-Ratelimit-Limit-Tokens"], r.header["X-Ratelimit-Remaining-Tokens"], r.header["X-Ratelimit-Reset-Tokens"]), "[600] [200] [40s]")
		r = g.expect(q, http.StatusTooManyRequests, "rate_limit_exceeded")
		g.must(q.key("free"))
		if err := g.gateway.Reload(g.settings(rated)); err != nil {
			g.Fatal(err)
		}
		wait, _ := strconv.Atoi(r.header.Get("Retry-After"))
		g.pass(time.Duration(wait-2) * time.Second)
		g.expect(q, http.StatusTooManyRequests)
		g.pass(2 * time.Second)
		g.must(q)
		g.pass(time.Minute)
		g.must(chat(g.text(1000), 1).key("k")) // more than a minute's worth, which is then owed
		g.pass(30 * time.Second)
		g.expect(chat("hello", 1).key("k"), http.StatusTooManyRequests)
	})
}

func TestTokenRateChargesWhatWasUsed(t *testing.T) {
	type charge struct {
		request request
		tokens  int
	}
	prompt := vllm.Text(1, 100)
	each(t, map[string]charge{
		"a short answer":          {chat(prompt, 400), 106},
		"a refusal":               {chat(prompt, 400).with("min_tokens", 500), 0},
		"counting":                {post("/tokenize", object{"prompt": prompt}), 0},
		"a background response":   {post(responsesPath, object{"input": prompt, "max_output_tokens": 400, "background": true}), 500},
		"an answer with no limit": {chat(prompt, 1).with("max_tokens", nil), 106},
	}, func(t *testing.T, c charge) {
		queued := routes{responsesPath: vllm.Fixed(http.StatusOK, `{"id":"resp_1","status":"queued","usage":null}`)}
		run(t, rated, replicas{{Answer: vllm.Words(2), Routes: queued}}, func(g *rig) {
			g.do(c.request.key("k"))
			g.pass(ms)
			left, _ := strconv.Atoi(g.must(chat("a", 1).key("k")).header.Get("X-Ratelimit-Remaining-Tokens"))
			between(g, "tokens charged", 599-left, c.tokens-1, c.tokens+1)
		})
	})
}

func TestAFailureCostsNoTokens(t *testing.T) {
	run(t, rated, replicas{{Script: func(c *vllm.Call) { c.Error(500, "broken") }}}, func(g *rig) {
		for range 3 {
			g.expect(chat(g.text(400), 1).key("k"), http.StatusInternalServerError)
		}
	})
}

func TestAPlaceIsFreeOnceTheClientHasItsAnswer(t *testing.T) {
	slowToClose := vllm.Config{Script: func(c *vllm.Call) { c.Answer(); c.Sleep(20 * ms) }}
	for _, limit := range []string{"tenants: [{name: a, keys: [k], max_concurrency: 1}]", "limits: {replica_concurrency: 1, queue: 0}"} {
		run(t, limit, replicas{slowToClose}, func(g *rig) {
			for range 3 {
				conn := g.connect(strings.Replace(chat("hello", 2).wire("HTTP/1.1"), "\r\n", "\r\nX-Api-Key: k\r\n", 1))
				defer conn.Close()
				same(g, "the status", receive(bufio.NewReader(conn)).status, http.StatusOK)
			}
		})
	}
}

func TestIsolatedCacheIsSharedWithNoOne(t *testing.T) {
	const settings = "tenants: [{name: a, keys: [a, a2], isolate_cache: true}, {name: b, keys: [b], isolate_cache: true}, {name: c, keys: [c]}]"
	run(t, settings, equal(1, vllm.Config{}), func(g *rig) {
		q := chat(g.text(100), 1)
		salted := q.with("cache_salt", "mine")
		for i, step := range []struct {
			request request
			hits    bool
		}{
			{q.key("a"), false}, {q.key("a2"), true}, {q.key("b"), false}, {q.key("c"), false},
			{salted.key("a"), false}, {salted.key("a"), true}, {salted.key("b"), false}, {salted.key("c"), false},
		} {
			g.must(step.request)
			same(g, fmt.Sprint("a hit at step ", i), g.replicas[0].Calls()[i].CachedTokens > 0, step.hits)
		}
	})
}
