package proxy

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/replicatest"
)

// BenchmarkReseat measures how long a change of a list of 256 replicas holds the lock that requests need.
func BenchmarkReseat(b *testing.B) {
	var network replicatest.Network
	cfg := config.Default()
	cfg.Pools = make([]config.Pool, 1)
	for i := range 256 {
		r := network.Start(fmt.Sprintf("r%d:8000", i), replicatest.Config{})
		b.Cleanup(r.Kill)
		cfg.Pools[0].Backends = append(cfg.Pools[0].Backends, r.URL)
	}
	g, err := New(cfg, Options{Dial: network.Dial, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = g.Shutdown(context.Background()) })
	g.recruiter.lock()
	defer g.recruiter.unlock()
	members := g.recruit(g.settings.Load())
	for leaving := 0; b.Loop(); leaving ^= 1 {
		g.dispatcher.reseat(members[leaving:])
	}
}
