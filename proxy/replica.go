package proxy

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/routing"
)

// replica is one server. It lasts as long as a source lists it, reloads or not.
type replica struct {
	id, url        string
	origin, host   string // as requests name it
	address        string
	dial           discovery.Dialer
	conns          http1.Pool
	connectTimeout atomic.Int64
	link           atomic.Pointer[link]

	// The dispatcher's lock guards the rest.
	listed    bool   // a source names it; otherwise it is about to be, or is finishing its requests
	reclaimed bool   // a roster that is being prepared names it
	joined    string // the pool that it was last seen in
	draining  bool   // by an operator's wish
	standing  discovery.Standing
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

// replicaID is the same in every router, and shows no address. A new pod at an old address has a new one.
func replicaID(e discovery.Endpoint) string {
	digest := sha256.Sum256([]byte(e.URL + e.Name + e.Instance))
	return hex.EncodeToString(digest[:5])
}

func (g *Gateway) newReplica(e discovery.Endpoint) *replica {
	u := e.Origin()
	p := &replica{id: replicaID(e), url: e.URL, origin: u.String(), host: u.Host, address: e.Address(), dial: e.Pin(g.options.Dial), state: routing.Down}
	secure := u.Scheme == "https"
	p.conns.Hangups = &g.hangups
	p.conns.Dial = func(ctx context.Context) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, time.Duration(p.connectTimeout.Load()))
		defer cancel()
		conn, err := p.dial(ctx, "tcp", p.address)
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
	options := fleet.Options{Dial: p.dial, TLS: secure, Logger: g.options.Logger.With("replica", p.id, "url", p.url)}
	watcher := fleet.Watch(ctx, fleet.Target{URL: p.origin, APIKey: string(pool.APIKey)}, options, func(report fleet.Report) {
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
	return cmp.Or(p.pool.Precision, routing.Precision(p.report.Cache.Precision))
}

func (p *replica) poolName() string { return poolName(p.pool, p.report.Cache.Precision) }

// poolName names a pool that has no name after its precision: the declared one, else the one that a replica reports.
func poolName(pool config.Pool, reported string) string {
	return cmp.Or(pool.Name, string(pool.Precision), reported, "default")
}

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
