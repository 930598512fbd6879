package plan

import (
	"context"
	"slices"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/workload"
)

// Generate makes a workload's rows. If requests is 0 they suit eight replicas, and grow with a larger fleet.
func Generate(name string, requests, replicas int, seed uint64) ([]workload.Row, error) {
	rows, err := workload.Generate(name, workload.Options{Seed: seed, Requests: requests})
	if factor := min(replicas, 64) / 8; err == nil && requests == 0 && factor > 1 {
		rate := (&Scenario{Rows: rows}).OwnRate()
		return workload.Generate(name, workload.Options{Seed: seed, Requests: factor * len(rows), Rate: float64(factor) * rate})
	}
	return rows, err
}

// Source names a generated workload, a published trace or a trace file.
type Source struct {
	Name string
	Seed uint64
}

// Load returns the rows, and how many of a trace's were skipped for lack of input or output.
func (s Source) Load(ctx context.Context, replicas int) (rows []workload.Row, skipped int, err error) {
	if slices.Contains(workload.Names(), s.Name) {
		rows, err = Generate(s.Name, 0, replicas, s.Seed)
		return rows, 0, err
	}
	path := s.Name
	if published, ok := dataset.Lookup(s.Name); ok {
		if path, err = published.Fetch(ctx, ""); err != nil {
			return nil, 0, err
		}
	}
	return dataset.ReadTrace(path, 0)
}
