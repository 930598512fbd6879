package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/valkeytest"
)

// preStop is how long a router is out of its balancer before it gets SIGTERM.
const preStop = 500 * time.Millisecond

// site is some routers behind a balancer that picks at random.
type site struct {
	bench    *rig.Bench
	settings rig.Settings
	valkey   *valkeytest.Server // or nil

	mu       sync.Mutex
	rotation []*rig.Gateway
	started  []*rig.Gateway
	random   *rand.Rand
}

func (s *site) add(ctx context.Context) error {
	g, err := s.bench.Start(ctx, rig.Router, s.settings)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rotation, s.started = append(s.rotation, g), append(s.started, g)
	return nil
}

func (s *site) pick() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rotation[s.random.IntN(len(s.rotation))].URL
}

func (s *site) close() {
	for _, g := range s.started {
		g.Stop()
	}
	if s.valkey != nil {
		s.valkey.Kill()
	}
}

// sharing fails unless every router in rotation says the same of itself.
func (s *site) sharing(ctx context.Context, want float64) error {
	for _, g := range s.rotation {
		if m, err := g.Metrics(ctx); err != nil || m["router_cluster_sharing"] != want {
			return errors.Join(err, fmt.Errorf("router_cluster_sharing is not %v; the log ends:\n%s", want, g.Log()))
		}
	}
	return nil
}

func killValkey(ctx context.Context, s *site) error {
	s.valkey.Kill()
	rig.Wait(ctx, time.Now().Add(time.Second))
	return s.sharing(ctx, 0)
}

// roll replaces each router with the one under test, and pauses after each.
func roll(pause time.Duration) func(context.Context, *site) error {
	return func(ctx context.Context, s *site) error {
		s.settings.Binary = ""
		for range s.rotation {
			if err := s.replaceOldest(ctx); err != nil {
				return err
			}
			rig.Wait(ctx, time.Now().Add(pause))
			if err := s.sharing(ctx, 1); err != nil {
				return err
			}
		}
		return nil
	}
}

func (s *site) replaceOldest(ctx context.Context) error {
	if err := s.add(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	old := s.rotation[0]
	s.rotation = s.rotation[1:]
	s.mu.Unlock()
	rig.Wait(ctx, time.Now().Add(preStop))
	return old.Finish()
}
