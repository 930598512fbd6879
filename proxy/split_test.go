package proxy_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
	"github.com/kvrouter/kvrouter/internal/status"
)

// splitFleet is a simulated prefiller and two decoders.
type splitFleet struct {
	replica.Fleet
	link *replica.Link
}

func runSplit(t *testing.T, settings string, change func(prefiller *replica.Options), test func(*rig, splitFleet)) {
	t.Helper()
	link := new(replica.Link)
	options := simulated(100_000, replica.Options{Link: link, KVEvents: true})
	fleet := []replica.Options{options, options, options}
	if change != nil {
		change(&fleet[0])
	}
	pools := fmt.Sprintf("pools: [{name: p, role: prefill, backends: [\"http://%s\"]}, {name: d, role: decode, backends: [\"http://%s\", \"http://%s\"]}]\n",
		simAddress(0), simAddress(1), simAddress(2))
	runSimulated(t, pools+settings, fleet, func(g *rig, f replica.Fleet) {
		test(g, splitFleet{f, link})
		same(g, "tickets used twice or late", link.Stats().Stale, 0)
	})
}

const alwaysSplit = "routing: {split: always}\n"

// story lists a request's attempts, as in "p d:transfer_failed d".
func story(r status.Request) string {
	var words []string
	for _, a := range r.History {
		words = append(words, strings.TrimSuffix(a.Pool+":"+a.Failure, ":"))
	}
	return strings.Join(words, " ")
}

func TestASplitRequestIsOneAnswerFromTwoLegs(t *testing.T) {
	runSplit(t, alwaysSplit, nil, func(g *rig, f splitFleet) {
		for _, q := range []request{chat(g.text(2000), 20), chat(g.text(2000), 20).whole(), completion(g.text(2000), 20)} {
			want, _ := f.Fleet[0].Answer([]byte(q.body()))
			r := g.must(q.with("kv_transfer_params", object{"do_remote_prefill": true}))
			same(g, "the text", r.text, want.Text)
			same(g, "the usage", r.usages[0], tokenUsage{want.PromptTokens, 20, want.PromptTokens + 20})
			same(g, "a ticket shows", strings.Contains(r.body, "remote_"), false)
			record := g.explained(r)
			same(g, "the attempts", story(record), "p d")
			same(g, "the cached tokens", *record.CachedTokens, 0)
			same(g, "the decision names the prefiller", strings.Contains(record.Decision, record.History[0].Replica+" computed its prompt"), true)
		}
		same(g, "the link", f.link.Stats(), replica.LinkStats{Held: 3, Fetched: 3})
		same(g, "splits", g.metric("router_splits_total", `result="transferred"`), 3)
		same(g, "retries", g.metric("router_retries_total"), 0)
		same(g, "retried requests", len(adminJSON[[]status.Request](g, "/api/requests?only=retried")), 0)
		same(g, "the prefiller's status", *adminJSON[[]status.Replica](g, "/api/replicas")[0].Transfers, status.Transfers{Role: "prefill", Connector: "nixl", Done: 3})
	})
}

func TestALongColdPromptIsSplitAndAWarmTurnStays(t *testing.T) {
	runSplit(t, "", nil, func(g *rig, _ splitFleet) {
		same(g, "on an idle fleet", story(g.explained(g.must(chat(g.text(8000), 5)))), "d")
		streams := g.sendAll(g.chats(24, 50, 1000))
		g.pass(time.Second)
		var d dialogue
		cold, warm := d.turn(g, 8000), d.turn(g, 300)
		same(g, "a long cold prompt beside streams", story(cold), "p d")
		same(g, "its next turn", story(warm), "d")
		same(g, "the next turn's replica", warm.Replica, cold.Replica)
		between(g, "its cached tokens", *warm.CachedTokens, cold.PromptTokens, warm.PromptTokens)
		for _, r := range g.finish(streams...) {
			between(g, "a stream's longest stall in ms", *g.explained(r).LongestITL, 0, 80)
		}
	})
}

func TestAFailedLegCostsNoAnswer(t *testing.T) {
	type fault struct {
		strike func(splitFleet) // during the prefill
		story  string
	}
	each(t, map[string]fault{
		"the prefiller dies":    {strike: func(f splitFleet) { f.Fleet[0].Crash() }, story: "p:prefill_failed d"},
		"the prefiller freezes": {strike: func(f splitFleet) { f.Fleet[0].Freeze() }, story: "p:prefill_failed d"},
		"the transfer fails":    {strike: func(f splitFleet) { f.link.Break(true) }, story: "p d:transfer_failed d"},
		"both decoders die":     {strike: func(f splitFleet) { f.Fleet[1].Crash(); f.Fleet[2].Crash() }, story: "p d:transfer_failed"},
	}, func(t *testing.T, c fault) {
		for _, stream := range []bool{true, false} {
			runSplit(t, alwaysSplit+"failover: {attempts: 1}", nil, func(g *rig, f splitFleet) {
				q := chat(g.text(8000), 20)
				if !stream {
					q = q.whole()
				}
				x := g.send(q)
				g.pass(100 * ms)
				c.strike(f)
				if got := story(g.explained(g.finish(x)[0])); !strings.HasPrefix(got, c.story) {
					g.Errorf("the attempts are %q, want %q", got, c.story)
				}
			})
		}
	})
}

