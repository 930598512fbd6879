// Package replicatest is a scripted vLLM server for tests, and an in-memory network to run it on.
package replicatest

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Model is the name that a replica serves by default.
const Model = "llama"

// Config describes a replica. The zero value is a healthy BF16 server with a limit of 131,072 tokens.
type Config struct {
	Model       string
	Adapters    []string
	MaxModelLen int
	CacheDtype  string
	KVTokens    int
	APIKey      string
	NIXL        bool   // Its metrics show that connector.
	Path        string // comes before every route, as behind an ingress
	Asleep      bool   // it says so in its metrics
	Clamps      bool   // cuts an answer at the context limit, as vLLM 0.32 does, instead of refusing the request
	Trims       bool   // its chat template strips the whitespace that ends a message

	Answer         string        // what the model says, whatever is asked; by default Words without end
	Prefill        time.Duration // for each prompt token that is not cached; 10 µs
	Gap            time.Duration // between chunks; 10 ms
	TokensPerChunk int

	Load         *Load    // reported in place of the true load
	KVUsageNames []string // nil is vLLM's current name

	Script func(*Call)                 // answers valid inference requests in place of Call.Answer
	Routes map[string]http.HandlerFunc // by path, in place of the usual handlers
}

// Load is what /metrics says of the engine.
type Load struct {
	Running, Waiting int
	KVUsage          float64
}

// Request is any request that reached a replica.
type Request struct {
	Method, Path string
	Header       http.Header
}

// Replica is a server that can be killed and started again on its address.
type Replica struct {
	URL    string
	listen func() net.Listener

	mu       sync.Mutex
	config   Config
	process  *process // nil while it is dead
	requests []Request
	calls    []*Call
}

// process is what a restart loses. Replica.mu guards it.
type process struct {
	server   *http.Server
	listener net.Listener
	started  time.Time
	blocks   map[uint64]bool

	running, resident        int
	queries, hits, generated int
}

type connKey struct{}

// Start serves on what listen returns, and calls it again at each restart.
func Start(url string, listen func() net.Listener, config Config) *Replica {
	r := &Replica{URL: url, listen: listen, config: config}
	r.Restart()
	return r
}

// Start runs a replica at address.
func (n *Network) Start(address string, config Config) *Replica {
	return Start("http://"+address+config.Path, func() net.Listener { return n.Listen(address) }, config)
}

// Restart replaces the process, dead or alive, with one that has an empty cache.
func (r *Replica) Restart() {
	r.Kill()
	p := &process{listener: r.listen(), started: time.Now(), blocks: map[uint64]bool{}}
	p.server = &http.Server{
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { r.serve(p, w, req) }),
		IdleTimeout: 5 * time.Second,
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
	}
	r.locked(func() { r.process = p })
	go func() { _ = p.server.Serve(p.listener) }() // it ends with an error when killed
}

// Kill closes the port and every connection.
func (r *Replica) Kill() {
	var p *process
	r.locked(func() { p, r.process = r.process, nil })
	if p != nil {
		p.listener.Close()
		_ = p.server.Close()
	}
}

// Alive reports whether it is serving.
func (r *Replica) Alive() (alive bool) {
	r.locked(func() { alive = r.process != nil })
	return alive
}

// Update changes its behaviour for later requests.
func (r *Replica) Update(change func(*Config)) { r.locked(func() { change(&r.config) }) }

// Requests lists all that it has received, probes included.
func (r *Replica) Requests() (all []Request) {
	r.locked(func() { all = slices.Clone(r.requests) })
	return all
}

// Calls lists the valid inference requests that it has received.
func (r *Replica) Calls() (all []*Call) {
	r.locked(func() { all = slices.Clone(r.calls) })
	return all
}

// Forget empties the lists of Requests and Calls.
func (r *Replica) Forget() { r.locked(func() { r.requests, r.calls = nil, nil }) }

func (r *Replica) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (c Config) withDefaults() Config {
	c.Model = cmp.Or(c.Model, Model)
	c.MaxModelLen = cmp.Or(c.MaxModelLen, 131072)
	c.CacheDtype = cmp.Or(c.CacheDtype, "auto")
	c.KVTokens = cmp.Or(c.KVTokens, 400_000)
	c.Answer = cmp.Or(c.Answer, words())
	c.Prefill = cmp.Or(c.Prefill, 10*time.Microsecond)
	c.Gap = cmp.Or(c.Gap, 10*time.Millisecond)
	c.TokensPerChunk = cmp.Or(c.TokensPerChunk, 1)
	if c.KVUsageNames == nil {
		c.KVUsageNames = []string{"vllm:kv_cache_usage_perc"}
	}
	if c.Script == nil {
		c.Script = (*Call).Answer
	}
	return c
}
