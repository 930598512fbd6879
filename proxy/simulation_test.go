package proxy_test

import (
	"bufio"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/internal/status"
)

var simulationSeeds = flag.Int("seeds", 50, "how many seeds TestSimulation runs")

const (
	simulatedTime = 20 * time.Second
	longestFault  = 4 * time.Second // is well within timeouts.outage, so some replica can always serve a request in time
)

// TestSimulation runs the whole gateway under random requests and random trouble. A seed fixes what happens and when,
// but not the order of goroutines within one instant. To repeat a seed, add it to -run, as in TestSimulation/^7$.
func TestSimulation(t *testing.T) {
	for seed := range *simulationSeeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			s := &simulation{random: random, agents: seed%3 == 2, paused: map[*vllm.Replica]bool{}}
			s.troubledTill, s.crashedAt = map[*vllm.Replica]time.Time{}, map[*vllm.Replica]time.Time{}
			fleet := equal(1+random.IntN(4), vllm.Config{Prefill: ms, Gap: time.Microsecond, Script: s.generate, Routes: s.routes()})
			run(t, simulatedSettings("cost", len(fleet)), fleet, s.run)
		})
	}
}

func simulatedSettings(policy string, replicas int) string {
	var backends []string
	for i := range replicas {
		backends = append(backends, fmt.Sprintf(`"http://r%d:8000"`, i))
	}
	return fmt.Sprintf("pools: [{name: main, backends: [%s]}]\nrouting: {policy: %s}\nfailover: {attempts: 12}", strings.Join(backends, ","), policy)
}

type simulation struct {
	*rig
	random  *rand.Rand // belongs to the test's own goroutine
	agents  bool
	clients sync.WaitGroup

	mu           sync.Mutex
	visitors     []*visitor
	paused       map[*vllm.Replica]bool
	crashedAt    map[*vllm.Replica]time.Time
	troubledTill map[*vllm.Replica]time.Time
}

// visitor is one request, with what may rightly become of it.
type visitor struct {
	id, system string
	tokens     int
	lethal     bool
	bound      bool          // It cannot be resumed.
	gap        time.Duration // between its tokens

	// simulation.mu guards the rest.
	fault       script // strikes its first call, after faultAfter tokens
	faultAfter  int
	replica     *vllm.Replica   // that serves it now, or nil
	sent        time.Time       // to that replica
	interrupted bool            // A replica has failed it.
	crashes     []time.Duration // from each sending to a crash of that replica
}

// visitorOf finds a visitor by a text that holds its id.
func (s *simulation) visitorOf(text string) (v *visitor) {
	s.locked(func() {
		v = s.visitors[slices.IndexFunc(s.visitors, func(v *visitor) bool { return strings.Contains(text, v.id) })]
	})
	return v
}

// looksLethal reports whether two crashes struck equally long after the visitor was sent, or after it and another reader of its prefix.
// No gateway can tell that from a lethal request, and random crashes bring it about in about two seeds of a hundred.
func (s *simulation) looksLethal(v *visitor, byPrefix bool) (alike bool) {
	s.locked(func() {
		for _, other := range s.visitors {
			for i, a := range v.crashes {
				for j, b := range other.crashes {
					related := other == v && i != j || other != v && byPrefix && other.system == v.system
					alike = alike || related && (max(a, b) < 300*ms || (a-b).Abs() <= max(40*ms, a/19))
				}
			}
		}
	})
	return alike
}

func (s *simulation) routes() routes {
	if s.agents {
		return s.agentRoutes()
	}
	return routes{}
}

func (s *simulation) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *simulation) upTo(d time.Duration) time.Duration {
	return time.Duration(s.random.Int64N(int64(d)))
}

