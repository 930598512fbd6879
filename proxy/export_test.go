package proxy

import (
	"log/slog"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/discovery"
)

// Clone is what Reload keeps of a Config.
var Clone = clone

// UseSources gives the pools of later reloads the sources that are named after their Services.
func (g *Gateway) UseSources(byService map[string]discovery.Source) {
	g.sourceOf = func(pool config.Pool, logger *slog.Logger) discovery.Source {
		if source := byService[pool.Kubernetes.Service]; source != nil {
			return source
		}
		return discovery.New(pool, logger)
	}
}
