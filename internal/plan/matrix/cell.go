package main

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"slices"

	"github.com/kvrouter/kvrouter/internal/plan"
	"github.com/kvrouter/kvrouter/routing"
)

const (
	own      = "cost"
	tailLoad = 0.8 // of a peer's capacity, at which tails are compared
)

// measured is one policy in one cell.
type measured struct {
	Capacity float64 // 0 if no rate meets the objectives, or if it is Outdone
	Outdone  bool    // it fails at a better peer's capacity
}

type cell struct {
	name     string
	scenario plan.Scenario
	policies map[string]measured
}

// fill measures the searched peers, then the other peers, then the own policy. Each search starts from the best so far.
func (c *cell) fill(ctx context.Context, kept *store, prefix string, searched []string) error {
	best := 0.0
	for _, policy := range slices.Concat(searched, routing.Policies()[1:], []string{own}) {
		key := prefix + " " + c.name + " " + policy
		m, known := kept.results[key]
		if _, done := c.policies[policy]; done {
			continue
		}
		whole := policy == own || slices.Contains(searched, policy)
		if !known || m.Outdone && whole {
			var err error
			if m, err = c.measure(ctx, policy, best, whole); err != nil {
				return err
			}
		}
		c.policies[policy], best = m, max(best, m.Capacity)
		if policy != own {
			if err := kept.put(key, m); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *cell) under(policy string) *plan.Scenario {
	s := c.scenario
	s.Routing.Policy = policy
	return &s
}

func (c *cell) measure(ctx context.Context, policy string, best float64, whole bool) (measured, error) {
	s := c.under(policy)
	if best == 0 {
		return capacityOf(s.Capacity(ctx))
	}
	if !whole {
		if better, err := s.Sustains(ctx, best); err != nil || !better {
			return measured{Outdone: true}, err
		}
	}
	return capacityOf(s.CapacityNear(ctx, best))
}

func capacityOf(r plan.Result, found bool, err error) (measured, error) {
	if !found {
		return measured{}, err
	}
	return measured{Capacity: r.Rate}, err
}

type store struct {
	path    string
	results map[string]measured
}

func openStore(path string) (*store, error) {
	s := &store{path, map[string]measured{}}
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	} else if err != nil {
		return nil, err
	}
	return s, json.Unmarshal(data, &s.results)
}

func (s *store) put(key string, m measured) error {
	s.results[key] = m
	if s.path == "" {
		return nil
	}
	data, err := json.Marshal(s.results)
	if err != nil {
		return err
	}
	return os.WriteFile(s.path, data, 0o600)
}
