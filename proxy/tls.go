package proxy

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/certs"
)

// credentials are a configuration's certificates.
type credentials struct {
	clients, admin *certs.Pair                    // nil for plain HTTP
	pools          map[config.PoolTLS]*tls.Config // towards replicas
}

func loadCredentials(cfg *config.Config, logger *slog.Logger) (c credentials, err error) {
	c.clients, err = certs.Load(cfg.TLS.CertFile, cfg.TLS.KeyFile, logger)
	if err != nil {
		return c, fmt.Errorf("tls: %w", err)
	}
	c.admin, err = certs.Load(cfg.Admin.TLS.CertFile, cfg.Admin.TLS.KeyFile, logger)
	if err != nil {
		return c, fmt.Errorf("admin.tls: %w", err)
	}
	c.pools = map[config.PoolTLS]*tls.Config{}
	for i, pool := range cfg.Pools {
		c.pools[pool.TLS], err = certs.Client(pool.TLS, logger)
		if err != nil {
			return c, fmt.Errorf("pools[%d].tls: %w", i, err)
		}
	}
	return c, nil
}

// secure wraps a listener if it has a certificate. Each handshake takes the latest.
func (g *Gateway) secure(listener net.Listener, pair func(*settings) *certs.Pair) net.Listener {
	if pair(g.settings.Load()) == nil {
		return listener
	}
	return tls.NewListener(listener, &tls.Config{
		NextProtos:     []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return pair(g.settings.Load()).Get(), nil },
	})
}
