package proxy_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kvrouter/kvrouter/config"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
	"github.com/kvrouter/kvrouter/proxy"
)

// The behaviour tests drive a gateway from outside, in virtual time, on a network in memory.

type (
	replicas = []vllm.Config
	routes   = map[string]http.HandlerFunc
	script   = func(*vllm.Call)
)

const (
	clientAddress = "gateway:8080"
	adminAddress  = "127.0.0.1:8081"
	ms            = time.Millisecond
)

func equal(n int, c vllm.Config) replicas { return slices.Repeat(replicas{c}, n) }

// rig is a gateway with its replicas, which are at http://r0:8000, http://r1:8000 and so on.
type rig struct {
	*testing.T
	gateway  *proxy.Gateway
	network  *vllm.Network
	replicas []*vllm.Replica
	client   *http.Client
	log      syncBuffer
	seeds    atomic.Int64
}

// run starts a gateway from settings, with every replica as a --backend unless they list pools.
// Afterwards no request may be in flight, and no connection or goroutine may outlive the gateway.
func run(t *testing.T, settings string, fleet replicas, test func(*rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		g := &rig{T: t, network: new(vllm.Network)}
		for i, c := range fleet {
			g.replicas = append(g.replicas, g.network.Start(fmt.Sprintf("r%d:8000", i), c))
		}
		g.client = &http.Client{Transport: &http.Transport{DialContext: g.network.Dial, DisableCompression: true}}
		var err error
		g.gateway, err = proxy.New(g.settings(settings), proxy.Options{Logger: slog.New(slog.NewTextHandler(&g.log, nil)), Dial: g.network.Dial})
		if err != nil {
			t.Fatal(err)
		}
		served := make(chan error, 1)
		client, admin := g.network.Listen(clientAddress), g.network.Listen(adminAddress)
		go func() { served <- g.gateway.Serve(client, admin) }()
		defer g.stop(served)
		g.pass(1500 * ms)
		test(g)
		if g.pass(time.Second); len(served) == 0 && !strings.Contains(settings, "token: admin") && g.inFlight() != 0 {
			t.Errorf("%d requests are still in flight", g.inFlight())
		}
	})
}

func (g *rig) stop(served <-chan error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = g.gateway.Shutdown(ctx) // a test that failed may have left streams open
	if err := <-served; err != nil {
		g.Errorf("Serve: %v", err)
	}
	g.client.CloseIdleConnections()
	for _, r := range g.replicas {
		r.Kill()
	}
	if g.pass(time.Hour); g.network.Open() > 0 {
		g.Errorf("%d connections were never closed", g.network.Open())
	}
	if log := g.log.String(); g.Failed() {
		g.Logf("the log ends:\n%s", log[max(0, len(log)-3000):])
	}
}

// each runs a subtest for every case.
func each[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { test(t, c) })
	}
}

func (g *rig) settings(text string) config.Config {
	overrides := config.Overrides{LookupEnv: func(string) (string, bool) { return "", false }}
	for _, r := range g.replicas {
		if !strings.Contains(text, "pools:") {
			overrides.Backends = append(overrides.Backends, r.URL)
		}
	}
	c, err := config.Parse("settings", []byte(text), overrides)
	if err != nil {
		g.Fatal(err)
	}
	return c
}

