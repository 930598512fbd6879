package proxy_test

import (
	"net/http"
	"strings"
	"testing"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestAnOfferOfAWebSocketIsTurnedToHTTP(t *testing.T) {
	run(t, "", equal(1, vllm.Config{}), func(g *rig) {
		offer := func(path string) *reply {
			return g.exchangeText("GET " + path + " HTTP/1.1\r\nHost: gateway\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\n")
		}
		g.refused(offer(responsesPath+"?model=llama"), http.StatusUpgradeRequired, "post /v1/responses")
		g.refused(offer("/v1/realtime"), http.StatusNotFound)
		g.must(chat("hello", 2).header("Upgrade", "websocket"))
	})
}

func TestAWildcardAliasTakesOnlyNamesThatNothingElseHas(t *testing.T) {
	const settings = `
aliases:
  claude-*: llama
  claude-*-haiku-*: small
  claude-exact: small
  "*-mini": {small: 1}
  l*: small
tenants:
  - {name: all, keys: [all]}
  - {name: some, keys: [some], models: [llama]}
`
	run(t, settings, replicas{{}, {Model: "small"}}, func(g *rig) {
		for asked, want := range map[string]string{
			"claude-opus-5-6": "llama", "claude-": "llama", "claude-3-haiku-1": "small", "claude-haiku-1": "llama", "claude-exact": "small",
			"org/gpt-mini": "small", "llama": "llama", "lama": "small",
		} {
			prompt := g.text(10)
			g.must(chat(prompt, 2).with("model", asked).key("all"))
			same(g, "the model for "+asked, g.calls(prompt)[0].Model, want)
		}
		g.refused(g.do(chat("hello", 2).with("model", "my-claude-1").key("all")), http.StatusNotFound)
		g.must(chat("hello", 2).with("model", "claude-opus").key("some"))
		g.refused(g.do(chat("hello", 2).with("model", "claude-3-haiku-1").key("some")), http.StatusForbidden)
		list := g.expect(request{method: http.MethodGet, path: "/v1/models"}.key("all"), http.StatusOK, "claude-exact")
		same(g, "a wildcard is listed", strings.Contains(list.body, "*"), false)
	})
}

func TestAWildcardLeavesAnEmptyPoolItsModel(t *testing.T) {
	const settings = `
pools: [{name: a, backends: ["http://r0:8000"]}, {name: b, models: [big], backends: ["http://r1:8000"]}]
aliases: {"*": llama}
timeouts: {first_token: 1s}
`
	run(t, settings, equal(1, vllm.Config{}), func(g *rig) {
		g.must(chat("hello", 2).with("model", "any"))
		same(g, "another model answered", g.do(chat("hello", 2).with("model", "big")).ok(), false)
	})
}

// messagesFleet answers every Messages request at once, and reports no usage.
func messagesFleet(n int) replicas {
	return equal(n, vllm.Config{Routes: routes{messagesPath: vllm.Fixed(200, `{"type":"message","content":[],"stop_reason":"end_turn"}`)}})
}

func (g *rig) predictedHit(q request) int {
	r := g.expect(q, http.StatusOK)
	return adminJSON[struct {
		Tokens int `json:"predicted_cached_tokens"`
	}](g, "/api/requests/"+r.header.Get("X-Request-Id")).Tokens
}

func TestAHitIsExpectedAcrossBillingBlocksButNotAcrossEfforts(t *testing.T) {
	run(t, "", messagesFleet(4), func(g *rig) {
		rules, task := g.text(600), g.text(3000)
		turn := func(mark, effort string) request {
			return request{path: messagesPath, members: object{
				"model": vllm.Model, "max_tokens": 5, "messages": []message{{"user", task}}, "output_config": object{"effort": effort},
				"system": []object{{"type": "text", "text": "x-anthropic-billing-header: cch=" + mark}, {"type": "text", "text": rules}},
			}}
		}
		same(g, "the first turn's hit", g.predictedHit(turn("aaaaa", "low")), 0)
		between(g, "the hit under a new billing block", g.predictedHit(turn("bbbbb", "low")), 2000, 10_000)
		same(g, "the hit under a new effort", g.predictedHit(turn("bbbbb", "high")), 0)
	})
}
