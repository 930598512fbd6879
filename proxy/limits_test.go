package proxy_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/config"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/valkeytest"
)

func TestAHighMaxTokensIsNotReserved(t *testing.T) {
	run(t, "tenants: [{name: a, keys: [k], tokens_per_minute: 20000}]", replicas{{Answer: vllm.Words(20)}}, func(g *rig) {
		g.mustAll([]request{chat("one", 32000).key("k"), chat("two", 32000).key("k"), chat("three", 32000).key("k")})
		g.must(chat(g.text(15000), 1).key("k"))
		g.expect(chat(g.text(15000), 1).key("k"), http.StatusTooManyRequests)
	})
}

func TestRevokedKeysStopWorking(t *testing.T) {
	each(t, map[string]string{"alone": "", "beside a mistake": "colour: red", "in a file that is no YAML": "{{", "beside what needs a restart": "listen: ':1'"}, func(t *testing.T, mistake string) {
		keys := filepath.Join(t.TempDir(), "keys")
		settings := fmt.Sprintf("pools: [{backends: ['http://r0:8000']}]\ntenants: [{name: a, keys_file: %q, isolate_cache: true}, {name: b, keys: [other]}]\n", keys)
		(&rig{T: t}).writeFile(keys, "last\n")
		run(t, settings, equal(1, vllm.Config{}), func(g *rig) {
			q := chat("hello", 1)
			g.must(q.key("last"))
			g.writeFile(keys, "# revoked\n")
			err := g.gateway.ReloadFrom(func() (config.Config, error) {
				return config.Parse("settings", []byte(settings+mistake), config.Overrides{})
			})
			same(g, "the reload is refused", err != nil, mistake != "")
			same(g, "the status tells of the revocation", strings.Contains(g.overview().ReloadError, "revoked all the same"), mistake != "")
			g.expect(q.key("last"), http.StatusUnauthorized)
			g.expect(q, http.StatusUnauthorized)
			g.must(q.key("other"))
		})
	})
}

func TestAKeyExpires(t *testing.T) {
	run(t, "tenants: [{name: a, keys: [lasting, {key: passing, expires: '2000-01-01T00:01:00Z'}]}]", equal(1, vllm.Config{}), func(g *rig) {
		g.must(chat("hello", 1).key("passing"))
		g.pass(time.Minute)
		g.refused(g.do(chat("hello", 1).key("passing")), http.StatusUnauthorized, "expired")
		g.must(chat("hello", 1).key("lasting"))
	})
}

func TestTheRateOfRequestsHoldsAcrossACluster(t *testing.T) {
	runCluster(t, "tenants: [{name: a, keys: [k], requests_per_minute: 3}]", equal(1, vllm.Config{}), func(c *crew, other *mate) {
		q := chat("hello", 1).key("k")
		c.mustAll([]request{q, q, other.via(q)})
		c.pass(100 * ms)
		same(c.rig, "Retry-After", c.expect(other.via(q), http.StatusTooManyRequests, "3 requests a minute").header.Get("Retry-After"), "20")
		c.pass(20 * time.Second)
		c.must(other.via(q))
	})
}

func TestABudgetHoldsAcrossAClusterAndItsRestarts(t *testing.T) {
	runCluster(t, "tenants: [{name: a, keys: [k], tokens_per_day: 1000}]", equal(1, vllm.Config{}), func(c *crew, other *mate) {
		q := chat(c.rig.text(400), 1).key("k")
		c.mustAll([]request{q, other.via(q)})
		other.leave()
		c.valkey.Kill()
		c.valkey = valkeytest.Serve(c.network.Listen(valkeyAddress))
		third := c.join()
		c.pass(5 * time.Second)
		c.must(third.via(q))
		c.pass(time.Second)
		for _, q := range []request{q, third.via(q)} {
			r := c.expect(q, http.StatusTooManyRequests, "budget_exceeded", "2000-01-02T00:00:00Z")
			same(c.rig, "X-Should-Retry", r.header.Get("X-Should-Retry"), "false")
		}
	})
}

func TestABudgetSurvivesARestart(t *testing.T) {
	settings := fmt.Sprintf("usage: {dir: %q}\ntenants: [{name: a, keys: [k], tokens_per_month: 1000}]", t.TempDir())
	for _, want := range []int{http.StatusOK, http.StatusOK, http.StatusOK, http.StatusTooManyRequests} {
		run(t, settings, equal(1, vllm.Config{}), func(g *rig) { g.expect(chat(g.text(400), 1).key("k"), want) })
	}
}