func (s *simulation) run(g *rig) {
	s.rig = g
	systems := []string{"", g.text(200), g.text(200)}
	for end := time.Now().Add(simulatedTime); time.Now().Before(end); time.Sleep(s.upTo(600 * ms)) {
		if s.random.IntN(6) == 0 {
			s.makeTrouble(s.random.IntN(len(g.replicas)))
		} else {
			s.visit(systems[s.random.IntN(len(systems))])
		}
	}
	s.clients.Wait()
	g.pass(2 * longestFault)

	for _, e := range adminJSON[[]status.Entry](g, "/api/quarantine") {
		switch v := s.visitorOf(e.Request); {
		case v.lethal:
		case s.looksLethal(v, e.Action == "salt"):
			g.Logf("by coincidence, %s looks lethal", v.id)
		default:
			g.Errorf("an innocent request is blamed: %+v", e)
		}
	}
	same(g, "requests in the queue", adminJSON[status.Routing](g, "/api/routing").Queued, 0)
}

// visit sends a request of a random shape, from a client that may be slow or may leave.
func (s *simulation) visit(system string) {
	v := &visitor{id: fmt.Sprint("visitor", len(s.visitors), "."), system: system, tokens: 1 + s.random.IntN(12), gap: s.upTo(400 * ms)}
	behaviour := s.random.IntN(100)
	slow := behaviour < 2 && !s.agents
	switch {
	case slow:
		v.tokens, v.gap = 500, 0 // That is more than the sockets hold.
	case behaviour < 3:
		v.lethal = !slices.ContainsFunc(s.visitors, func(v *visitor) bool { return v.lethal })
	case behaviour < 15:
		v.fault, v.faultAfter = []script{abort, (*vllm.Call).Reset, (*vllm.Call).Fail}[s.random.IntN(3)], s.random.IntN(v.tokens)
	}
	q := []func(string, int) request{chat, chat, completion}[s.random.IntN(3)](system+v.id+s.text(1+s.random.IntN(600)), v.tokens)
	judge := func(r *reply) { s.judge(v, r) }
	switch shape := s.random.IntN(8); {
	case slow:
	case s.agents:
		q = s.agentTurn(v)
		judge = func(r *reply) { s.judgeTurn(v, q, r) }
	case shape < 2:
		q = q.whole()
	case shape < 3:
		q, v.bound = q.with("logprobs", 1), true
	}
	s.locked(func() { s.visitors = append(s.visitors, v) })
	switch wait := s.upTo(longestFault); {
	case slow:
		conn := s.connect(strings.Replace(q.wire("HTTP/1.1"), "\r\n", "\r\nX-Request-Id: "+v.id+"\r\n", 1))
		s.clients.Go(func() {
			defer conn.Close()
			time.Sleep(wait)
			judge(receive(bufio.NewReader(conn)))
		})
	case behaviour >= 92:
		x := s.send(q.header("X-Request-Id", v.id))
		s.clients.Go(func() { time.Sleep(wait); x.leave(); x.wait() })
	default:
		x := s.send(q.header("X-Request-Id", v.id))
		s.clients.Go(func() { judge(x.wait()) })
	}
}

func (s *simulation) judge(v *visitor, r *reply) {
	var interrupted bool
	s.locked(func() { interrupted = v.interrupted })
	want := vllm.Words(v.tokens)
	switch {
	case r.ok():
		if r.text != want || len(r.ids) != 1 || r.roles > 1 || len(r.usages) == 1 && r.usages[0].Output != v.tokens {
			s.Errorf("%s got a wrong answer: %v", v.id, r)
		}
	case r.message == "" || !strings.HasPrefix(want, r.text):
		s.Errorf("%s ended without a clear error, or with wrong text: %v", v.id, r)
	case v.lethal, v.bound && interrupted && r.text != "", strings.Contains(r.body, "quarantined") && s.looksLethal(v, false):
	default:
		s.Errorf("%s failed, though it could have been served: %v\n%s", v.id, r, s.admin(http.MethodGet, "/api/requests/"+v.id).body)
	}
}

// begin notes a visitor's call, and returns the fault that it is to meet, if any. A lethal one kills the replica.
func (s *simulation) begin(v *visitor, r *vllm.Replica) (fault script, end func()) {
	sent := time.Now()
	s.locked(func() { fault, v.fault, v.replica, v.sent = v.fault, nil, r, sent })
	if v.lethal {
		s.crash(r, 2*time.Second)
	}
	return fault, func() {
		lasted := time.Since(sent)
		s.locked(func() {
			if v.replica == r && v.sent.Equal(sent) {
				v.replica = nil
			}
		})
		if fault != nil { // An engine that dies of a request may fail it up to a second before it is seen to be dead.
			time.AfterFunc(time.Second, func() {
				s.locked(func() {
					if s.crashedAt[r].After(sent) {
						v.crashes = append(v.crashes, lasted)
					}
				})
			})
		}
	}
}

