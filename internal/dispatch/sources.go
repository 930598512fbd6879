package dispatch

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/discovery"
)

// firstLook bounds the wait for a new source's first answer, and then the wait for new replicas' first probes.
const firstLook = time.Second

// sources is a Setup with a running feed for each of its pools. It never changes.
type sources struct {
	Setup
	feeds []*discovery.Feed
}

// follow returns the sources of a new Setup. A feed that it shares with s keeps running, and the other feeds of s are stopped.
// A pool whose source has changed keeps its replicas until the new source gives a list.
func (s *sources) follow(ctx context.Context, setup Setup, logger *slog.Logger, changed func()) *sources {
	next := &sources{Setup: setup}
	var answers []<-chan struct{}
	for _, pool := range setup.Pools {
		if i := slices.IndexFunc(s.Pools, func(p config.Pool) bool { return discovery.SameSource(p, pool) }); i >= 0 {
			next.feeds = append(next.feeds, s.feeds[i])
			continue
		}
		var inherited []discovery.Endpoint
		if i := slices.IndexFunc(s.Pools, func(p config.Pool) bool { return p.Name == pool.Name && p.TLS == pool.TLS }); i >= 0 {
			inherited, _ = s.feeds[i].Latest()
		}
		logger := logger.With("source", discovery.Describe(pool))
		feed := discovery.Follow(ctx, setup.Source(pool, logger), inherited, logger, changed)
		next.feeds, answers = append(next.feeds, feed), append(answers, feed.Answered())
	}
	for _, feed := range s.feeds {
		if !slices.Contains(next.feeds, feed) {
			feed.Stop()
		}
	}
	awaitFirst(ctx, answers)
	return next
}

// contest is an endpoint that two pools list.
type contest struct {
	endpoint      discovery.Endpoint
	winner, loser string
}

// members returns what the feeds list, without the replicas. An address that several pools list belongs to the first,
// unless its pod there is terminating and a new pod has taken the address.
func (s *sources) members() (members []member, contested []contest) {
	indexOf := map[string]int{}
	for i, pool := range s.Pools {
		endpoints, _ := s.feeds[i].Latest()
		for _, e := range endpoints {
			address := e.Key()
			at, taken := indexOf[address]
			switch {
			case !taken:
				indexOf[address], members = len(members), append(members, member{endpoint: e, pool: pool})
			case members[at].endpoint.Standing == discovery.Terminating && e.Instance != "" && e.Instance != members[at].endpoint.Instance:
				members[at] = member{endpoint: e, pool: pool}
			default:
				contested = append(contested, contest{e, members[at].pool.Name, pool.Name})
			}
		}
	}
	return members, contested
}

// awaitFirst waits until all the channels have closed, or for firstLook.
func awaitFirst(ctx context.Context, all []<-chan struct{}) {
	ctx, cancel := context.WithTimeout(ctx, firstLook)
	defer cancel()
	for _, done := range all {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}