func TestAPromptThatItsDecoderCannotFetchIsFreedAtOnce(t *testing.T) {
	runSplit(t, alwaysSplit, nil, func(g *rig, f splitFleet) {
		x := g.send(chat(g.text(8000), 20))
		g.pass(100 * ms)
		for i, r := range adminJSON[[]status.Replica](g, "/api/replicas")[1:] {
			if r.InFlight > 0 {
				f.Fleet[i+1].Crash()
			}
		}
		same(g, "the attempts", story(g.explained(g.finish(x)[0])), "p d:transfer_failed d")
		same(g, "the link", f.link.Stats(), replica.LinkStats{Held: 1, Freed: 1})
	})
}

func TestTransfersThatKeepFailingArePaused(t *testing.T) {
	runSplit(t, alwaysSplit, nil, func(g *rig, f splitFleet) {
		f.link.Break(true)
		for range 10 {
			g.must(chat(g.text(500), 5))
		}
		same(g, "failed transfers", g.metric("router_splits_total", `result="transfer_failed"`), 3)
		same(g, "healthy replicas", g.metric("router_replica_state", `state="healthy"`), 3)
		f.link.Break(false)
		g.pass(32 * time.Second)
		same(g, "the attempts after the pause", story(g.explained(g.must(chat(g.text(500), 5)))), "p d")
	})
}

func TestOnlyReplicasThatMatchArePaired(t *testing.T) {
	each(t, map[string]func(*replica.Options){
		"another version":   func(o *replica.Options) { o.Version = "0.35" },
		"another precision": func(o *replica.Options) { o.FP8 = true },
		"no connector":      func(o *replica.Options) { o.Link = nil },
	}, func(t *testing.T, change func(*replica.Options)) {
		runSplit(t, alwaysSplit, change, func(g *rig, _ splitFleet) {
			same(g, "the attempts", story(g.explained(g.must(chat(g.text(2000), 5)))), "d")
		})
	})
}

func TestSplitsSurviveDeathsAndClientsThatLeave(t *testing.T) {
	runSplit(t, alwaysSplit, nil, func(g *rig, f splitFleet) {
		random := rand.New(rand.NewPCG(1, 2))
		stayed := map[*exchange]request{}
		for i := range 200 {
			q := chat(g.text(200), 10)
			if x := g.send(q); i%10 == 0 {
				time.AfterFunc(time.Duration(random.IntN(100))*ms, x.leave)
			} else {
				stayed[x] = q
			}
			if g.pass(10 * ms); i%50 == 25 {
				victim := f.Fleet[i/50%3]
				victim.Crash()
				g.pass(3 * time.Second)
				same(g, "the restart's error", victim.Restart(), nil)
				g.pass(25 * time.Second)
			}
		}
		for x, q := range stayed {
			want, _ := f.Fleet[0].Answer([]byte(q.body()))
			same(g, "the text", g.finish(x)[0].text, want.Text)
		}
		between(g, "transfers", f.link.Stats().Fetched, 50, 200)
	})
}

// The tests below use scripted replicas, to see what is on the wire.

const (
	scriptedPair = `pools: [{name: p, role: prefill, backends: ["http://r0:8000"]%[1]s}, {name: d, role: decode, backends: ["http://r1:8000"]%[1]s}]` + "\n" + alwaysSplit
	wholeTicket  = `{"do_remote_prefill":true,"remote_block_ids":[[4]],"remote_engine_id":"e","remote_request_id":"r","remote_host":"h","remote_port":5600}`
)

// recorder answers on every generating route, and keeps the bodies.
type recorder struct {
	answer func(w http.ResponseWriter, hasTicket bool)

	mu   sync.Mutex
	kept []map[string]json.RawMessage
}

func (r *recorder) bodies() []map[string]json.RawMessage {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.kept
}

func answering(reply string) *recorder {
	return &recorder{answer: func(w http.ResponseWriter, _ bool) { fmt.Fprint(w, reply) }}
}

func (r *recorder) config() vllm.Config {
	handle := func(w http.ResponseWriter, req *http.Request) {
		var body map[string]json.RawMessage
		_ = json.NewDecoder(req.Body).Decode(&body)
		r.mu.Lock()
		r.kept = append(r.kept, body)
		r.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		r.answer(w, body["kv_transfer_params"] != nil)
	}
	return vllm.Config{NIXL: true, Routes: routes{vllm.ChatPath: handle, vllm.CompletionPath: handle, "/v1/responses": handle, "/v1/messages": handle}}
}

const plainEnd = `"choices":[{"finish_reason":"length"}],"stop_reason":"max_tokens","status":"incomplete"`

