package dispatch

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/resources"
)

// transport is how a replica is reached. It needs no lock.
type transport struct {
	url            string // as its source lists it
	origin         *url.URL
	host, address  string
	path           string // comes before that of every request
	dial           discovery.Dialer
	dialAny        discovery.Dialer // reaches its other ports too
	conns          http1.Pool
	connectTimeout atomic.Int64
	link           atomic.Pointer[link]
}

// link holds a pool's credentials, with the watcher that uses them. A reload that changes them makes a new link.
type link struct {
	key      config.Secret
	tlsFiles config.PoolTLS
	tls      *tls.Config
	watcher  *fleet.Watcher
	watching context.Context
	stop     context.CancelFunc
}

func (k *link) hasCredentials(pool config.Pool, secure *tls.Config) bool {
	return k != nil && k.key == pool.APIKey && k.tlsFiles == pool.TLS && k.tls.RootCAs.Equal(secure.RootCAs)
}

// URL returns the replica's address, as its source lists it.
func (t *transport) URL() string { return t.url }

func (t *transport) open(e discovery.Endpoint, dial discovery.Dialer, hangups *http1.Hangups) {
	t.url, t.origin, t.address, t.dial = e.URL, e.Origin(), e.Address(), e.Pin(dial)
	t.host, t.path, t.dialAny = t.origin.Host, t.origin.EscapedPath(), dial
	t.conns.Hangups, t.conns.Dial = hangups, t.connect
}

func (t *transport) connect(ctx context.Context) (conn net.Conn, err error) {
	err = resources.Attribute(func() error {
		conn, err = t.dialAndSecure(ctx)
		return err
	})
	return conn, err
}

func (t *transport) dialAndSecure(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(t.connectTimeout.Load()))
	defer cancel()
	conn, err := t.dial(ctx, "tcp", t.address)
	if err != nil || t.origin.Scheme != "https" {
		return conn, err
	}
	settings := t.link.Load().tls.Clone()
	settings.ServerName = cmp.Or(settings.ServerName, t.origin.Hostname())
	secured := tls.Client(conn, settings)
	if err := secured.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return secured, nil
}

// AppendRequestLine adds the first line of a request for one of the replica's routes.
func (t *transport) AppendRequestLine(head []byte, method, route string) []byte {
	return append(append(append(append(append(head, method...), ' '), t.path...), route...), " HTTP/1.1\r\n"...)
}

// Probe asks the replica for its health now. The Dispatcher knows the result by the time that it returns.
func (t *transport) Probe() (alive bool) { return t.link.Load().watcher.ProbeNow(context.Background()) }

// ProbeBriefly is Probe for a replica that is probably alive, and must hold no request up.
func (t *transport) ProbeBriefly() {
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	t.link.Load().watcher.ProbeNow(ctx)
}

// ProbeAfterRefusal waits briefly to learn whether a replica that could not be connected to is dead.
// A server that is going down closes its port first, so it may pass one more probe on an open connection.
func (t *transport) ProbeAfterRefusal() {
	const pause, limit = 100 * time.Millisecond, 500 * time.Millisecond
	done := make(chan struct{})
	go func() {
		defer close(done)
		if t.Probe() {
			time.Sleep(pause)
			t.Probe()
		}
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

// RefreshModels has the replica's models read again soon. It does not block.
func (t *transport) RefreshModels() { t.link.Load().watcher.Refresh() }

func (t *transport) close() {
	t.link.Load().stop()
	t.conns.Close()
}
