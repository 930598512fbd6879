package dispatch

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/kvevents"
	"github.com/kvrouter/kvrouter/routing"
)

// askAgainAfter is the pause before a replica that could not answer is asked for its publishers again.
const askAgainAfter = 10 * time.Second

// subscription follows the KV events of one life of a replica's process. The Dispatcher's lock guards it.
type subscription struct {
	setting config.KVEvents
	ranks   int
	link    *link
	stop    context.CancelFunc

	indexes  map[int]*kvevents.Index // by rank; only those that are being followed
	problems map[int]error           // by rank
	losses   int                     // indexes that were given up because events were missed
}

// CacheState says what the gateway knows of a replica's cache from KV events.
type CacheState struct {
	kvevents.Contents      // summed over its engines
	Followed          bool // Events come from all of them.
	Losses            int
	Problem           error // why a publisher is not followed
}

// eventFollower passes one replica's KV events on to routing.
type eventFollower struct {
	dispatcher *Dispatcher
	replica    *Replica
}

// follow brings p's subscription in line with its settings and its process, and tells routing of the indexes.
func (f eventFollower) follow(now time.Duration, restarted bool) {
	d, p := f.dispatcher, f.replica
	if !p.listed {
		return
	}
	old, link := p.events, p.link.Load()
	if old != nil && (restarted || old.setting != p.pool.KVEvents || old.ranks != len(p.engines) || old.link != link) {
		old.stop()
		p.events = nil
	}
	if p.events == nil && !p.pool.KVEvents.Off && p.report.Listing != fleet.Unlisted && p.report.Health == fleet.Alive {
		ctx, stop := context.WithCancel(link.watching)
		p.events = &subscription{
			setting: p.pool.KVEvents, ranks: len(p.engines), link: link, stop: stop,
			indexes: map[int]*kvevents.Index{}, problems: map[int]error{},
		}
		go f.subscribe(ctx, p.events)
	}
	for rank, id := range p.engines {
		var source routing.CacheEvents
		if index := p.events.indexOf(rank); index != nil {
			source = index
		}
		d.router.FollowCache(now, id, source)
	}
}

func (s *subscription) indexOf(rank int) *kvevents.Index {
	if s == nil {
		return nil
	}
	return s.indexes[rank]
}

// subscribe finds p's publishers and starts to follow them. For a replica that has none, nothing keeps running.
func (f eventFollower) subscribe(ctx context.Context, s *subscription) {
	d, p := f.dispatcher, f.replica
	host, _, _ := net.SplitHostPort(p.address)
	logger := d.replicas.logger.With("replica", p.ID, "url", p.url)
	for {
		sources, err := kvevents.Find(s.link.watcher.Get, host, s.setting.Port, s.ranks)
		if ctx.Err() != nil {
			return
		}
		d.update(func(time.Duration) { s.note(logger, 0, nil, err) })
		// A server of one engine may list it under its rank in a larger deployment.
		for rank, source := range sources[:min(len(sources), s.ranks)] {
			follower := kvevents.Follower{Source: source, Dial: p.dialAny, Changed: func(index *kvevents.Index, why error) {
				d.update(func(now time.Duration) {
					if ctx.Err() == nil {
						s.note(logger, rank, index, why)
						f.follow(now, false)
					}
				})
			}}
			go follower.Run(ctx)
		}
		if err == nil || clock.Sleep(ctx, askAgainAfter) != nil {
			return
		}
	}
}

// note takes a rank's new index, which is nil while there is none.
func (s *subscription) note(logger *slog.Logger, rank int, index *kvevents.Index, why error) {
	switch {
	case index != nil && why != nil:
		s.losses++
		if s.losses&(s.losses-1) == 0 { // The log thins out.
			logger.Warn("KV events were missed, so what was cached before is only estimated", "rank", rank, "cause", why, "times", s.losses)
		}
		why = nil
	case index != nil:
		logger.Info("following KV events", "rank", rank)
	case why != nil && s.problems[rank] == nil:
		logger.Warn("KV events cannot be followed, so the cache is estimated", "rank", rank, "cause", why)
	}
	s.indexes[rank], s.problems[rank] = index, why
}

func (s *subscription) state() (c CacheState) {
	if s == nil {
		return c
	}
	c.Followed, c.Losses = true, s.losses
	for rank := range s.ranks {
		c.Problem = cmp.Or(c.Problem, s.problems[rank])
		if index := s.indexes[rank]; index == nil {
			c.Followed = false
		} else {
			contents := index.Contents()
			c.GPUTokens, c.Untagged = c.GPUTokens+contents.GPUTokens, c.Untagged || contents.Untagged
		}
	}
	return c
}

// tagFor returns the session id that ties a request to its engine's events, or nothing if those are not followed.
func (p *Replica) tagFor(blocks []routing.Block, rank int) string {
	if len(blocks) == 0 || p.events.indexOf(max(rank, 0)) == nil {
		return ""
	}
	return kvevents.Tag(blocks[len(blocks)-1].Hash)
}
