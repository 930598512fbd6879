package proxy

import (
	"errors"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"time"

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
// A key that cfg no longer lists is revoked even if cfg is refused.
// The gateway keeps a copy of cfg, so the caller may edit it and reload it again.
func (g *Gateway) Reload(cfg config.Config) error {
	return g.ReloadFrom(func() (config.Config, error) { return cfg, nil })
}

// ReloadFrom is Reload of what load returns. A failure to load shows in the log and the metrics like any other.
func (g *Gateway) ReloadFrom(load func() (config.Config, error)) error {
	g.reloading.Lock()
	defer g.reloading.Unlock()
	cfg, loadErr := load()
	err := loadErr
	if err == nil {
		err = g.apply(cfg)
	}
	if err == nil {
		g.logger.Info("the configuration was reloaded")
	} else {
		err = errors.Join(err, g.revoke(cfg, loadErr))
		g.logger.Error("the configuration was not reloaded; the old one stays", "error", err)
	}
	g.metrics.Reload(err == nil)
	g.reloads.Note(err)
	return err
}

// revoke ends the keys that a refused configuration has dropped. It returns what the operator must know of the keys, or nil.
func (g *Gateway) revoke(proposed config.Config, loadErr error) error {
	next := *g.settings.Load()
	kept, complete := config.Revoke(next.Tenants, proposed, loadErr)
	var notes []error
	for i, t := range next.Tenants {
		if revoked := len(t.Keys) - len(kept[i].Keys); revoked > 0 {
			notes = append(notes, fmt.Errorf("keys that tenant %q no longer lists were revoked all the same: %d", t.Name, revoked))
		}
	}
	if !complete && len(kept) > 0 {
		notes = append(notes, errors.New("the tenants' keys could not all be read, so a key that was removed from this file still works"))
	}
	next.Tenants, next.Directory = kept, next.Directory.With(kept)
	g.settings.Store(&next)
	return errors.Join(notes...)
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
	tenants := tenant.NewDirectory(tenant.Parts{Clock: g.clock, Cluster: g.cluster, Ledger: g.ledger})
	if old := g.settings.Load(); old != nil {
		tenants = old.Directory
	}
	clients := min(cfg.Limits.Connections, resources.ClientRoom())
	if before := g.clientServer.MaxClients.Swap(int64(clients)); before != int64(clients) && clients < cfg.Limits.Connections {
		g.logger.Info("the limit on open files allows fewer clients than limits.connections", "clients", clients)
	}
	g.memory.SetLimit(min(cfg.Limits.BodyMemory, debug.SetMemoryLimit(-1)/2)) // A negative argument only reads the limit.
	g.quarantine.SetTerm(cfg.Failover.Quarantine)
	g.recorder.Canaries.Configure(g.clock.Now(), &cfg)
	if g.recorder.Usage != nil {
		g.recorder.Usage.Configure(cfg.Usage)
	}
	g.settings.Store(&settings{relay.Settings{Config: cfg, Directory: tenants.With(cfg.Tenants)}, loaded})
}

// needsRestart says what cannot change while the gateway listens.
func needsRestart(old, next *config.Config) error {
	switch {
	case next.Listen != old.Listen || next.Admin.Listen != old.Admin.Listen:
		return errors.New("listen and admin.listen change only with a restart")
	case next.Usage.Dir != old.Usage.Dir:
		return errors.New("usage.dir changes only with a restart")
	case next.Cluster != old.Cluster:
		return errors.New("cluster changes only with a restart")
	case (next.TLS.CertFile == "") != (old.TLS.CertFile == "") || (next.Admin.TLS.CertFile == "") != (old.Admin.TLS.CertFile == ""):
		return errors.New("TLS is turned on or off only with a restart")
	}
	return nil
}

func routingOptions(c *config.Config) routing.Options {
	return routing.Options{
		Policy: c.Routing.Policy, FP8MinTokens: c.Routing.FP8MinTokens, NoSpill: !c.Routing.Spill, CompareWithCost: true, Split: c.Routing.Split,
		TTFT: c.Routing.SLO.TTFT, TPOT: c.Routing.SLO.TPOT,
		MaxWait: max(c.Routing.MaxWait, 0), NoAdmission: c.Routing.MaxWait == config.NoWait,
		NoQueue: c.Limits.Queue == 0, QueueRequests: c.Limits.Queue, QueueBytes: c.Limits.QueueBytes, ReplicaConcurrency: c.Limits.ReplicaConcurrency,
	}
}

// clone returns a Config that shares no memory with c.
func clone(c config.Config) config.Config {
	c.CORS.Origins, c.Aliases = slices.Clone(c.CORS.Origins), maps.Clone(c.Aliases)
	c.Pools, c.Tenants, c.Splits = slices.Clone(c.Pools), slices.Clone(c.Tenants), maps.Clone(c.Splits)
	for i, pool := range c.Pools {
		c.Pools[i].Backends, c.Pools[i].Models = slices.Clone(pool.Backends), slices.Clone(pool.Models)
		c.Pools[i].Share, c.Pools[i].Mirror = cloneValue(pool.Share), cloneValue(pool.Mirror)
	}
	for i, t := range c.Tenants {
		c.Tenants[i].Keys, c.Tenants[i].Models = slices.Clone(t.Keys), slices.Clone(t.Models)
		c.Tenants[i].Pools, c.Tenants[i].KeyExpiry, c.Tenants[i].SLO = slices.Clone(t.Pools), maps.Clone(t.KeyExpiry), cloneObjectives(t.SLO)
		c.Tenants[i].KeysFile.IDs = slices.Clone(t.KeysFile.IDs)
	}
	c.ModelSLOs = maps.Clone(c.ModelSLOs)
	for model, o := range c.ModelSLOs {
		c.ModelSLOs[model] = cloneObjectives(o)
	}
	for name, shares := range c.Splits {
		c.Splits[name] = slices.Clone(shares)
	}
	return c
}

func cloneObjectives(o config.Objectives) config.Objectives {
	return config.Objectives{TTFT: cloneValue(o.TTFT), TPOT: cloneValue(o.TPOT)}
}

func cloneValue[T float64 | time.Duration](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
