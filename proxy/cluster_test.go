package proxy_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/internal/valkeytest"
	"github.com/kvrouter/kvrouter/proxy"
)

const (
	valkeyAddress = "valkey:6379"
	clustered     = "cluster: {valkey: 'valkey://:hunter2@valkey'}\n"
)

// crew is a rig's gateway, with a Valkey and further gateways of the same settings.
type crew struct {
	*rig
	valkey *valkeytest.Fake
	text   string
	others []*mate
}

// mate is a further gateway.
type mate struct {
	*rig
	*proxy.Gateway
	address, adminAddress string
}

// runCluster starts Valkey after the first gateway, which must therefore find it by itself.
func runCluster(t *testing.T, settings string, fleet replicas, test func(*crew, *mate)) {
	t.Helper()
	run(t, clustered+settings, fleet, func(g *rig) {
		c := &crew{rig: g, valkey: valkeytest.Serve(g.network.Listen(valkeyAddress)), text: clustered + settings}
		defer func() {
			for _, m := range c.others {
				m.leave()
			}
			c.valkey.Kill()
		}()
		g.pass(2 * time.Second)
		test(c, c.join())
	})
}

func (c *crew) join() *mate {
	n := len(c.others)
	m := &mate{rig: c.rig, address: fmt.Sprint("gateway:", 9000+n), adminAddress: fmt.Sprint("127.0.0.1:", 9100+n)}
	var err error
	m.Gateway, err = proxy.New(c.settings(c.text), proxy.Options{Logger: slog.New(slog.NewTextHandler(&c.log, nil)), Dial: c.network.Dial})
	if err != nil {
		c.Fatal(err)
	}
	client, admin := c.network.Listen(m.address), c.network.Listen(m.adminAddress)
	go func() { _ = m.Serve(client, admin) }()
	c.others = append(c.others, m)
	return m
}

func (m *mate) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	_ = m.Shutdown(ctx)
}

func (m *mate) via(q request) request {
	q.address = m.address
	return q
}

func (m *mate) operate(method, path string, texts ...string) {
	m.Helper()
	m.expect(request{method: method, address: m.adminAddress, path: path}, http.StatusOK, texts...)
}

// ownReplica is the first gateway's view of replica i.
func (c *crew) ownReplica(i int) replicaStatus { return c.status(c.replicas[i]) }

func (c *crew) standing() status.Cluster {
	return *adminJSON[status.Status](c.rig, "/api/status").Cluster
}

func replicaOf(r *reply) string { return r.header.Get("X-Router-Replica") }

// openings returns requests that hashing alone would send to one replica, and where each went when sent at once.
func (c *crew) openings() (prompts []string, replies []*reply) {
	opening := c.rig.text(200)
	var requests []request
	for range 12 {
		prompts = append(prompts, opening+c.rig.text(3000))
		requests = append(requests, chat(prompts[len(prompts)-1], 50))
	}
	replies = c.mustAll(requests)
	between(c.rig, "the most on one replica", slices.Max(c.shares()), 3, 6)
	return prompts, replies
}

func TestClusterSharesPrefixesAndANewGatewayStartsWarm(t *testing.T) {
	runCluster(t, "", equal(4, vllm.Config{}), func(c *crew, other *mate) {
		prompts, first := c.openings()
		c.pass(100 * ms)
		followUp := func(m *mate, i int) {
			same(c.rig, "the follow-up's replica", replicaOf(c.must(m.via(chat(prompts[i]+" and then", 5)))), replicaOf(first[i]))
		}
		newcomer := c.join()
		for i := range prompts {
			followUp([]*mate{newcomer, other}[i%2], i)
		}
		same(c.rig, "standing", c.standing(), status.Cluster{Sharing: true, Peers: 2})
		if stored := c.valkey.Dump(); !strings.Contains(stored, "blocks") || strings.Contains(stored, prompts[0][:20]) {
			t.Errorf("Valkey holds %.500s", stored)
		}
	})
}

func TestClusterForgetsTheCacheOfAReplicaThatRestarted(t *testing.T) {
	runCluster(t, "", equal(1, vllm.Config{}), func(c *crew, _ *mate) {
		q := chat(c.rig.text(3000), 5)
		c.must(q)
		c.replicas[0].Kill()
		c.replicas[0].Restart()
		c.pass(10 * time.Second)
		newcomer := c.join()
		id := c.must(newcomer.via(q)).header.Get("X-Request-Id")
		c.pass(ms)
		newcomer.operate(http.MethodGet, "/api/requests/"+id, `"predicted_cached_tokens":0`)
	})
}

func TestClusterSharesLoadBetweenScrapes(t *testing.T) {
	runCluster(t, "limits: {replica_concurrency: 1}", equal(2, vllm.Config{}), func(c *crew, other *mate) {
		long := c.sendAll(c.chats(2, 100, 100))
		c.pass(20 * ms)
		other.operate(http.MethodGet, "/api/replicas", `"in_flight":0,"in_flight_elsewhere":1`)
		between(c.rig, "the wait for a replica", c.must(other.via(chat("hello", 1))).took, 900*ms, 1100*ms)
		c.finish(long...)
	})
}

func TestClusterSharesTenantLimits(t *testing.T) {
	const limits = "tenants: [{name: a, keys: [a], max_concurrency: 2}, {name: b, keys: [b], tokens_per_minute: 1500}]\n"
	runCluster(t, limits, equal(2, vllm.Config{}), func(c *crew, other *mate) {
		slow, large := chat("hello", 300).key("a"), chat(c.rig.text(1000), 5).key("b")
		streams := c.sendAll([]request{slow, other.via(slow)})
		c.must(large)
		newcomer := c.join()
		c.pass(20 * ms)
		for _, m := range []*mate{other, newcomer} {
			c.refused(c.do(m.via(slow)), http.StatusTooManyRequests, "under way")
			c.refused(c.do(m.via(large)), http.StatusTooManyRequests, "tokens a minute")
		}
		c.finish(streams...)
		c.pass(time.Minute)
		c.mustAll([]request{other.via(slow), other.via(slow), other.via(large)})
	})
}

