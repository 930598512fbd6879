package proxy_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

func TestOneBadReplicaCostsNoSlowAnswer(t *testing.T) {
	bad := vllm.Config{Script: func(c *vllm.Call) { c.Error(http.StatusInternalServerError, "broken") }}
	run(t, "", replicas{bad, {Gap: time.Second}}, func(g *rig) {
		requests := g.chats(100, 20, 9)
		for i := range requests {
			requests[i] = requests[i].whole()
		}
		g.mustAll(requests)
	})
}

func TestPrefillMayOutlastTheStallTimeout(t *testing.T) {
	run(t, "timeouts: {first_token: 30s, stall: 1s}", equal(3, vllm.Config{Prefill: 100 * ms}), func(g *rig) {
		g.must(chat(g.text(100), 5))
		same(g, "attempts", len(g.calls("")), 1)
	})
}

func TestEngineErrorBeforeALateDeath(t *testing.T) {
	run(t, "", equal(6, fragile(func(c *vllm.Call) { c.Fail(); time.AfterFunc(200*ms, c.Replica.Kill) })), func(g *rig) {
		insist(g, chat(lethal, 10))
		between(g, "dead replicas", g.dead(), 1, 2)
	})
}

func TestLethalSettingSparesThePlainPrompt(t *testing.T) {
	run(t, "", equal(4, vllm.Config{Script: func(c *vllm.Call) {
		if strings.Contains(string(c.Body), "logit_bias") {
			kill(c)
		}
		c.Answer()
	}}), func(g *rig) {
		same(g, "status", g.do(chat("hello", 5).with("logit_bias", map[string]int{"1": 1})).status, http.StatusUnprocessableEntity)
		g.must(chat("hello", 5))
	})
}

func TestStreamGoesOnPast(t *testing.T) {
	busy := func(c *vllm.Call) { c.Error(http.StatusServiceUnavailable, "The engine is currently busy") }
	done := func(c *vllm.Call) { c.Write("data: [DONE]\n\n") }
	each(t, map[string][]script{
		"a busy survivor":       {after(3, kill), busy, busy, busy},
		"[DONE] with no finish": {after(3, done)},
		"two deaths":            {after(10, kill), after(10, kill)},
		"a comment":             {func(c *vllm.Call) { c.Write(": ping\n\n"); kill(c) }},
	}, func(t *testing.T, faults []script) {
		var calls atomic.Int64
		run(t, "", equal(3, vllm.Config{Script: func(c *vllm.Call) {
			if i := int(calls.Add(1)); i <= len(faults) {
				faults[i-1](c)
			} else {
				c.Answer()
			}
		}}), func(g *rig) {
			same(g, "the text", g.must(chat("hello", 30)).text, vllm.Words(30))
		})
	})
}

func TestDrainsAndStreamsOutliveTheList(t *testing.T) {
	pool := func(backends ...int) (text string) {
		for _, i := range backends {
			text += fmt.Sprintf(`"http://r%d:8000",`, i)
		}
		return "pools: [{name: main, backends: [" + text + "]}]"
	}
	run(t, pool(0), equal(2, vllm.Config{Gap: time.Second}), func(g *rig) {
		stream := g.send(chat("hello", 10))
		g.pass(time.Second)
		g.admin(http.MethodPost, "/api/replicas/main/drain")
		for _, settings := range []string{pool(1), pool(0, 1)} {
			same(g, "the reload's error", g.gateway.Reload(g.settings(settings)), nil)
		}
		same(g, "in flight on the replica that came back", g.status(g.replicas[0]).InFlight, 1)
		same(g, "the newcomer", g.status(g.replicas[1]).State, "draining")
		g.finish(stream)
	})
}

func TestHungReplicaIsEjectedThoughItsCountersMove(t *testing.T) {
	var scrapes atomic.Int64
	hung := vllm.Config{Script: (*vllm.Call).Hang, Routes: routes{"/metrics": func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "vllm:prompt_tokens_total", scrapes.Add(1))
	}}}
	run(t, "timeouts: {first_token: 3s}", replicas{hung, {}}, func(g *rig) {
		g.mustAll(g.chats(12, 20, 10))
		same(g, "the hung replica", g.status(g.replicas[0]).State, "down")
	})
}
