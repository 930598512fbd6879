package proxy_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestANewGatewaySeesRequestsFromBeforeItJoined(t *testing.T) {
	runCluster(t, "", equal(1, vllm.Config{}), func(c *crew, other *mate) {
		streams := []*exchange{c.send(chat(c.rig.text(50), 500)), c.send(other.via(chat(c.rig.text(50), 500).whole()))}
		c.pass(time.Second)
		newcomer := c.join()
		c.pass(50 * ms)
		newcomer.operate(http.MethodGet, "/api/replicas", `"in_flight_elsewhere":2`)
		c.finish(streams...)
		c.pass(50 * ms)
		newcomer.operate(http.MethodGet, "/api/replicas", `"in_flight_elsewhere":0`)
	})
}

func TestAReplicaThatReturnsIsNotDrainedByOldNews(t *testing.T) {
	const both, one = `pools: [{name: a, backends: ["http://r0:8000", "http://r1:8000"]}]`, `pools: [{name: a, backends: ["http://r0:8000"]}]`
	runCluster(t, both, equal(2, vllm.Config{}), func(c *crew, other *mate) {
		reload := func(pools string) {
			same(c.rig, "a reload", c.gateway.Reload(c.settings(clustered+pools)), nil)
			c.pass(time.Second)
		}
		other.operate(http.MethodPost, "/api/replicas/r1:8000/drain")
		c.pass(50 * ms)
		reload(one)
		other.operate(http.MethodGet, "/api/replicas", `"draining"`) // It is slower to drop the replica.
		other.leave()
		reload(both)
		same(c.rig, "its state", c.ownReplica(1).State, "healthy")
		newcomer := c.join()
		c.pass(time.Second)
		for _, s := range []request{{address: adminAddress}, {address: newcomer.adminAddress}} {
			s.method, s.path = http.MethodGet, "/api/replicas"
			same(c.rig, "a gateway has it draining", strings.Contains(c.expect(s, http.StatusOK).body, `"draining"`), false)
		}
	})
}
