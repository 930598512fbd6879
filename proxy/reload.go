package proxy

import (
	"errors"
	"maps"
	"runtime/debug"
	"slices"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/relay"
	"github.com/kvrouter/kvrouter/internal/resources"
	"github.com/kvrouter/kvrouter/internal/tenant"
	"github.com/kvrouter/kvrouter/routing"
)

// settings is one configuration with its certificates. It never changes.
type settings struct {
	relay.Settings
	credentials
}

// Reload changes the configuration in one step, or not at all. Streams, health, drains and what routing has learned are kept,
// and a replica that is no longer listed finishes its requests. The listening addresses cannot change.
// The gateway keeps a copy of cfg, so the caller may edit it and reload it again.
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
	cfg = clone(cfg)
	if err := cfg.Validate(); err != nil {
		return err
	}
	if g.closing.Load() {
		return dispatch.ErrShutdown
	}
	loaded, err := loadCredentials(&cfg, g.logger)
	if err != nil {
		return err
	}
	if old := g.settings.Load(); old != nil {
		if err := needsRestart(&old.Config, &cfg); err != nil {
			return err
		}
	}
	setup := dispatch.Setup{Pools: cfg.Pools, TLS: loaded.pools, ConnectTimeout: cfg.Timeouts.Connect, Routing: routingOptions(&cfg), Source: g.sourceOf}
	if err := g.roster.Apply(setup, func() { g.commit(cfg, loaded) }); err != nil {
		return err
	}
	g.relay.WarnOfLostAliases(&cfg)
	return nil
}

// commit cannot fail, and the roster never runs it twice at once.
func (g *Gateway) commit(cfg config.Config, loaded credentials) {
	tenants := tenant.NewDirectory(g.clock, g.cluster)
	if old := g.settings.Load(); old != nil {
		tenants = old.Directory
	}
	clients := min(cfg.Limits.Connections, resources.ClientRoom())
	if before := g.clientServer.MaxClients.Swap(int64(clients)); before != int64(clients) && clients < cfg.Limits.Connections {
		g.logger.Info("the limit on open files allows fewer clients than limits.connections", "clients", clients)
	}
	g.memory.SetLimit(min(cfg.Limits.BodyMemory, debug.SetMemoryLimit(-1)/2)) // A negative argument only reads the limit.
	g.quarantine.SetTerm(cfg.Failover.Quarantine)
	g.settings.Store(&settings{relay.Settings{Config: cfg, Directory: tenants.With(cfg.Tenants)}, loaded})
}

// needsRestart says what cannot change while the gateway listens.
func needsRestart(old, next *config.Config) error {
	switch {
	case next.Listen != old.Listen || next.Admin.Listen != old.Admin.Listen:
		return errors.New("listen and admin.listen change only with a restart")
	case next.Cluster != old.Cluster:
		return errors.New("cluster changes only with a restart")
	case (next.TLS.CertFile == "") != (old.TLS.CertFile == "") || (next.Admin.TLS.CertFile == "") != (old.Admin.TLS.CertFile == ""):
		return errors.New("TLS is turned on or off only with a restart")
	}
	return nil
}

func routingOptions(c *config.Config) routing.Options {
	return routing.Options{
		Policy: c.Routing.Policy, FP8MinTokens: c.Routing.FP8MinTokens, NoSpill: !c.Routing.Spill,
		TTFT: c.Routing.SLO.TTFT, TPOT: c.Routing.SLO.TPOT,
		MaxWait: max(c.Routing.MaxWait, 0), NoAdmission: c.Routing.MaxWait == config.NoWait,
		NoQueue: c.Limits.Queue == 0, QueueRequests: c.Limits.Queue, QueueBytes: c.Limits.QueueBytes, ReplicaConcurrency: c.Limits.ReplicaConcurrency,
	}
}

// clone returns a Config that shares no slice or map with c.
func clone(c config.Config) config.Config {
	c.CORS.Origins, c.Aliases = slices.Clone(c.CORS.Origins), maps.Clone(c.Aliases)
	c.Pools, c.Tenants, c.Splits = slices.Clone(c.Pools), slices.Clone(c.Tenants), maps.Clone(c.Splits)
	for i, pool := range c.Pools {
		c.Pools[i].Backends = slices.Clone(pool.Backends)
	}
	for i, t := range c.Tenants {
		c.Tenants[i].Keys, c.Tenants[i].Models = slices.Clone(t.Keys), slices.Clone(t.Models)
	}
	for name, shares := range c.Splits {
		c.Splits[name] = slices.Clone(shares)
	}
	return c
}
