package proxy

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/internal/metrics"
)

// firstLook bounds the wait for a new source's first answer, and then that for new replicas' first probes.
const firstLook = time.Second

// recruiter is the gateway's state for changing the roster.
type recruiter struct {
	sourceOf   func(config.Pool, *slog.Logger) discovery.Source
	turn       chan struct{}   // full during a change: a lock that one can stop waiting for
	discovered chan struct{}   // full once a source's list has changed
	contested  map[string]bool // the addresses that several pools list
}

func newRecruiter() recruiter {
	return recruiter{sourceOf: discovery.New, turn: make(chan struct{}, 1), discovered: make(chan struct{}, 1)}
}

func (r *recruiter) lock()   { r.turn <- struct{}{} }
func (r *recruiter) unlock() { <-r.turn }

func (r *recruiter) notify() {
	select {
	case r.discovered <- struct{}{}:
	default:
	}
}

// member is a replica with its place in a configuration.
type member struct {
	*replica
	endpoint discovery.Endpoint
	pool     config.Pool
}

// follow returns a feed for each pool. A source that old has too keeps running, and old's others are stopped.
// A pool whose source has changed keeps its replicas until the new one gives a list.
func (g *Gateway) follow(pools []config.Pool, old *settings) (feeds []*discovery.Feed) {
	old = cmp.Or(old, new(settings))
	var answers []<-chan struct{}
	for _, pool := range pools {
		if i := slices.IndexFunc(old.Pools, func(p config.Pool) bool { return discovery.SameSource(p, pool) }); i >= 0 {
			feeds = append(feeds, old.feeds[i])
			continue
		}
		var inherited []discovery.Endpoint
		if i := slices.IndexFunc(old.Pools, func(p config.Pool) bool { return p.Name == pool.Name && p.TLS == pool.TLS }); i >= 0 {
			inherited, _ = old.feeds[i].Latest()
		}
		logger := g.options.Logger.With("source", discovery.Describe(pool))
		feed := discovery.Follow(g.alive, g.recruiter.sourceOf(pool, logger), inherited, logger, g.recruiter.notify)
		feeds, answers = append(feeds, feed), append(answers, feed.Answered())
	}
	for _, feed := range old.feeds {
		if !slices.Contains(feeds, feed) {
			feed.Stop()
		}
	}
	awaitFirst(answers)
	return feeds
}

// keepRoster applies what the sources find. Changes that come while it is busy are taken together.
func (g *Gateway) keepRoster() {
	r := &g.recruiter
	for {
		select {
		case <-r.discovered:
		case <-g.alive.Done():
			return
		}
		select {
		case r.turn <- struct{}{}:
			g.dispatcher.reseat(g.recruit(g.settings.Load()))
			r.unlock()
		case <-g.alive.Done():
			return
		}
	}
}

// recruit returns the replicas that s's sources list. New ones have had a first look, so that replacing a fleet leaves no gap.
func (g *Gateway) recruit(s *settings) []member {
	members := g.listings(s)
	g.dispatcher.reclaim(members)
	var looks []<-chan struct{}
	for i := range members {
		m := &members[i]
		if m.replica == nil {
			m.replica = g.newReplica(m.endpoint)
		}
		m.connectTimeout.Store(int64(s.Timeouts.Connect))
		secure := s.pools[m.pool.TLS]
		if link := m.link.Load(); link == nil || link.key != m.pool.APIKey || link.tlsFiles != m.pool.TLS || !link.tls.RootCAs.Equal(secure.RootCAs) {
			if looked := g.watch(m.replica, m.pool, secure); m.endpoint.Standing == discovery.Ready {
				looks = append(looks, looked)
			}
		}
	}
	awaitFirst(looks)
	return members
}

// listings returns members without their replicas. An address that several pools list belongs to the first,
// unless its pod there is terminating and has already been succeeded.
func (g *Gateway) listings(s *settings) (members []member) {
	places, contested := map[string]int{}, map[string]bool{}
	for i, pool := range s.Pools {
		endpoints, _ := s.feeds[i].Latest()
		for _, e := range endpoints {
			address := e.Address()
			at, taken := places[address]
			switch {
			case !taken:
				places[address], members = len(members), append(members, member{endpoint: e, pool: pool})
			case members[at].endpoint.Standing == discovery.Terminating && e.Instance != "" && e.Instance != members[at].endpoint.Instance:
				members[at] = member{endpoint: e, pool: pool}
			default:
				if contested[address] = true; !g.recruiter.contested[address] {
					g.options.Logger.Warn("two pools list one replica; the first has it", "url", e.URL, "pool", members[at].pool.Name, "other", pool.Name)
				}
			}
		}
	}
	g.recruiter.contested = contested
	return members
}

// awaitFirst waits until all have closed, or for firstLook.
func awaitFirst(all []<-chan struct{}) {
	deadline, cancel := context.WithTimeout(context.Background(), firstLook)
	defer cancel()
	for _, done := range all {
		select {
		case <-done:
		case <-deadline.Done():
		}
	}
}

// sources says whether each pool's list is up to date.
func (s *settings) sources() (all []metrics.Source) {
	for i, pool := range s.Pools {
		_, err := s.feeds[i].Latest()
		all = append(all, metrics.Source{Pool: poolName(pool, ""), OK: err == nil})
	}
	return all
}
