package check

import (
	"context"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/discovery"
)

// discover asks each pool's source for its replicas.
func discover(ctx context.Context, pools []config.Pool, timeout time.Duration) ([]Replica, findings) {
	replicas, f := []Replica{}, findings{}
	owners := map[string]string{} // the source that first listed each address
	for _, pool := range pools {
		source := discovery.Describe(pool)
		endpoints, err := discovery.Once(ctx, pool, timeout)
		switch {
		case err != nil:
			f.add(Problem, "discovery_failed", "The %s cannot be read: %v.", source, err)
		case len(endpoints) == 0:
			f.add(Advice, "no_replicas", "The %s has no replica. Unless the pool is scaled to zero, check the name.", source)
		}
		for _, e := range endpoints {
			if first, twice := owners[e.Key()]; twice {
				f.add(Advice, "listed_twice", "%s is in the %s, but stays with the earlier pool, which has it from the %s.", e.URL, source, first)
				continue
			}
			owners[e.Key()] = source
			replicas = append(replicas, Replica{URL: e.URL, Pool: pool.Name, Models: []string{}, pool: pool, endpoint: e})
		}
	}
	if len(replicas) == 0 && !declares(pools, "") {
		f.add(Problem, "empty_fleet", "No pool has a replica, so every request is refused.")
	}
	return replicas, f
}
