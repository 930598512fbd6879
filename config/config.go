// Package config holds the gateway's settings: their schema, defaults, strict parsing and validation.
package config

import (
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/routing"
)

// Config is everything that the gateway can be told. Start from Default, Load or Parse.
type Config struct {
	Listen   string // the clients' address
	TLS      TLS    // for that address
	CORS     CORS
	Admin    Admin
	Pools    []Pool
	Routing  Routing
	Aliases  Aliases
	Splits   map[string][]Share // aliases that stand for several models
	Tenants  []Tenant           // once any is listed, a key is required
	Timeouts Timeouts
	Limits   Limits
	Failover Failover
	Cluster  Cluster
	Usage    Usage

	ModelSLOs map[string]Objectives // routing.slo.models
}

// Admin is the operators' port.
type Admin struct {
	Listen string
	Token  Secret
	Pprof  bool
	TLS    TLS
}

// TLS names a listener's certificate and its key, in PEM files that are read again when they change. Empty is plain HTTP.
type TLS struct {
	CertFile, KeyFile string
}

// CORS says which web pages may call the gateway.
type CORS struct {
	Origins []string // such as https://app.example; "*" is any
}

// PoolTLS tunes the connections to a pool's https replicas.
type PoolTLS struct {
	CAFile            string // in place of the system's authorities
	CertFile, KeyFile string // a client certificate
	ServerName        string // in place of each URL's host
}

// Share is one model's part of a split.
type Share struct {
	Model  string
	Weight int
}

// Pool is a group of replicas.
type Pool struct {
	Name      string    // empty: its replicas form the pools "bf16" and "fp8" by the precision that each reports
	Precision Precision // empty: read from each replica
	APIKey    Secret
	TLS       PoolTLS
	KVEvents  KVEvents

	Role         Role
	Connector    Connector
	MooncakePort int // 0 means DefaultMooncakePort

	Models []string // These exist, and requests wait for them, even while the pool is empty.
	Share  *float64 // of its models' conversations, from 0 to 1; with nil it takes what the other pools leave
	Mirror *float64 // the part of its models' conversations that it gets copies of; a mirror serves no client

	// Its replicas come from exactly one of these.
	Backends   []string // scheme://host[:port] and nothing more
	File       string   // lists them, one a line, and is watched
	DNS        string   // [scheme://]name:port for A and AAAA records, or [scheme://]_service._tcp.name for SRV
	Kubernetes Kubernetes
}

// Kubernetes names a Service whose endpoints are a pool's replicas. All but Service may be empty.
type Kubernetes struct {
	Service    string
	Namespace  string // by default the router's own, or that of the kubeconfig's context
	Port       string // the name of one of the Service's ports, or its number on the pods
	Scheme     string // http or https; by default https if the pool has TLS settings
	Kubeconfig string // by default the pod's service account, or outside a cluster what kubectl would use
}

// Precision is the number format of a KV cache.
type Precision = routing.Precision

// The precisions.
const (
	BF16 = routing.BF16
	FP8  = routing.FP8
)

// Routing tunes the choice of a replica.
type Routing struct {
	Policy       string
	FP8MinTokens int // the length from which FP8 is preferred; 0 follows what is measured
	Spill        bool
	Split        routing.Splitting // empty leaves it to the cost of each request
	SLO          SLO
	MaxWait      time.Duration // of a conversation that waits for room in a cache; 0 is 24 TTFT objectives, or NoWait
}

// NoWait is the Routing.MaxWait with which no conversation waits. A file says it with 0.
const NoWait time.Duration = -1

// SLO holds the latency objectives. A zero sets no objective.
type SLO struct {
	TTFT time.Duration
	TPOT time.Duration
}

// Aliases maps a name that clients use to a model or to another alias.
type Aliases map[string]string

// Resolve returns the model behind name, which is name itself unless it is an alias.
func (a Aliases) Resolve(name string) string {
	for range len(a) {
		target, ok := a[name]
		if !ok {
			break
		}
		name = target
	}
	return name
}

