package proxy_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
	"github.com/kvrouter/kvrouter/internal/status"
)

const simBlock = 16

// simulated is a small simulated replica, whose cache holds so many tokens.
func simulated(kvTokens int, options replica.Options) replica.Options {
	options.Model = sim.Llama()
	options.Model.Name, options.Model.BF16.KVTokens, options.Model.BF16.MaxModelLen = vllm.Model, kvTokens, kvTokens
	return options
}

func simAddress(i int) string { return fmt.Sprintf("127.0.1.%d:8000", i) }

// runSimulated is run with simulated replicas, which the settings must list as http://127.0.1.0:8000 and so on.
func runSimulated(t *testing.T, settings string, fleet []replica.Options, test func(*rig, replica.Fleet)) {
	t.Helper()
	run(t, settings, nil, func(g *rig) {
		var started replica.Fleet
		listen := g.network.Ports()
		for i, options := range fleet {
			options.Listen = listen
			r, err := replica.Start(simAddress(i), options)
			if err != nil {
				g.Fatal(err)
			}
			defer r.Close()
			started = append(started, r)
		}
		g.pass(15 * time.Second)
		test(g, started)
	})
}

func runWithEvents(t *testing.T, setting string, test func(*rig, *replica.Replica)) {
	t.Helper()
	settings := fmt.Sprintf(`pools: [{backends: ["http://%s"], kv_events: %s}]`, simAddress(0), setting)
	runSimulated(t, settings, []replica.Options{simulated(8000, replica.Options{KVEvents: true})}, func(g *rig, f replica.Fleet) { test(g, f[0]) })
}

// dialogue is a conversation's messages so far.
type dialogue []message

// turn adds a question of so many tokens and its answer, and returns the gateway's record.
func (d *dialogue) turn(g *rig, tokens int) status.Request {
	g.Helper()
	*d = append(*d, message{"user", g.text(tokens)})
	r := g.must(streamed(vllm.ChatPath, 20).with("messages", *d))
	*d = append(*d, message{"assistant", r.text})
	g.pass(100 * ms)
	return g.explained(r)
}

func (g *rig) explained(r *reply) status.Request {
	g.Helper()
	return adminJSON[status.Request](g, "/api/requests/"+r.header.Get("X-Request-Id"))
}

// bypass sends a prompt straight to the first simulated replica.
func (g *rig) bypass(tokens int) {
	g.Helper()
	r := chat(g.text(tokens), 5)
	r.address = simAddress(0)
	g.must(r)
	g.pass(100 * ms)
}

func (g *rig) fillCache() {
	for range 6 {
		g.bypass(1500)
	}
}

func (g *rig) cacheIndex() status.CacheIndex {
	return adminJSON[[]status.Replica](g, "/api/replicas")[0].CacheIndex
}

func foreseen(r status.Request) bool {
	return max(r.PredictedCached-*r.CachedTokens, *r.CachedTokens-r.PredictedCached) <= simBlock
}

func TestEventsShowWhatTrafficBesideTheGatewayHasEvicted(t *testing.T) {
	type bounds struct {
		source      string
		least, most int
	}
	each(t, map[string]bounds{"auto": {"events", 38, 40}, "off": {"estimate", 0, 30}}, func(t *testing.T, want bounds) {
		runWithEvents(t, t.Name()[strings.IndexByte(t.Name(), '/')+1:], func(g *rig, _ *replica.Replica) {
			random, dialogues, right, partial := rand.New(rand.NewPCG(1, 2)), make([]dialogue, 5), 0, 0
			for i := range dialogues {
				dialogues[i].turn(g, 700)
			}
			for i := range 40 {
				if i%2 == 0 {
					g.bypass(1000)
				}
				r := dialogues[random.IntN(len(dialogues))].turn(g, 40)
				if foreseen(r) {
					right++
				}
				if *r.CachedTokens < r.PromptTokens/2 {
					partial++
				}
			}
			between(g, "follow-ups that lost most of their prefix", partial, 5, 35)
			between(g, "follow-ups whose hit was foreseen", right, want.least, want.most)
			same(g, "the source", g.cacheIndex().Source, want.source)
			same(g, "its series", g.metric("router_replica_cache_source", `source="`+want.source+`"`), 1)
		})
	})
}