func TestClusterCountsRequestsFromBeforeATenantHadLimits(t *testing.T) {
	runCluster(t, "tenants: [{name: a, keys: [a]}]", equal(1, vllm.Config{}), func(c *crew, other *mate) {
		q := chat("hello", 1).key("a")
		old := c.send(other.via(chat("hello", 300).key("a")))
		c.pass(20 * ms)
		c.text = clustered + "tenants: [{name: a, keys: [a], max_concurrency: 2}]"
		if err := other.Reload(c.settings(c.text)); err != nil {
			t.Fatal(err)
		}
		c.must(other.via(q))
		c.finish(old)
		newcomer := c.join()
		c.pass(20 * ms)
		c.mustAll([]request{newcomer.via(q), newcomer.via(q)})
	})
}

func TestClusterKeepsADebtFromAnOutage(t *testing.T) {
	runCluster(t, "tenants: [{name: b, keys: [b], tokens_per_minute: 1500}]", equal(1, vllm.Config{}), func(c *crew, other *mate) {
		large := chat(c.rig.text(1000), 5).key("b")
		c.valkey.Kill()
		c.pass(100 * ms)
		c.must(other.via(large))
		c.valkey = valkeytest.Serve(c.network.Listen(valkeyAddress))
		c.must(c.join().via(chat("hello", 1).key("b")))
		c.pass(3 * time.Second)
		c.refused(c.do(other.via(large)), http.StatusTooManyRequests, "tokens a minute")
	})
}

func TestClusterFindsAResponsesOwner(t *testing.T) {
	runCluster(t, tenants, replicas{keeper("0", vllm.Config{}), keeper("1", vllm.Config{})}, func(c *crew, other *mate) {
		create := post(responsesPath, object{"input": "hello", "stream": true}).key("chat-key")
		c.pass(20 * ms)
		id := c.respond(create)
		for _, m := range []*mate{other, c.join()} {
			c.expect(m.via(create.with("previous_response_id", id)), http.StatusOK, id)
			c.expect(m.via(get(responsesPath+"/"+id).key("other-key")), http.StatusNotFound, "response_not_found")
		}
	})
}

func TestClusterSharesDrainsAcrossAnOutage(t *testing.T) {
	runCluster(t, "", equal(2, vllm.Config{}), func(c *crew, other *mate) {
		target := "/api/replicas/" + c.ownReplica(0).ID
		other.operate(http.MethodPost, "/api/replicas/bf16/drain")
		other.operate(http.MethodPost, target+"/resume")
		c.pass(20 * ms)
		same(c.rig, "states", c.ownReplica(0).State+" "+c.ownReplica(1).State, "healthy draining")
		newcomer := c.join()
		for _, q := range c.chats(8, 100, 5) {
			same(c.rig, "the newcomer's choice", replicaOf(c.must(newcomer.via(q))), c.ownReplica(0).ID)
		}

		c.valkey.Kill()
		c.pass(time.Second)
		other.operate(http.MethodPost, "/api/replicas/bf16/resume")
		other.operate(http.MethodPost, target+"/drain")
		c.valkey = valkeytest.Serve(c.network.Listen(valkeyAddress))
		c.pass(3 * time.Second)
		same(c.rig, "states after the outage", c.ownReplica(0).State+" "+c.ownReplica(1).State, "draining healthy")
	})
}

func TestClusterSharesWhatIsContained(t *testing.T) {
	runCluster(t, "", equal(5, fragile(kill)), func(c *crew, other *mate) {
		insist(c.rig, chat(lethal, 10))
		c.pass(20 * ms)
		for _, m := range []*mate{other, c.join()} {
			same(c.rig, "the status class", c.do(m.via(chat(lethal, 10))).status/100, 4)
		}
		same(c.rig, "dead replicas", c.dead(), 2)
		other.operate(http.MethodDelete, "/api/quarantine")
		c.pass(15 * time.Second)
		same(c.rig, "entries", len(adminJSON[[]quarantineEntry](c.rig, "/api/quarantine")), 0)
	})
}

func TestGatewayCarriesOnAloneAndSaysSo(t *testing.T) {
	const limits = "limits: {replica_concurrency: 1}\ntenants: [{name: a, keys: [a], max_concurrency: 1}]\n"
	runCluster(t, limits, equal(1, vllm.Config{}), func(c *crew, other *mate) {
		elsewhere := c.send(other.via(chat("hello", 1000).key("a")))
		c.pass(20 * ms)
		c.valkey.Freeze(true)
		c.pass(4 * time.Second)
		between(c.rig, "a request's time", c.must(chat("hello", 1).key("a")).took, 0, 20*ms)
		if s := c.standing(); s.Sharing || s.Reason == "" || c.metric("router_cluster_sharing") != 0 {
			t.Errorf("standing: %+v", s)
		}
		c.valkey.Freeze(false)
		c.finish(elsewhere)
		same(c.rig, "standing", c.standing(), status.Cluster{Sharing: true, Peers: 1})
		other.leave()
		c.pass(5 * time.Second)
		same(c.rig, "peers", c.metric("router_cluster_peers"), 0)
		if log := c.log.String(); strings.Count(log, "carries on alone") != 3 || strings.Contains(log, "hunter2") {
			t.Error("want a warning at the start and one from each gateway at the outage, without the password")
		}
	})
}
