package proxy_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/status"
)

func (g *rig) contained() int { return len(adminJSON[[]status.Entry](g, "/api/quarantine")) }

func TestADeathThatShowsLateIsContained(t *testing.T) {
	each(t, map[string]time.Duration{"200 ms": 200 * ms, "900 ms": 900 * ms}, func(t *testing.T, lag time.Duration) {
		generic := func(c *vllm.Call) { c.Error(http.StatusInternalServerError, "Internal server error") }
		run(t, "", equal(5, fragile(func(c *vllm.Call) {
			c.Replica.Update(func(c *vllm.Config) { c.Script = generic })
			time.AfterFunc(lag, c.Replica.Kill)
			generic(c)
		})), func(g *rig) {
			same(g, "the status", insist(g, chat(lethal, 10)).status, http.StatusUnprocessableEntity)
			same(g, "dead replicas", g.dead(), 2)
		})
	})
}

func TestALethalRequestAmidTrafficCostsTwoReplicas(t *testing.T) {
	each(t, map[string]script{
		"at once":         kill,
		"late in prefill": func(c *vllm.Call) { c.Sleep(700 * ms); kill(c) },
		"with an engine's error": func(c *vllm.Call) {
			c.Sleep(time.Duration(len(c.Salt)) * 30 * ms)
			c.Fail()
			time.AfterFunc(ms, c.Replica.Kill)
		},
	}, func(t *testing.T, die script) {
		c := fragile(die)
		c.Prefill, c.Gap = ms, 50*ms
		run(t, "", equal(6, c), func(g *rig) {
			var innocent []*exchange
			var guilty *exchange
			for i := range 200 {
				innocent = append(innocent, g.send(chat(g.text(200), 30)))
				if time.Sleep(50 * ms); i == 40 {
					guilty = g.send(chat(lethal, 10))
				}
			}
			g.finish(innocent...)
			same(g, "the status", guilty.wait().status, http.StatusUnprocessableEntity)
			same(g, "dead replicas", g.dead(), 2)
		})
	})
}

func TestReplicasStoppedInTurnBlameNoOne(t *testing.T) {
	for _, gap := range []time.Duration{200 * ms, 700 * ms, 1300 * ms, 2500 * ms} {
		run(t, "routing: {policy: round-robin}", equal(2, vllm.Config{Prefill: 20 * ms}), func(g *rig) {
			all := g.sendAll(g.chats(8, 200, 2))
			g.pass(400 * ms)
			for _, r := range g.replicas {
				r.Kill()
				time.AfterFunc(gap+2*time.Second, r.Restart)
				time.Sleep(gap)
			}
			g.finish(all...)
			same(g, "entries in quarantine", g.contained(), 0)
		})
	}
}

func TestAPrefixIsCachedAgainAfterARestart(t *testing.T) {
	run(t, "", equal(1, vllm.Config{Prefill: ms}), func(g *rig) {
		system := g.text(1000)
		ask := func() request { return chat(system+g.text(200), 2) }
		g.must(ask())
		interrupted := g.send(ask())
		g.pass(50 * ms)
		g.replicas[0].Kill()
		g.pass(1500 * ms)
		meanwhile := g.send(ask())
		g.pass(500 * ms)
		g.replicas[0].Restart()
		g.finish(interrupted, meanwhile)
		for range 5 {
			between(g, "the time of a request whose system prompt is cached", g.must(ask()).took, 200*ms, 300*ms)
		}
	})
}

func TestWhatContainmentDoesCanBeSeen(t *testing.T) {
	run(t, "", equal(2, vllm.Config{Prefill: ms}), func(g *rig) {
		system := g.text(1000)
		g.must(chat(system+g.text(200), 2))
		x := g.send(chat(system+g.text(200), 2).header("X-Request-Id", "unlucky"))
		g.pass(50 * ms)
		g.calls("")[1].Replica.Kill()
		g.pass(500 * ms)
		text := status.QuarantineText(nil, adminJSON[[]status.Entry](g, "/api/quarantine/suspects"))
		same(g, "suspects that name the request, in\n"+text, strings.Count(text, "unlucky"), 2)

		g.finish(x)
		trial := adminJSON[status.Request](g, "/api/requests/unlucky").History[1]
		same(g, "the second attempt", trial.Containment, "trial")
		between(g, "its hold in ms", trial.Held, 1200, 1300)

		left := adminJSON[[]status.Entry](g, "/api/quarantine/suspects")
		same(g, "suspects after the answer", len(left), 1)
		same(g, "the status of clearing one", g.admin(http.MethodDelete, "/api/quarantine/"+left[0].ID).status, http.StatusOK)
		same(g, "suspects at the end", len(adminJSON[[]status.Entry](g, "/api/quarantine/suspects")), 0)
	})
}

// Each replica is killed without warning, and is back before the next one goes.
func TestRollingRestartsFailAndBlameNothing(t *testing.T) {
	gaps := []time.Duration{200 * ms, 400 * ms, 700 * ms, time.Second, 1300 * ms, 1500 * ms, 2 * time.Second, 2700 * ms, 3500 * ms, 5 * time.Second}
	for _, n := range []int{2, 4, 8} {
		for i, gap := range gaps {
			t.Run(fmt.Sprint(n, " replicas ", gap), func(t *testing.T) {
				t.Parallel()
				run(t, "", equal(n, vllm.Config{Prefill: ms, Gap: 200 * ms}), func(g *rig) {
					random, system := rand.New(rand.NewPCG(uint64(n), uint64(i))), g.text(200)
					for j, r := range g.replicas {
						at := 2*time.Second + time.Duration(j)*gap
						time.AfterFunc(at, r.Kill)
						time.AfterFunc(at+time.Duration(random.Int64N(int64(gap))), r.Restart)
					}
					var all []*exchange
					for end := time.Now().Add(3*time.Second + time.Duration(n)*gap); time.Now().Before(end); {
						q := chat(system+g.text(1+random.IntN(600)), 1+random.IntN(15))
						if random.IntN(4) == 0 {
							q = q.whole()
						}
						all = append(all, g.send(q))
						time.Sleep(time.Duration(random.IntN(800/n)) * ms)
					}
					g.finish(all...)
					same(g, "entries in quarantine", g.contained(), 0)
				})
			})
		}
	}
}