// pass lets d go by, and then everything that is due happen.
func (g *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// text returns a prompt that is unrelated to any before it.
func (g *rig) text(tokens int) string { return vllm.Text(int(g.seeds.Add(1)), tokens) }

// chats returns n unrelated requests.
func (g *rig) chats(n, promptTokens, maxTokens int) (all []request) {
	for range n {
		all = append(all, chat(g.text(promptTokens), maxTokens))
	}
	return all
}

// calls lists the fleet's inference requests whose prompt contains text, oldest first.
func (g *rig) calls(text string) (found []*vllm.Call) {
	for _, r := range g.replicas {
		found = append(found, slices.DeleteFunc(r.Calls(), func(c *vllm.Call) bool { return !strings.Contains(c.Prompt, text) })...)
	}
	slices.SortStableFunc(found, func(a, b *vllm.Call) int { return a.At.Compare(b.At) })
	return found
}

// shares counts each replica's inference requests since the last call.
func (g *rig) shares() (counts []int) {
	for _, r := range g.replicas {
		counts = append(counts, len(r.Calls()))
		r.Forget()
	}
	return counts
}

func (g *rig) dead() int {
	return len(slices.DeleteFunc(slices.Clone(g.replicas), (*vllm.Replica).Alive))
}

func (g *rig) admin(method, path string) *reply {
	return g.do(request{method: method, address: adminAddress, path: path})
}

func adminJSON[T any](g *rig, path string) (value T) {
	g.Helper()
	synctest.Wait() // a client may have its answer before the gateway has closed its books
	r := g.admin(http.MethodGet, path)
	if err := json.Unmarshal([]byte(r.body), &value); err != nil || r.status != http.StatusOK {
		g.Fatalf("%s: %v: %v", path, err, r)
	}
	return value
}

type replicaStatus struct {
	ID, URL, Pool, Precision, State string
	InFlight                        int      `json:"in_flight"`
	MaxModelLen                     int      `json:"max_model_len"`
	KVTokens                        *float64 `json:"kv_tokens"`
	KVUsage                         *float64 `json:"kv_usage"`
	Waiting                         *float64
}

func (g *rig) status(r *vllm.Replica) replicaStatus {
	g.Helper()
	for _, s := range adminJSON[[]replicaStatus](g, "/api/replicas") {
		if s.URL == r.URL {
			return s
		}
	}
	g.Fatalf("%s is not listed", r.URL)
	return replicaStatus{}
}

func (g *rig) inFlight() (n int) {
	for _, s := range adminJSON[[]replicaStatus](g, "/api/replicas") {
		n += s.InFlight
	}
	return n
}

type requestRecord struct {
	Outcome      string
	TTFT         float64 `json:"ttft_ms"`
	Answer       float64 `json:"answer_ms"`
	MeanITL      float64 `json:"mean_itl_ms"`
	TPOT         float64 `json:"tpot_ms"`
	PromptTokens int     `json:"prompt_tokens"`
	OutputTokens int     `json:"output_tokens"`
}

func (g *rig) record(r *reply) requestRecord {
	g.Helper()
	return adminJSON[requestRecord](g, "/api/requests/"+r.header.Get("X-Request-Id"))
}

// metric sums the series of a name that have all the given labels.
func (g *rig) metric(name string, labels ...string) (sum float64) {
	synctest.Wait()
	for line := range strings.Lines(g.admin(http.MethodGet, "/metrics").body) {
		named := strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ")
		if named && !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += value
		}
	}
	return sum
}

func same[T comparable](g *rig, what string, got, want T) {
	g.Helper()
	if got != want {
		g.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func between[T int | float64 | time.Duration](g *rig, what string, got, least, most T) {
	g.Helper()
	if got < least || got > most {
		g.Errorf("%s: got %v, want %v to %v", what, got, least, most)
	}
}

// first runs fault on the first call that any replica with this script gets, and answers the others.
func first(fault script) script {
	var used atomic.Bool
	return func(c *vllm.Call) {
		if used.Swap(true) {
			c.Answer()
		} else {
			fault(c)
		}
	}
}

func kill(c *vllm.Call) { c.Replica.Kill() }

// errorEvent ends a stream with an error, and resets a reply that is not streamed.
func errorEvent(code int, message string) script {
	return func(c *vllm.Call) {
		if c.Write(fmt.Sprintf("data: {\"error\": {\"message\": %q, \"code\": %d}}\n\ndata: [DONE]\n\n", message, code)); !c.Stream {
			c.Reset()
		}
	}
}

func abort(c *vllm.Call) {
	if c.Write(`data: {"choices":[{"delta":{},"finish_reason":"abort"}]}` + "\n\ndata: [DONE]\n\n"); !c.Stream {
		c.Reset()
	}
}

// after generates so many tokens, and a little later runs fault.
func after(tokens int, fault script) script {
	return func(c *vllm.Call) {
		c.Emit(tokens)
		c.Sleep(5 * ms)
		fault(c)
	}
}

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *syncBuffer) String() string {
	synctest.Wait() // The log is written from a queue.
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
