// Package discovery finds a pool's replicas: in the configuration, a file, DNS or Kubernetes.
package discovery

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/address"
)

// Source is somewhere that replicas are listed.
type Source interface {
	// Run reports the whole list, or why there is none, as soon as it knows and whenever that may have changed, until ctx ends.
	// An empty list is an answer: the pool has no replica.
	Run(ctx context.Context, report func([]Endpoint, error))
}

// Endpoint is a replica, as its source knows it.
type Endpoint struct {
	URL      string // scheme://host[:port][/path]
	Name     string // the name in its certificate, if URL has an address in place of that
	Instance string // tells it from others that have had its URL; may be empty
	Standing Standing
}

// Standing is whether a source wants a replica to get requests.
type Standing uint8

// The standings.
const (
	Ready Standing = iota
	Unready
	Terminating
)

// rank orders standings from the most usable to the least.
func (s Standing) rank() int { return slices.Index([]Standing{Ready, Unready, Terminating}, s) }

// Address returns the host:port to connect to.
func (e Endpoint) Address() string {
	hostPort, _ := address.Of(e.URL) // sources report only valid URLs
	return hostPort
}

// Key is the same for endpoints that are one replica.
func (e Endpoint) Key() string { return address.Key(e.URL) }

// Origin returns the URL that requests and TLS handshakes name. Connections go to Address all the same.
func (e Endpoint) Origin() *url.URL {
	u, _ := url.Parse(e.URL)
	if e.Name != "" {
		u.Host = net.JoinHostPort(e.Name, u.Port())
	}
	return u
}

// Dialer connects to an address.
type Dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// Pin returns a Dialer that reaches e, whatever it is asked for.
func (e Endpoint) Pin(dial Dialer) Dialer {
	hostPort := e.Address()
	return func(ctx context.Context, network, _ string) (net.Conn, error) { return dial(ctx, network, hostPort) }
}

// endpointAt describes a replica that was found under a name.
func endpointAt(scheme, host, port, name string) Endpoint {
	e := Endpoint{URL: (&url.URL{Scheme: scheme, Host: net.JoinHostPort(host, port)}).String()}
	if scheme == "https" {
		e.Name = name
	}
	return e
}

// New returns the source of a valid pool. It does no I/O.
func New(pool config.Pool, logger *slog.Logger) Source {
	switch scheme := defaultScheme(pool); {
	case pool.File != "":
		return file{path: pool.File, scheme: scheme}
	case pool.DNS != "":
		query, _ := address.ParseQuery(pool.DNS)
		query.Scheme = cmp.Or(query.Scheme, scheme)
		// Without StrictErrors, a failed query for one family would look like a complete answer.
		return dns{query, &net.Resolver{StrictErrors: true}}
	case pool.Kubernetes.Service != "":
		pool.Kubernetes.Scheme = cmp.Or(pool.Kubernetes.Scheme, scheme)
		return kubernetes{pool.Kubernetes, logger}
	}
	return static(pool.Backends)
}

// SameSource reports whether New gives two pools the same source.
func SameSource(a, b config.Pool) bool {
	return slices.Equal(a.Backends, b.Backends) && a.File == b.File && a.DNS == b.DNS && a.Kubernetes == b.Kubernetes &&
		defaultScheme(a) == defaultScheme(b)
}

// Describe names a pool's source, for messages.
func Describe(pool config.Pool) string {
	switch k := pool.Kubernetes; {
	case pool.File != "":
		return "file " + pool.File
	case pool.DNS != "":
		return "DNS name " + pool.DNS
	case k.Namespace != "":
		return "Service " + k.Namespace + "/" + k.Service
	case k.Service != "":
		return "Service " + k.Service
	}
	return "list of backends"
}

func defaultScheme(pool config.Pool) string {
	if pool.TLS != (config.PoolTLS{}) {
		return "https"
	}
	return "http"
}

type static []string

func (s static) Run(_ context.Context, report func([]Endpoint, error)) {
	endpoints := make([]Endpoint, len(s))
	for i, backend := range s {
		endpoints[i].URL = backend
	}
	report(endpoints, nil)
}

// pause waits for d, and returns false if ctx ends first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}