func TestLostEventsLeaveNoStaleBelief(t *testing.T) {
	type fault struct {
		strike func(*rig, *replica.Replica)
		losses int
	}
	each(t, map[string]fault{
		"a gap that is replayed": {strike: func(g *rig, r *replica.Replica) {
			r.DropEvents(2)
			g.fillCache()
		}},
		"a gap too long to replay": {losses: 1, strike: func(g *rig, r *replica.Replica) {
			r.DropEvents(1 << 20)
			for range 520 {
				g.bypass(40)
			}
			r.DropEvents(0)
			g.fillCache()
		}},
		"a restart": {strike: func(g *rig, r *replica.Replica) {
			same(g, "the restart's error", r.Restart(), nil)
			g.pass(5 * time.Second)
		}},
	}, func(t *testing.T, f fault) {
		runWithEvents(t, "auto", func(g *rig, r *replica.Replica) {
			var d dialogue
			d.turn(g, 1000)
			f.strike(g, r)
			cold, warm := d.turn(g, 40), d.turn(g, 40)
			same(g, "the tokens expected and found after the fault", [2]int{cold.PredictedCached, *cold.CachedTokens}, [2]int{})
			same(g, "the next hit was foreseen", foreseen(warm) && warm.PredictedCached > 1000, true)
			index := g.cacheIndex()
			same(g, "the source", index.Source, "events")
			same(g, "the losses", index.Losses, f.losses)
		})
	})
}

func TestAClientsSessionIDDoesNotHideItsBlocks(t *testing.T) {
	runWithEvents(t, "auto", func(g *rig, _ *replica.Replica) {
		g.mustAll(slices.Repeat([]request{chat(g.text(500), 5).with("session_id", "mine").header("X-Session-Id", "mine")}, 2))
		g.pass(100 * ms)
		same(g, "the source", g.cacheIndex().Source, "events")
	})
}

func TestAnUnreachablePublisherIsNamedAndFailsNothing(t *testing.T) {
	runWithEvents(t, "5557", func(g *rig, _ *replica.Replica) {
		new(dialogue).turn(g, 100)
		if index := g.cacheIndex(); index.Source != "estimate" || !strings.Contains(index.Problem, ":5557") {
			g.Errorf("the index is %+v", index)
		}
	})
}

func TestEventsShowWhatTheHostCacheStillHas(t *testing.T) {
	options := simulated(8000, replica.Options{KVEvents: true})
	options.Model = options.Model.WithHostCache(4)
	runSimulated(t, fmt.Sprintf(`pools: [{backends: ["http://%s"]}]`, simAddress(0)), []replica.Options{options}, func(g *rig, _ replica.Fleet) {
		var d dialogue
		d.turn(g, 1000)
		g.fillCache()
		restored := d.turn(g, 40)
		same(g, "a hit on the host was foreseen", restored.PredictedCached > 1000 && *restored.CachedTokens > 1000, true)
		for range 3 {
			g.fillCache()
		}
		gone := d.turn(g, 40)
		same(g, "the tokens expected and found once the host has evicted it", [2]int{gone.PredictedCached, *gone.CachedTokens}, [2]int{})
	})
}

func TestGatewaysRecogniseEachOthersTags(t *testing.T) {
	runCluster(t, fmt.Sprintf(`pools: [{backends: ["http://%s"]}]`, simAddress(0)), nil, func(c *crew, other *mate) {
		r, err := replica.Start(simAddress(0), simulated(8000, replica.Options{KVEvents: true, Listen: c.network.Ports()}))
		if err != nil {
			c.Fatal(err)
		}
		defer r.Close()
		c.pass(15 * time.Second)
		d := dialogue{{"user", c.rig.text(2000)}}
		d = append(d, message{"assistant", c.must(other.via(streamed(vllm.ChatPath, 20).with("messages", d))).text})
		c.bypass(3300) // This evicts a part of it, which only the other gateway's tag can show.
		next := d.turn(c.rig, 40)
		between(c.rig, "the tokens left", *next.CachedTokens, 500, 3000)
		same(c.rig, "the hit was foreseen", foreseen(next), true)
	})
}
