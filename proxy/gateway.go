// Package proxy is the gateway as a whole. It wires the parts together, reloads their configuration and shuts them down.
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

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/admin"
	"github.com/kvrouter/kvrouter/internal/budget"
	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/capture"
	"github.com/kvrouter/kvrouter/internal/certs"
	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/containment"
	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/logqueue"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/internal/relay"
)

// lastWriteTime is how long streams have to take their error event once the time to drain is up.
const lastWriteTime = time.Second

// Options are what a program can give a Gateway beside its configuration. Every field has a default.
type Options struct {
	Logger *slog.Logger                                                         // is called from a queue, so that no request waits for it
	Dial   func(ctx context.Context, network, address string) (net.Conn, error) // to replicas and Valkey

	// Load reads the configuration again, for POST /api/reload. Without it, that route answers 404.
	Load func() (config.Config, error)

	LogRequests bool // log a line for each

	CaptureFile  string // record the shape of the traffic here, for replay and plan
	CaptureLimit int64  // in bytes; 1 GiB
}

// Gateway is one running gateway. Its methods are safe for concurrent use.
type Gateway struct {
	log      logqueue.Log
	logger   *slog.Logger
	clock    clock.Clock
	settings atomic.Pointer[settings]
	closing  atomic.Bool
	sourceOf func(config.Pool, *slog.Logger) discovery.Source

	cluster    *cluster.Member // nil outside a cluster
	quarantine quarantine.Store
	dispatcher *dispatch.Dispatcher
	roster     *dispatch.Roster
	guard      containment.Guard
	memory     buffers.Budget
	ledger     *budget.Ledger
	reloads    admin.Reloads
	metrics    *metrics.Metrics
	recorder   record.Recorder
	relay      relay.Relay
	admin      admin.Admin

	hangups      http1.Hangups
	clientServer http1.Server
	adminServer  http.Server

	stop       context.CancelFunc
	background sync.WaitGroup
	reloading  sync.Mutex

	stopAccounting context.CancelFunc
	accounting     sync.WaitGroup
}

// New starts watching the replicas, and returns after a first look at each, whether they are up or not.
// Shutdown must follow.
func New(cfg config.Config, options Options) (*Gateway, error) {
	if options.Dial == nil {
		options.Dial = new(net.Dialer).DialContext
	}
	log := logqueue.Wrap(cmp.Or(options.Logger, slog.Default()))
	g := &Gateway{log: log, logger: log.Logger, clock: clock.Start(), sourceOf: discovery.New}
	if err := g.wire(cfg.Cluster, options); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	g.background.Go(func() { g.roster.Run(ctx) })

	err := g.startAccounting(cfg.Usage)
	if err == nil && options.CaptureFile != "" {
		g.recorder.Capture, err = capture.Open(options.CaptureFile, cmp.Or(options.CaptureLimit, capture.DefaultLimit), g.logger)
	}
	if err == nil {
		err = g.apply(cfg)
	}
	if err != nil {
		return nil, errors.Join(err, g.Shutdown(context.Background()))
	}
	g.background.Go(func() { g.dispatcher.Watch(ctx) })
	g.cluster.Join()
	return g, nil
}

