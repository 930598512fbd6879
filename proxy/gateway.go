// Package proxy is the gateway: it takes OpenAI requests, has routing place them, relays and times the replies,
// and fails over when a replica does not deliver. It also serves the admin port.
package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"go.opentelemetry.io/otel/trace"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/capture"
	"github.com/kvrouter/kvrouter/internal/certs"
	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/routing"
)

// farewell is how long streams have to take their error event once the time to drain is up.
const farewell = time.Second

// Options are what a program can give a Gateway beside its configuration. Every field has a default.
type Options struct {
	Logger *slog.Logger
	Dial   func(ctx context.Context, network, address string) (net.Conn, error) // to replicas and Valkey

	LogRequests bool // log a line for each

	CaptureFile  string // record the shape of the traffic here, for replay and plan
	CaptureLimit int64  // in bytes; 1 GiB
}

// Gateway is one running gateway. Its methods are safe for concurrent use.
type Gateway struct {
	options  Options
	origin   time.Time
	settings atomic.Pointer[settings]
	closing  atomic.Bool

	dispatcher dispatcher
	ward       quarantine.Ward
	gates      gates
	memory     buffers.Budget
	records    recordLog
	owners     *lru.Cache[uint64, cluster.Owner]
	cluster    *cluster.Member // or nil
	metrics    *metrics.Metrics
	tracer     trace.Tracer    // nil unless traces are sent
	capture    *capture.Writer // or nil

	hangups http1.Hangups
	clients http1.Server
	admin   http.Server

	recruiter  recruiter
	alive      context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// New starts watching the replicas, and returns after a first look at each, whether they are up or not.
// Shutdown must follow.
func New(cfg config.Config, options Options) (*Gateway, error) {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if options.Dial == nil {
		options.Dial = new(net.Dialer).DialContext
	}
	g := &Gateway{options: options, origin: time.Now(), recruiter: newRecruiter()}
	router, err := routing.New(routing.Options{})
	if err != nil {
		return nil, err
	}
	g.cluster = g.newMember(cfg.Cluster)
	g.dispatcher = dispatcher{
		now: g.now, logger: options.Logger, ward: &g.ward, cluster: g.cluster, router: router,
		byID: map[string]*replica{}, byEngine: map[string]*replica{}, waiting: map[*routing.Ticket]*attempt{}, drains: map[string]bool{},
	}
	if g.owners, err = lru.New[uint64, cluster.Owner](cluster.KeptOwners); err != nil {
		return nil, err
	}
	if g.metrics, err = metrics.New(g.snapshot); err != nil {
		return nil, err
	}
	g.metrics.Expect(retryReasons(), refusalReasons())
	if tracers := g.metrics.TracerProvider(); tracers != nil {
		g.tracer = tracers.Tracer("github.com/kvrouter/kvrouter")
	}
	g.clients = http1.Server{Handle: g.handle, Refuse: refuseMalformed, Hangups: &g.hangups, Logger: options.Logger}
	g.admin = http.Server{
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: http1.MaxHeader,
		ErrorLog: slog.NewLogLogger(options.Logger.Handler(), slog.LevelDebug),
	}
	g.alive, g.stop = context.WithCancel(context.Background())
	if options.CaptureFile != "" {
		g.capture, err = capture.Open(options.CaptureFile, cmp.Or(options.CaptureLimit, capture.DefaultLimit), options.Logger)
	}
	if err == nil {
		err = g.apply(cfg)
	}
	if err != nil {
		return nil, errors.Join(err, g.Shutdown(context.Background()))
	}
	g.background.Go(g.keepWatch)
	g.background.Go(g.keepRoster)
	g.cluster.Join()
	return g, nil
}

func (g *Gateway) now() time.Duration { return time.Since(g.origin) }

// Serve answers clients and operators until Shutdown has finished, and then returns nil. It closes both listeners.
func (g *Gateway) Serve(client, admin net.Listener) error {
	g.admin.Handler = g.adminHandler(admin.Addr())
	client = g.secure(client, func(s *settings) *certs.Pair { return s.clients })
	admin = g.secure(admin, func(s *settings) *certs.Pair { return s.admin })
	ended := make(chan error, 2)
	go func() { ended <- g.clients.Serve(client) }()
	go func() { ended <- g.admin.Serve(admin) }()
	for range 2 {
		if err := <-ended; err != nil && !errors.Is(err, http.ErrServerClosed) {
			return err
		}
	}
	return nil
}

// Shutdown fails /readyz, stops accepting and lets requests finish. Those that are left when ctx ends,
// or after timeouts.drain, get an error, and so does the caller.
func (g *Gateway) Shutdown(ctx context.Context) error {
	g.closing.Store(true)
	if s := g.settings.Load(); s != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Timeouts.Drain)
		defer cancel()
	}
	err := g.clients.Shutdown(ctx)
	g.dispatcher.close()
	if err != nil {
		err = fmt.Errorf("requests were still under way when the time to drain was up: %w", err)
		last, cancel := context.WithTimeout(context.Background(), farewell)
		defer cancel()
		_ = g.clients.Shutdown(last)
		g.clients.Close()
	}
	_ = g.admin.Close()
	g.cluster.Leave()

	g.recruiter.lock()
	defer g.recruiter.unlock()
	g.stop()
	g.background.Wait()
	for _, p := range g.dispatcher.all() {
		p.retire()
	}
	g.hangups.Close()
	if unsent := g.metrics.Shutdown(context.Background()); unsent != nil {
		g.options.Logger.Warn("the last telemetry was not sent", "error", unsent)
	}
	if g.capture != nil {
		err = errors.Join(err, g.capture.Close())
	}
	return err
}

func (g *Gateway) ready() bool { return !g.closing.Load() && g.dispatcher.anyHealthy() }
