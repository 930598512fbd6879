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
// A generated workload's defaults suit eight replicas, and grow with a larger fleet.
func (s Source) Load(ctx context.Context, replicas int) (rows []workload.Row, skipped int, err error) {
	if s.Generated() {
		rows, err = workload.Generate(s.Name, workload.Options{Seed: s.Seed, Requests: s.Requests})
		if factor := min(replicas, 64) / 8; err == nil && s.Requests == 0 && factor > 1 {
			rate := (&Scenario{Rows: rows}).OwnRate()
			rows, err = workload.Generate(s.Name, workload.Options{Seed: s.Seed, Requests: factor * len(rows), Rate: float64(factor) * rate})
		}
		return rows, 0, err
	}
	path := s.Name
	if published, ok := dataset.Lookup(s.Name); ok {
		if path, err = published.Fetch(ctx, s.DataDir); err != nil {
			return nil, 0, err
		}
	}
	rows, skipped, err = dataset.ReadTrace(path, s.Requests)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%q is no file, published trace or generated workload (%s)", s.Name, strings.Join(workload.Names(), ", "))
	}
	return rows, skipped, err
}
