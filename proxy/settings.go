package proxy

import (
	"crypto/sha256"
	"errors"
	"runtime/debug"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/routing"
)

// settings is one configuration, which never changes. A request keeps the one that it arrived under.
type settings struct {
	config.Config
	tenants map[[sha256.Size]byte]*tenant // by the digest of a key, so that a look-up's time tells nothing of it
	named   map[string]*tenant
	feeds   []*discovery.Feed // of each pool
	credentials
}

func (g *Gateway) newSettings(cfg config.Config, old *settings) (s *settings, err error) {
	s = &settings{Config: cfg, tenants: map[[sha256.Size]byte]*tenant{}, named: map[string]*tenant{}}
	for _, t := range cfg.Tenants {
		shared := &tenant{t, new(account)}
		if s.named[t.Name] = shared; old != nil && old.named[t.Name] != nil {
			shared.account = old.named[t.Name].account
		}
		for _, key := range t.Keys {
			s.tenants[key.Digest()] = shared
		}
	}
	s.credentials, err = loadCredentials(&cfg, g.options.Logger)
	return s, err
}

func (s *settings) routing() routing.Options {
	return routing.Options{
		Policy: s.Routing.Policy, FP8MinTokens: s.Routing.FP8MinTokens, NoSpill: !s.Routing.Spill,
		TTFT: s.Routing.SLO.TTFT, TPOT: s.Routing.SLO.TPOT,
		NoQueue: s.Limits.Queue == 0, QueueRequests: s.Limits.Queue, QueueBytes: s.Limits.QueueBytes, ReplicaConcurrency: s.Limits.ReplicaConcurrency,
	}
}

// Reload changes the configuration in one step, or not at all. Streams, health, drains and what routing has learned are kept,
// and a replica that is no longer listed finishes its requests. The listening addresses cannot change.
func (g *Gateway) Reload(cfg config.Config) error {
	return g.ReloadFrom(func() (config.Config, error) { return cfg, nil })
}

// ReloadFrom is Reload of what load returns. A failure to load shows in the metrics like any other.
func (g *Gateway) ReloadFrom(load func() (config.Config, error)) error {
	cfg, err := load()
	if err == nil {
		err = g.apply(cfg)
	}
	g.metrics.Reload(err == nil)
	return err
}

func (g *Gateway) apply(cfg config.Config) error {
	g.recruiter.lock()
	defer g.recruiter.unlock()
	old := g.settings.Load()
	if err := cfg.Validate(); err != nil {
		return err
	}
	if g.closing.Load() {
		return errors.New("the gateway is shutting down")
	}
	next, err := g.newSettings(cfg, old)
	if err == nil && old != nil {
		err = needsRestart(&old.Config, &cfg)
	}
	if err != nil {
		return err
	}
	g.clients.MaxClients.Store(int64(cfg.Limits.Connections))
	next.feeds = g.follow(cfg.Pools, old)
	members := g.recruit(next)
	g.memory.SetLimit(min(cfg.Limits.BodyMemory, debug.SetMemoryLimit(-1)/2)) // a negative limit only reads it
	g.ward.SetTerm(cfg.Failover.Quarantine)
	g.settings.Store(next)
	defer g.warnOfLostAliases(next)
	return g.dispatcher.configure(old, next, members)
}
