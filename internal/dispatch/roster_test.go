package dispatch

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/internal/replicatest"
)

// BenchmarkReplace measures how long a change to a list of 256 replicas holds the lock that requests need.
func BenchmarkReplace(b *testing.B) {
	var network replicatest.Network
	setup := Setup{Pools: make([]config.Pool, 1), TLS: map[config.PoolTLS]*tls.Config{{}: {}}, ConnectTimeout: time.Second, Source: discovery.New}
	for i := range 256 {
		r := network.Start(fmt.Sprintf("r%d:8000", i), replicatest.Config{})
		b.Cleanup(r.Kill)
		setup.Pools[0].Backends = append(setup.Pools[0].Backends, r.URL)
	}
	logger := slog.New(slog.DiscardHandler)
	d, err := New(Options{Clock: clock.Start(), Logger: logger, Quarantine: new(quarantine.Store)})
	if err != nil {
		b.Fatal(err)
	}
	members := NewRoster(d, logger, network.Dial, nil).prepare(b.Context(), new(sources).follow(b.Context(), setup, logger, func() {}))
	for leaving := 0; b.Loop(); leaving ^= 1 {
		d.update(func(now time.Duration) { d.replicas.replace(now, members[leaving:]) })
	}
}
