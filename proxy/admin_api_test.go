package proxy_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/status"
)

func TestRequestsAreFilteredAndPaged(t *testing.T) {
	run(t, stableAnd("")+"tenants: [{name: a, keys: [a]}, {name: b, keys: [b]}]", replicas{{}, {Model: "other"}}, func(g *rig) {
		q := chat("hello", 1)
		for i, q := range []request{q.key("a"), q.key("b"), q.key("a").with("model", "other"), q.key("a").with("model", "none"), q.key("a")} {
			g.do(q.header("X-Request-Id", fmt.Sprint(i)))
			g.pass(ms)
		}
		for query, want := range map[string]string{
			"limit=2": "43|21|0", "tenant=a&limit=2": "43|20", "tenant=a&tenant=b&model=llama": "410", "pool=next": "2", "outcome=client_error": "3", "tenant=c": "",
		} {
			var pages []string
			for next := "?" + query; next != ""; {
				r, ids := g.admin(http.MethodGet, "/api/requests"+next), ""
				var page []status.Request
				same(g, "the error of decoding", json.Unmarshal([]byte(r.body), &page), nil)
				for _, r := range page {
					ids += r.ID
				}
				pages = append(pages, ids)
				next, _, _ = strings.Cut(strings.TrimPrefix(r.header.Get("Link"), "<"), ">")
			}
			same(g, query, strings.Join(pages, "|"), want)
		}
		for query, named := range map[string]string{"tennant=a": "tennant", "outcome=fine": "client_error", "before=x": "before", "tenant=%zz": "malformed"} {
			g.refused(g.admin(http.MethodGet, "/api/requests?"+query), http.StatusBadRequest, named)
		}
	})
}

func TestTheConfigurationInForceIsShownWithoutSecrets(t *testing.T) {
	const settings = `cluster: {valkey: 'valkey://:hunter2@valkey'}
pools: [{name: a, backends: ['http://r0:8000'], api_key: hunter2, share: 5%}]
routing: {slo: {models: {llama: {ttft: 2s}}}}
aliases: {chat: {z: 90, llama: 10}}
tenants: [{name: t, keys: [{key: hunter2, expires: 2030-01-31}], tokens_per_day: 9}]`
	run(t, settings, replicas{{APIKey: "hunter2"}}, func(g *rig) {
		body := g.admin(http.MethodGet, "/api/config").body
		same(g, "a secret is shown", strings.Contains(body, "hunter2"), false)
		for _, want := range []string{
			`"api_key":"\u003chidden\u003e"`, `"share":0.05`, `"first_token":"5m0s"`, `"fp8_min_tokens":"auto"`, `"models":{"llama":{"ttft":"2s"}}`,
			`"chat":{"z":90,"llama":10}`, `"expires":"2030-01-31T00:00:00Z","id":"f52fbd32b2b3"`, `"tokens_per_day":9`,
		} {
			same(g, want+" is in "+body, strings.Contains(body, want), true)
		}
	})
}
