package proxy_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim/replica"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
)

const seatTokens = 4000

// oneSmallCache is a replica that seats four conversations of seatTokens.
func oneSmallCache() replicas {
	return replicas{{KVTokens: 5 * seatTokens, MaxModelLen: 5 * seatTokens}}
}

// seatFour plays the first turns of four conversations, which name themselves in a header if one is given.
func (g *rig) seatFour(header string) {
	prompts := []string{g.text(seatTokens), g.text(seatTokens), g.text(seatTokens), g.text(seatTokens)}
	for range 4 {
		g.pass(30 * time.Second)
		for i := range prompts {
			prompts[i] += g.text(10)
			g.must(chat(prompts[i], 2).header(header, strconv.Itoa(i)))
		}
	}
}

func (g *rig) background(r request) <-chan *reply {
	done := make(chan *reply, 1)
	go func() { done <- g.do(r) }()
	return done
}

func TestAConversationThatWaitsForRoomIsShownAndOutlastsTheFirstTokenTimeout(t *testing.T) {
	run(t, "routing: {max_wait: 12s}\ntimeouts: {first_token: 5s}", oneSmallCache(), func(g *rig) {
		g.seatFour("X-Other")
		cold := g.background(chat(g.text(2*seatTokens), 2))
		g.pass(8 * time.Second)
		same(g, "a short request's wait", g.explained(g.must(chat(g.text(100), 2))).Queued, 0)

		s := adminJSON[status.Status](g, "/api/status")
		same(g, "seated and waiting", [2]int{s.Conversations.Seated, s.Conversations.Waiting}, [2]int{4, 1})
		between(g, "the working set over the capacity", float64(s.Conversations.WorkingSet)/float64(*s.Conversations.Capacity), 0.7, 1)
		same(g, "the text says so", strings.Contains(s.Text(), "4 seated, 1 waiting for room"), true)
		for name, want := range map[string]float64{"router_queue_conversations": 1, "router_pool_demand": 1, "router_replica_conversations": 4} {
			same(g, name, g.metric(name), want)
		}

		r := g.explained(<-cold)
		between(g, "its wait in ms", r.Queued, 12_000, 12_500)
		same(g, r.Decision, r.CacheMiss == routing.MissNew && strings.Contains(r.Decision, "for room"), true)
		same(g, "new prompts", g.metric("router_cache_misses_total", `cause="new"`), 6)
	})
}

func TestWithAMaxWaitOfZeroNoConversationWaits(t *testing.T) {
	run(t, "routing: {max_wait: 0}", oneSmallCache(), func(g *rig) {
		g.seatFour("X-Other")
		same(g, "the wait", g.explained(g.must(chat(g.text(2*seatTokens), 2))).Queued, 0)
	})
}

func TestASessionHeaderKeepsTheSeatOfARewrittenPrompt(t *testing.T) {
	waits := map[string]bool{
		"X-Session-Id": false, "X-Session-Affinity": false, "X-Claude-Code-Session-Id": false, "Thread-Id": false, "Session-Id": false, "X-Other": true,
	}
	for header, want := range waits {
		t.Run(header, func(t *testing.T) {
			run(t, "", oneSmallCache(), func(g *rig) {
				g.seatFour(header)
				same(g, "it waited", g.explained(g.must(chat(g.text(seatTokens), 2).header(header, "1"))).Queued > 0, want)
			})
		})
	}
}

func TestARefusalSaysHowLongTheQueueTakes(t *testing.T) {
	run(t, "limits: {queue: 1}", oneSmallCache(), func(g *rig) {
		g.seatFour("X-Other")
		cold := g.background(chat(g.text(3*seatTokens), 2))
		g.pass(11500 * ms)
		r := g.do(chat(g.text(3*seatTokens), 2))
		same(g, "the refusal", fmt.Sprint(r.status, " ", r.header.Get("Retry-After")), fmt.Sprint(http.StatusTooManyRequests, " 12"))
		<-cold
	})
}

func TestAHostCacheIsReadFromTheReplicaAndKeepsConversations(t *testing.T) {
	each(t, map[string]int{"0.32": 8 * 8000, "0.35": 3 * 8000}, func(t *testing.T, size int) {
		options := simulated(8000, replica.Options{Version: t.Name()[strings.IndexByte(t.Name(), '/')+1:]})
		options.Model = options.Model.WithHostCache(3)
		runSimulated(t, fmt.Sprintf(`pools: [{backends: ["http://%s"]}]`, simAddress(0)), []replica.Options{options}, func(g *rig, _ replica.Fleet) {
			same(g, "its size", *adminJSON[[]status.Replica](g, "/api/replicas")[0].HostTokens, size)
			dialogues := make([]dialogue, 6)
			for i := range dialogues {
				dialogues[i].turn(g, 1800)
			}
			r := dialogues[0].turn(g, 40)
			between(g, "the share that was expected in a cache", float64(r.PredictedCached)/float64(r.PromptTokens), 0.9, 1)
			same(g, "the miss", r.CacheMiss, "")
		})
	})
}
