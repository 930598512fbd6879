package plan

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/internal/workload"
)

// Source names a workload: a generated one, a published trace, or a trace file.
type Source struct {
	Name     string
	DataDir  string // of published traces
	Requests int    // 0 for all of a trace, or a generated workload's default
	Seed     uint64
}

// Generated reports whether the source is a generated workload.
func (s Source) Generated() bool { return slices.Contains(workload.Names(), s.Name) }

// Load returns the rows, and how many of a trace's were skipped for lack of input or output.
func (s Source) Load(ctx context.Context, replicas int) (rows []workload.Row, skipped int, err error) {
	traffic, err := s.Traffic(ctx, replicas, 0)
	return traffic.Rows, traffic.Skipped, err
}

// Traffic reads or generates the workload. Generated rows suit eight replicas by default, and grow with a larger fleet.
func (s Source) Traffic(ctx context.Context, replicas, contextLimit int) (traffic dataset.Traffic, err error) {
	if s.Generated() {
		rows, err := workload.Generate(s.Name, workload.Options{Seed: s.Seed, Requests: s.Requests})
		if factor := min(replicas, 64) / 8; err == nil && s.Requests == 0 && factor > 1 {
			rate := (&Scenario{Rows: rows}).OwnRate()
			rows, err = workload.Generate(s.Name, workload.Options{Seed: s.Seed, Requests: factor * len(rows), Rate: float64(factor) * rate})
		}
		return dataset.Traffic{Rows: rows}, err
	}
	if s.Name == workload.CodingName {
		traffic.Conversations, err = workload.Coding(s.Seed, contextLimit)
		return traffic, err
	}
	path := s.Name
	if published, ok := dataset.Lookup(s.Name); ok {
		if path, err = published.Fetch(ctx, s.DataDir); err != nil {
			return traffic, err
		}
	}
	file, err := dataset.Open(path, dataset.TraceOptions{})
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%q is no file, published trace or generated workload (%s)", s.Name, strings.Join(dataset.WorkloadNames(), ", "))
	}
	if err != nil {
		return traffic, err
	}
	defer func() { _ = file.Close() }()
	return file.Load(s.Requests)
}