// wire makes the parts, each after those that it uses.
func (g *Gateway) wire(c config.Cluster, options Options) (err error) {
	g.ledger = budget.New(newOrigin())
	if options.Load != nil {
		g.reloads.Run = func() error { return g.ReloadFrom(options.Load) }
	}
	if c.Valkey != "" {
		g.cluster = cluster.New(peerNews{g}, cluster.Options{URL: string(c.Valkey), Name: c.Name, Dial: options.Dial, Logger: g.logger})
	}
	g.dispatcher, err = dispatch.New(dispatch.Options{Clock: g.clock, Logger: g.logger, Quarantine: &g.quarantine, Cluster: g.cluster})
	if err != nil {
		return err
	}
	g.roster = dispatch.NewRoster(g.dispatcher, g.logger, options.Dial, &g.hangups)
	g.guard = containment.Guard{Clock: g.clock, Logger: g.logger, Store: &g.quarantine, Cluster: g.cluster}
	owners, err := relay.NewOwners(g.cluster)
	if err != nil {
		return err
	}
	g.metrics, err = metrics.New(g.snapshot)
	if err != nil {
		return err
	}
	g.metrics.Expect(relay.RetryReasons(), relay.RefusalCodes())
	g.recorder.Clock, g.recorder.Metrics = g.clock, g.metrics
	if options.LogRequests {
		g.recorder.Log = g.logger
	}
	g.relay = relay.Relay{
		Clock: g.clock, Logger: g.logger, Settings: func() *relay.Settings { return &g.settings.Load().Settings }, Ready: g.ready,
		Dispatcher: g.dispatcher, Guard: &g.guard, Owners: owners, Memory: &g.memory, Metrics: g.metrics, Recorder: &g.recorder,
	}
	if tracers := g.metrics.TracerProvider(); tracers != nil {
		g.relay.Tracer = tracers.Tracer("github.com/kvrouter/kvrouter")
	}
	g.admin = admin.Admin{
		Clock: g.clock, Config: func() *config.Config { return &g.settings.Load().Config }, Ready: g.ready, ShuttingDown: g.closing.Load,
		Reloads: &g.reloads, Dispatcher: g.dispatcher, Roster: g.roster, Guard: &g.guard, Recorder: &g.recorder, Metrics: g.metrics, Cluster: g.cluster,
	}
	g.clientServer = http1.Server{Handle: g.relay.Handle, Refuse: relay.RefuseMalformed, Hangups: &g.hangups, Logger: g.logger}
	g.adminServer = http.Server{
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: http1.MaxHeader,
		ErrorLog: slog.NewLogLogger(g.logger.Handler(), slog.LevelDebug),
	}
	return nil
}

func (g *Gateway) snapshot() metrics.Snapshot {
	if g.settings.Load() == nil { // An export may come before the first configuration is in.
		return metrics.Snapshot{}
	}
	s := g.admin.Snapshot()
	s.DroppedLines = g.log.Dropped()
	return s
}

func (g *Gateway) ready() bool { return !g.closing.Load() && g.dispatcher.Catalog().TakesRequests() }

// Serve answers clients and operators until Shutdown has finished, and then returns nil. It closes both listeners.
func (g *Gateway) Serve(client, admin net.Listener) error {
	g.adminServer.Handler = g.admin.Handler(admin.Addr())
	client = g.secure(client, func(s *settings) *certs.Pair { return s.clients })
	admin = g.secure(admin, func(s *settings) *certs.Pair { return s.admin })
	ended := make(chan error, 2)
	go func() { ended <- g.clientServer.Serve(client) }()
	go func() { ended <- g.adminServer.Serve(admin) }()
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
	defer g.log.Flush()
	g.closing.Store(true)
	err := g.finishRequests(ctx)
	_ = g.adminServer.Close()
	g.stopAccounting()
	g.accounting.Wait()
	g.cluster.Leave()
	g.stop()
	g.background.Wait()
	g.hangups.Close()
	if unsent := g.metrics.Shutdown(context.Background()); unsent != nil {
		g.logger.Warn("the last telemetry was not sent", "error", unsent)
	}
	if g.recorder.Capture != nil {
		err = errors.Join(err, g.recorder.Capture.Close())
	}
	return err
}

func (g *Gateway) finishRequests(ctx context.Context) error {
	if s := g.settings.Load(); s != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.Timeouts.Drain)
		defer cancel()
	}
	err := g.clientServer.Shutdown(ctx)
	g.dispatcher.Close()
	if err == nil {
		return nil
	}
	last, cancel := context.WithTimeout(context.Background(), lastWriteTime)
	defer cancel()
	_ = g.clientServer.Shutdown(last)
	g.clientServer.Close()
	return fmt.Errorf("requests were still under way when the time to drain was up: %w", err)
}