// Tenant is a group of clients, known by their keys.
type Tenant struct {
	Name            string
	Keys            []Secret  // each the key itself, or "sha256:" and its digest in hexadecimal
	Models          []string  // those that it may use; empty is all
	Precision       Precision // the only one that it may use; empty is any
	Priority        Priority  // empty is Interactive
	MaxConcurrency  int       // 0 is no limit
	TokensPerMinute int       // 0 is no limit
	IsolateCache    bool      // its prompts share no cached prefix with anyone else's

	KeyExpiry         map[string]time.Time // when a key stops working, by its ID
	Pools             []string             // the only ones that it may use; empty is all
	SLO               Objectives           // in place of its models'
	RequestsPerMinute int                  // 0 is no limit
	TokensPerDay      int64                // a budget for each day in UTC; 0 is none
	TokensPerMonth    int64                // likewise for each calendar month
	KeysFile          KeysFile             // where some of Keys came from
}

// Priority orders waiting requests.
type Priority string

// The priorities.
const (
	Interactive Priority = "interactive"
	Batch       Priority = "batch"
)

// Timeouts bound each kind of wait. None bounds a stream that keeps flowing.
type Timeouts struct {
	Connect    time.Duration
	FirstToken time.Duration
	Outage     time.Duration // how long requests wait for a replica that has gone down, if no other can serve them; 0 for no wait
	Stall      time.Duration
	Drain      time.Duration
}

// Limits bound what the gateway holds. Sizes are in bytes.
type Limits struct {
	Body               int64 // one request body
	Queue              int   // waiting requests; 0 lets none wait
	QueueBytes         int64 // the bodies of waiting requests
	BodyMemory         int64 // all request bodies held at once
	Connections        int   // open connections of clients
	ReplicaConcurrency int   // requests in flight on one replica; 0 is worked out from load
}

// Failover governs what follows the failure of a replica.
type Failover struct {
	Resume      bool          // continue a broken answer on another replica
	Hold        bool          // keep tool calls and structured output from the client until they are whole, so that they can be generated again
	Attempts    int           // tries for one request, the first included
	RetryBudget float64       // retries as a share of recent requests
	Quarantine  time.Duration // how long a request that kills replicas is contained; 0 turns containment off
}

// Cluster lets several gateways act as one.
type Cluster struct {
	Valkey Secret // the URL of a Valkey or Redis server, which may hold a password; empty shares nothing
	Name   string // gateways share with those of the same name
}

// Secret is a key or token. It prints, logs and marshals as a mask; string(s) gives its value.
type Secret string

const mask = "<hidden>"

func (Secret) String() string { return mask }

// GoString implements fmt.GoStringer.
func (Secret) GoString() string { return mask }

// LogValue implements slog.LogValuer.
func (Secret) LogValue() slog.Value { return slog.StringValue(mask) }

// MarshalText implements encoding.TextMarshaler.
func (Secret) MarshalText() ([]byte, error) { return []byte(mask), nil }

const digestPrefix = "sha256:"

// Digest returns the SHA-256 of a key, which a key that begins with "sha256:" spells out.
func (s Secret) Digest() [sha256.Size]byte {
	digest, _ := s.digest()
	return digest
}

func (s Secret) digest() (digest [sha256.Size]byte, ok bool) {
	spelled, hashed := strings.CutPrefix(string(s), digestPrefix)
	if !hashed {
		return sha256.Sum256([]byte(s)), true
	}
	decoded, err := hex.DecodeString(spelled)
	copy(digest[:], decoded)
	return digest, err == nil && len(decoded) == sha256.Size
}

// Default returns the default settings. They lack only a pool.
func Default() Config {
	return Config{
		Listen:   "127.0.0.1:8080",
		CORS:     CORS{Origins: []string{"*"}},
		Admin:    Admin{Listen: "127.0.0.1:8081"},
		Routing:  Routing{Policy: "cost", Spill: true, SLO: SLO{TTFT: 5 * time.Second, TPOT: 50 * time.Millisecond}},
		Timeouts: Timeouts{Connect: 2 * time.Second, FirstToken: 5 * time.Minute, Outage: 10 * time.Second, Stall: time.Minute, Drain: 10 * time.Minute},
		Limits:   Limits{Body: 64 << 20, Queue: 4096, QueueBytes: 256 << 20, BodyMemory: 1 << 30, Connections: 50_000},
		Failover: Failover{Resume: true, Hold: true, Attempts: 4, RetryBudget: 0.2, Quarantine: 10 * time.Minute},
		Cluster:  Cluster{Name: "default"},
		Usage:    Usage{Keep: 400 * day, FileSize: 256 << 20},
	}
}
