package proxy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/routing"
)

// replica is one server. It outlives reloads that keep its URL.
type replica struct {
	id, url, host  string
	conns          http1.Pool
	connectTimeout atomic.Int64
	link           atomic.Pointer[link]

	// The dispatcher's lock guards the rest.
	listed    bool   // the configuration names it; otherwise it is about to be, or is finishing its requests
	reclaimed bool   // a configuration that is being applied names it
	joined    string // the pool that it was last seen in
	draining  bool
	pool      config.Pool
	report    fleet.Report
	tracker   health.Tracker
	verdict   health.Verdict
	state     routing.State
	reason    string // why it is down, or under suspicion
	death     *quarantine.Death
	diedAt    time.Duration
	probed    *quarantine.Death // the death after which the rest of the fleet was probed
	engines   []string          // its ids in routing
	attempts  []*attempt
}

// link is how a replica is reached, with the watcher that reaches it so.
type link struct {
	key      config.Secret
	tlsFiles config.PoolTLS
	tls      *tls.Config
	watcher  *fleet.Watcher
	stop     context.CancelFunc
}

// replicaID is the same in every router, and shows no address.
func replicaID(url string) string {
	digest := sha256.Sum256([]byte(url))
	return hex.EncodeToString(digest[:5])
}

func (g *Gateway) newReplica(address string) *replica {
	u, _ := url.Parse(address) // it has been validated
	p := &replica{id: replicaID(address), url: address, host: u.Host, state: routing.Down}
	secure, port := u.Scheme == "https", "80"
	if secure {
		port = "443"
	}
	target := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))
	p.conns.Hangups = &g.hangups
	p.conns.Dial = func(ctx context.Context) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(p.connectTimeout.Load()))
		defer cancel()
		conn, err := g.options.Dial(ctx, "tcp", target)
		if err != nil || !secure {
			return conn, err
		}
		settings := p.link.Load().tls.Clone()
		settings.ServerName = cmp.Or(settings.ServerName, u.Hostname())
		secured := tls.Client(conn, settings)
		if err := secured.HandshakeContext(ctx); err != nil {
			conn.Close()
			return nil, err
		}
		return secured, nil
	}
	return p
}

// watch starts watching p as its pool says, in place of any earlier watch. The channel closes after the first look.
func (g *Gateway) watch(p *replica, pool config.Pool, secure *tls.Config) <-chan struct{} {
	if old := p.link.Load(); old != nil {
		old.stop()
	}
	looked := make(chan struct{})
	signal := sync.OnceFunc(func() { close(looked) })
	ctx, stop := context.WithCancel(g.alive)
	options := fleet.Options{Dial: g.options.Dial, TLS: secure, Logger: g.options.Logger}
	watcher := fleet.Watch(ctx, fleet.Target{URL: p.url, APIKey: string(pool.APIKey)}, options, func(report fleet.Report) {
		if ctx.Err() == nil {
			g.dispatcher.observe(p, report)
		}
		signal()
	})
	p.link.Store(&link{key: pool.APIKey, tlsFiles: pool.TLS, tls: secure, watcher: watcher, stop: stop})
	return looked
}

// probe looks at p now. The dispatcher knows the result when it returns.
func (g *Gateway) probe(p *replica) (alive bool) { return p.link.Load().watcher.ProbeNow(g.alive) }

func (p *replica) retire() {
	p.link.Load().stop()
	p.conns.Close()
}

func (p *replica) precision() routing.Precision {
	return routing.Precision(cmp.Or(string(p.pool.Precision), p.report.Cache.Precision))
}

func (p *replica) poolName() string { return cmp.Or(p.pool.Name, string(p.precision()), "default") }

// baseModel is zero while the replica has listed none.
func (p *replica) baseModel() fleet.Model {
	if len(p.report.Models) == 0 {
		return fleet.Model{}
	}
	return p.report.Models[0]
}

// modelName returns the replica's own name for the model that a request asks for.
func (p *replica) modelName(asked string) string {
	for _, m := range p.report.Models {
		if m.ID == asked {
			return m.ID
		}
	}
	return p.baseModel().ID
}