func TestTheLegsOfEveryAPI(t *testing.T) {
	messages := []message{{"user", "Hello"}}
	each(t, map[string]object{
		vllm.ChatPath:       {"messages": messages, "max_completion_tokens": 9, "min_tokens": 5},
		vllm.CompletionPath: {"prompt": "Hello", "max_tokens": 9},
		"/v1/messages":      {"messages": messages, "max_tokens": 9},
		"/v1/responses":     {"input": "Hello", "max_output_tokens": 9, "store": true},
	}, func(t *testing.T, members object) {
		reply := `{` + plainEnd + `,"kv_transfer_params":` + wholeTicket + `}`
		prefiller, decoder := answering(reply), answering(reply)
		run(t, fmt.Sprintf(scriptedPair, ""), replicas{prefiller.config(), decoder.config()}, func(g *rig) {
			r := g.do(request{path: t.Name()[strings.Index(t.Name(), "//")+1:], members: members})
			if r.status != http.StatusOK || strings.Contains(r.body, "remote_") || len(prefiller.bodies()) != 1 || len(decoder.bodies()) != 1 {
				g.Fatalf("%v after %d and %d calls", r, len(prefiller.bodies()), len(decoder.bodies()))
			}
			same(g, "the ticket", string(decoder.bodies()[0]["kv_transfer_params"]), wholeTicket)
			for key, value := range members {
				own, _ := json.Marshal(value)
				first := cmp.Or(map[string]string{"9": "1", "5": "0", "true": "false"}[string(own)], string(own))
				same(g, "the prefiller's "+key, string(prefiller.bodies()[0][key]), first)
				same(g, "the decoder's "+key, string(decoder.bodies()[0][key]), string(own))
			}
		})
	})
}

func TestAnIncompleteTicketIsNeverForwarded(t *testing.T) {
	each(t, map[string]string{
		"none":      "null",
		"no blocks": strings.Replace(wholeTicket, "[[4]]", "[[]]", 1),
		"no host":   strings.Replace(wholeTicket, `"h"`, "null", 1),
		"pushed":    strings.Replace(wholeTicket, "{", `{"transfer_mode":"push",`, 1),
	}, func(t *testing.T, ticket string) {
		decoder := answering(`{` + plainEnd + `}`)
		run(t, fmt.Sprintf(scriptedPair, ""), replicas{answering(`{"kv_transfer_params":` + ticket + `}`).config(), decoder.config()}, func(g *rig) {
			same(g, "the attempts", story(g.explained(g.must(chat("Hello", 9).whole()))), "p:prefill_failed d")
			same(g, "the decoder's ticket", string(decoder.bodies()[0]["kv_transfer_params"]), "")
		})
	})
}

func TestATicketIsNeitherSentAgainNorQuoted(t *testing.T) {
	each(t, map[string]func(http.ResponseWriter){
		"the connection breaks": func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"an error event quotes it": func(w http.ResponseWriter) {
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprintf(w, "data: {\"error\":{\"code\":400,\"message\":%q}}\n\n", wholeTicket)
		},
		"an error quotes it": func(w http.ResponseWriter) { http.Error(w, wholeTicket, http.StatusBadRequest) },
	}, func(t *testing.T, fault func(http.ResponseWriter)) {
		decoder := &recorder{answer: func(w http.ResponseWriter, hasTicket bool) {
			if hasTicket {
				fault(w)
			} else {
				fmt.Fprint(w, `{`+plainEnd+`}`)
			}
		}}
		run(t, fmt.Sprintf(scriptedPair, ""), replicas{answering(`{"kv_transfer_params":` + wholeTicket + `}`).config(), decoder.config()}, func(g *rig) {
			g.must(chat("A limit of one is not split, and leaves a connection idle.", 1).whole())
			same(g, "the attempts", story(g.explained(g.must(chat("Hello", 9).whole()))), "p d:transfer_failed d")
			sent := 0
			for _, body := range decoder.bodies() {
				if body["kv_transfer_params"] != nil && body["messages"] != nil {
					sent++
				}
			}
			same(g, "requests with the ticket", sent, 1)
		})
	})
}

func TestMooncakesLegsShareAnID(t *testing.T) {
	prefiller, decoder := answering(`{`+plainEnd+`}`), answering(`{`+plainEnd+`}`)
	run(t, fmt.Sprintf(scriptedPair, ", kv_connector: mooncake"), replicas{prefiller.config(), decoder.config()}, func(g *rig) {
		defer g.network.Start("r0:8998", vllm.Config{Routes: routes{"/query": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"0":{"engine_id":"engine-a","worker_addr":{}}}`)
		}}}).Kill()
		same(g, "the attempts", story(g.explained(g.must(chat("Hello", 9).whole()))), "p d")
		var first, second object
		_, _ = json.Unmarshal(prefiller.bodies()[0]["kv_transfer_params"], &first), json.Unmarshal(decoder.bodies()[0]["kv_transfer_params"], &second)
		if first["do_remote_decode"] != true || first["transfer_id"] == nil || second["transfer_id"] != first["transfer_id"] ||
			second["do_remote_prefill"] != true || second["remote_engine_id"] != "engine-a" || second["remote_bootstrap_addr"] != "http://r0:8998" {
			g.Errorf("the prefiller got %v, and the decoder %v", first, second)
		}
	})
}