// generate is the script for plain requests.
func (s *simulation) generate(c *vllm.Call) {
	v := s.visitorOf(c.Prompt)
	fault, end := s.begin(v, c.Replica)
	defer end()
	for i := range c.MaxTokens {
		if !s.awaitEngine(c.Replica, c.Sleep) {
			return
		}
		if fault != nil && i == v.faultAfter {
			s.locked(func() { v.interrupted = true })
			fault(c)
			return
		}
		c.Emit(1)
		c.Sleep(v.gap)
	}
	c.Answer()
}

// awaitEngine waits while the replica is paused. Like sleep, it reports whether the caller is still there.
func (s *simulation) awaitEngine(r *vllm.Replica, sleep func(time.Duration) bool) bool {
	for {
		var paused bool
		s.locked(func() { paused = s.paused[r] })
		if !paused {
			return sleep(time.Nanosecond)
		}
		if !sleep(100 * ms) {
			return false
		}
	}
}

// makeTrouble strikes one replica, or the whole fleet. The first replica is never drained or unlisted, so there is always one to wait for.
func (s *simulation) makeTrouble(i int) {
	r, lasting := s.replicas[i], s.upTo(longestFault)
	switch kind := s.random.IntN(8); {
	case kind == 0:
		policy := []string{"cost", "round-robin"}[s.random.IntN(2)]
		same(s.rig, "the reload's error", s.gateway.Reload(s.settings(simulatedSettings(policy, i+1))), nil)
	case kind == 1 && i > 0:
		for _, view := range adminJSON[[]status.Replica](s.rig, "/api/replicas") {
			if view.URL == r.URL {
				s.admin(http.MethodPost, "/api/replicas/"+view.ID+"/drain")
				time.AfterFunc(lasting, func() { s.admin(http.MethodPost, "/api/replicas/"+view.ID+"/resume") })
			}
		}
	case kind == 2:
		for _, r := range s.replicas {
			if s.claim(r, lasting) {
				s.crash(r, lasting)
			}
		}
	case !s.claim(r, lasting):
	case kind == 3:
		s.pause(r, lasting, func(c *vllm.Config, on bool) { c.Asleep = on })
	case kind == 4: // It fails its probes, but finishes its work.
		s.locked(func() { s.crashedAt[r] = time.Now() }) // An error meanwhile looks just like an engine's death.
		s.pause(r, lasting, func(c *vllm.Config, on bool) {
			c.Routes = s.routes()
			if on {
				c.Routes["/health"] = vllm.Fixed(http.StatusServiceUnavailable, "")
			}
		})
	default:
		s.crash(r, lasting)
	}
}

// claim reserves a replica for one fault, with time afterwards for the gateway to see it well again.
func (s *simulation) claim(r *vllm.Replica, lasting time.Duration) (free bool) {
	s.locked(func() {
		free = time.Now().After(s.troubledTill[r])
		if free {
			s.troubledTill[r] = time.Now().Add(lasting + 1500*ms)
		}
	})
	return free
}

func (s *simulation) crash(r *vllm.Replica, lasting time.Duration) {
	s.locked(func() {
		s.crashedAt[r], s.troubledTill[r] = time.Now(), time.Now().Add(lasting+1500*ms)
		for _, v := range s.visitors {
			if v.replica == r {
				v.interrupted, v.crashes = true, append(v.crashes, time.Since(v.sent))
			}
		}
	})
	r.Kill()
	time.AfterFunc(lasting, func() {
		if !r.Alive() {
			r.Restart()
		}
	})
}

func (s *simulation) pause(r *vllm.Replica, lasting time.Duration, show func(c *vllm.Config, on bool)) {
	set := func(on bool) {
		s.locked(func() { s.paused[r] = on })
		r.Update(func(c *vllm.Config) { show(c, on) })
	}
	set(true)
	time.AfterFunc(lasting, func() { set(false) })
}
