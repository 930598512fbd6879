// Package demo shows the gateway on simulated fleets: beside round-robin, and with more agents than the caches hold.
package demo

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/replay"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
	"github.com/kvrouter/kvrouter/internal/workload"
	"github.com/kvrouter/kvrouter/proxy"
)

// ReplicasPerPool is the size of the BF16 pool and of the FP8 pool.
const ReplicasPerPool = 2

// Traffic returns chats, agents' turns and questions on long documents that arrive over span.
// Pauses between turns are squeezed and long answers are cut, so that it soon ends.
func Traffic(seed uint64, span time.Duration) ([]workload.Row, error) {
	const longestAnswer = 200
	var all []workload.Row
	for _, part := range []struct {
		name       string
		perSecond  float64
		maxContext int
	}{{"chat", 12, 0}, {"agents", 6, 32_000}, {"documents", 1, 32_000}} {
		requests := max(2, int(part.perSecond*span.Seconds()))
		rows, err := workload.Generate(part.name, workload.Options{Seed: seed, Requests: requests, MaxContext: part.maxContext})
		if err != nil {
			return nil, err
		}
		squeeze := span.Seconds() / rows[len(rows)-1].Arrival.Seconds()
		for _, row := range rows {
			row.Arrival = time.Duration(float64(row.Arrival) * squeeze)
			row.Output, row.Session = min(row.Output, longestAnswer), 0
			all = append(all, row)
		}
	}
	slices.SortStableFunc(all, func(a, b workload.Row) int { return cmp.Compare(a.Arrival, b.Arrival) })
	return all, nil
}

// Stack is a gateway with default settings before a simulated fleet of its own.
type Stack struct {
	Policy        string
	URL, AdminURL string

	fleet   replica.Fleet
	gateway *proxy.Gateway
	serving sync.WaitGroup
}

// Start serves on the two addresses. For an empty one it takes the default, or a free port if that is taken.
func Start(policy, address, adminAddress string, logger *slog.Logger) (*Stack, error) {
	fleet, err := replica.StartFleet("127.0.0.1", 0, ReplicasPerPool, ReplicasPerPool, replica.Options{})
	if err != nil {
		return nil, err
	}
	s := &Stack{Policy: policy, fleet: fleet}
	if err := s.serve(address, adminAddress, logger); err != nil {
		fleet.Close()
		return nil, err
	}
	return s, nil
}

func (s *Stack) serve(address, adminAddress string, logger *slog.Logger) error {
	clients, err := listen(address, config.Default().Listen)
	if err != nil {
		return err
	}
	admin, err := listen(adminAddress, config.Default().Admin.Listen)
	if err != nil {
		return errors.Join(err, clients.Close())
	}
	cfg := config.Default()
	cfg.Routing.Policy, cfg.Pools = s.Policy, []config.Pool{{Backends: s.fleet.URLs()}}
	s.gateway, err = proxy.New(cfg, proxy.Options{Logger: logger})
	if err != nil {
		return errors.Join(err, clients.Close(), admin.Close())
	}
	s.URL, s.AdminURL = "http://"+clients.Addr().String(), "http://"+admin.Addr().String()
	s.serving.Go(func() {
		if err := s.gateway.Serve(clients, admin); err != nil {
			logger.Error("the gateway stopped", "error", err)
		}
	})
	return nil
}

// AnyPort is an address for Start that takes a free port.
const AnyPort = "127.0.0.1:0"

func listen(address, usual string) (net.Listener, error) {
	if address != "" {
		return net.Listen("tcp", address)
	}
	if listener, err := net.Listen("tcp", usual); err == nil {
		return listener, nil
	}
	return net.Listen("tcp", AnyPort)
}

// Close stops the gateway, ending its requests at once, and then the fleet.
func (s *Stack) Close() {
	defer s.fleet.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = s.gateway.Shutdown(ctx) // Its error says only that requests were cut.
	s.serving.Wait()
}

// Run is what one policy made of the traffic.
type Run struct {
	Policy string
	*replay.Result
}

// Compare sends the rows through all the stacks at once, so that whatever else the machine does disturbs them alike.
func Compare(ctx context.Context, rows []workload.Row, stacks ...*Stack) ([]Run, error) {
	runs, errs := make([]Run, len(stacks)), make([]error, len(stacks))
	var all sync.WaitGroup
	for i, s := range stacks {
		runs[i].Policy = s.Policy
		all.Go(func() { runs[i].Result, errs[i] = s.send(ctx, rows) })
	}
	all.Wait()
	return runs, errors.Join(errs...)
}

func (s *Stack) send(ctx context.Context, rows []workload.Row) (*replay.Result, error) {
	client, err := replay.Connect(ctx, replay.Server{URL: s.URL})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	bench, err := replay.Prepare(ctx, client, dataset.FromRows("demo", rows), replay.Options{Path: replay.ChatPath, Detailed: true})
	if err != nil {
		return nil, err
	}
	return bench.Run(ctx, replay.Load{Speed: 1}, nil)
}
