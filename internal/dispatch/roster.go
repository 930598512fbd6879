package dispatch

import (
	"context"
	"crypto/tls"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/routing"
)

// Setup is the part of a configuration that says which replicas there are, and how requests are placed on them.
type Setup struct {
	Pools          []config.Pool
	TLS            map[config.PoolTLS]*tls.Config // for each pool's files
	ConnectTimeout time.Duration
	Routing        routing.Options
	Source         func(config.Pool, *slog.Logger) discovery.Source
}

// Roster keeps a Dispatcher's replicas in line with the configuration, and with what discovery finds.
type Roster struct {
	dispatcher *Dispatcher
	logger     *slog.Logger
	dial       discovery.Dialer
	hangups    *http1.Hangups

	sources    atomic.Pointer[sources]
	reloads    chan func(context.Context)
	discovered chan struct{} // holds a value once a source's list has changed
	stopped    chan struct{}
	contested  map[string]bool // the addresses that several pools list, which have been logged
}

// NewRoster returns a Roster that does nothing until Run.
func NewRoster(d *Dispatcher, logger *slog.Logger, dial discovery.Dialer, hangups *http1.Hangups) *Roster {
	r := &Roster{
		dispatcher: d, logger: logger, dial: dial, hangups: hangups,
		reloads: make(chan func(context.Context)), discovered: make(chan struct{}, 1), stopped: make(chan struct{}),
	}
	r.sources.Store(new(sources))
	return r
}

// Run makes all changes to the list of replicas, one at a time. Discoveries that come while it is busy are taken together.
// When ctx ends, it stops watching the replicas and closes their connections.
func (r *Roster) Run(ctx context.Context) {
	defer close(r.stopped)
	d := r.dispatcher
	for {
		select {
		case reload := <-r.reloads:
			reload(ctx)
		case <-r.discovered:
			members := r.prepare(ctx, r.sources.Load())
			d.update(func(now time.Duration) { d.replicas.replace(now, members) })
		case <-ctx.Done():
			d.update(func(time.Duration) {
				for _, p := range d.replicas.all {
					p.close()
				}
			})
			return
		}
	}
}

// Apply puts a Setup into effect, after a first look at its new replicas. Just before that it calls commit,
// so that the caller's own settings change at the same moment. Calls of commit never overlap.
func (r *Roster) Apply(setup Setup, commit func()) error {
	done := make(chan error)
	select {
	case r.reloads <- func(ctx context.Context) { done <- r.apply(ctx, setup, commit) }:
		return <-done
	case <-r.stopped:
		return ErrShutdown
	}
}

func (r *Roster) apply(ctx context.Context, setup Setup, commit func()) (err error) {
	d, old := r.dispatcher, r.sources.Load()
	next := old.follow(ctx, setup, r.logger, r.notify)
	members := r.prepare(ctx, next)
	r.sources.Store(next)
	commit()
	d.update(func(now time.Duration) {
		for _, pool := range old.Pools {
			if !slices.ContainsFunc(next.Pools, func(p config.Pool) bool { return p.Name == pool.Name }) {
				d.replicas.drains.forget(pool.Name)
			}
		}
		d.replicas.cataloguer.configured, d.replicas.waits.bounds = setup.Pools, setup.Routing
		d.replicas.replace(now, members)
		err = d.router.Configure(setup.Routing)
	})
	return err
}

func (r *Roster) notify() {
	select {
	case r.discovered <- struct{}{}:
	default:
	}
}

// prepare returns the replicas that the sources list. New ones have had a first look, so that replacing a fleet leaves no gap.
func (r *Roster) prepare(ctx context.Context, s *sources) []member {
	members, contested := s.members()
	r.logContested(contested)
	r.dispatcher.update(func(time.Duration) { r.dispatcher.replicas.reserve(members) })
	var looks []<-chan struct{}
	for i := range members {
		m := &members[i]
		if m.replica == nil {
			m.replica = &Replica{ID: replicaID(m.endpoint), state: routing.Down}
			m.replica.open(m.endpoint, r.dial, r.hangups)
		}
		m.replica.connectTimeout.Store(int64(s.ConnectTimeout))
		secure := s.TLS[m.pool.TLS]
		if m.replica.link.Load().hasCredentials(m.pool, secure) {
			continue
		}
		looked := r.watch(ctx, m.replica, m.pool, secure)
		if m.endpoint.Standing == discovery.Ready {
			looks = append(looks, looked)
		}
	}
	awaitFirst(ctx, looks)
	return members
}

func (r *Roster) logContested(all []contest) {
	before := r.contested
	r.contested = map[string]bool{}
	for _, c := range all {
		address := c.endpoint.Key()
		if !before[address] {
			r.logger.Warn("two pools list one replica; the first has it", "url", c.endpoint.URL, "pool", c.winner, "other", c.loser)
		}
		r.contested[address] = true
	}
}

// watch starts watching p with its pool's credentials, in place of any earlier watch. The channel closes after the first look.
func (r *Roster) watch(ctx context.Context, p *Replica, pool config.Pool, secure *tls.Config) <-chan struct{} {
	if old := p.link.Load(); old != nil {
		old.stop()
	}
	looked, linked := make(chan struct{}), make(chan struct{})
	defer close(linked)
	signal := sync.OnceFunc(func() { close(looked) })
	ctx, stop := context.WithCancel(ctx)
	target := fleet.Target{URL: p.origin.String(), APIKey: string(pool.APIKey)}
	options := fleet.Options{Dial: p.dial, TLS: secure, Logger: r.logger.With("replica", p.ID, "url", p.url)}
	watcher := fleet.Watch(ctx, target, options, func(report fleet.Report) {
		<-linked // What follows a report may use the link.
		if ctx.Err() == nil {
			r.dispatcher.update(func(now time.Duration) {
				r.dispatcher.replicas.observe(now, p, report)
				eventFollower{r.dispatcher, p}.follow(now, report.Restarted)
				r.dispatcher.followConnector(now, p, report.Restarted)
			})
		}
		signal()
	})
	p.link.Store(&link{key: pool.APIKey, tlsFiles: pool.TLS, tls: secure, watcher: watcher, watching: ctx, stop: stop})
	return looked
}

// Source is the state of one configured pool's list of replicas.
type Source struct {
	Pool   config.Pool
	Name   string // the pool's name, or the one that stands in for it
	Listed int
	Err    error // why the list is out of date
}

// Sources describes the configured pools.
func (r *Roster) Sources() (all []Source) {
	s := r.sources.Load()
	for i, pool := range s.Pools {
		endpoints, err := s.feeds[i].Latest()
		all = append(all, Source{Pool: pool, Name: poolName(pool, ""), Listed: len(endpoints), Err: err})
	}
	return all
}
