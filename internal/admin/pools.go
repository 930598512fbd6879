package admin

import (
	"slices"

	"github.com/kvrouter/kvrouter/internal/canary"
	"github.com/kvrouter/kvrouter/internal/status"
)

// poolViews describes the configured pools, even those without a replica, and then those whose last replicas are finishing.
func (a *Admin) poolViews(replicas []status.Replica) []status.Pool {
	views, waiting, now := []status.Pool{}, a.Dispatcher.Demand(), a.Clock.Now()
	for _, p := range a.Dispatcher.Catalog().Pools {
		views = append(views, status.Pool{
			Name: p.Name, Precision: p.Precision, Healthy: p.Healthy, Demand: waiting[p.Name],
			Models: append([]string{}, p.Models...), Share: p.Share, Mirror: p.Mirror,
		})
	}
	for _, r := range replicas {
		i := slices.IndexFunc(views, func(p status.Pool) bool { return p.Name == r.Pool })
		if i < 0 {
			i, views = len(views), append(views, status.Pool{Name: r.Pool, Precision: r.Precision, Models: r.Models})
		}
		views[i].Replicas++
		views[i].InFlight += r.InFlight
		views[i].Demand += float64(r.InFlight)
	}
	for i, p := range views {
		if p.Healthy == 0 && a.Recorder.Unmet.Lately(now, p.Name) {
			views[i].Demand = max(p.Demand, 1)
		}
	}
	return views
}

func (a *Admin) canaryViews() []status.Canary {
	catalog := a.Dispatcher.Catalog()
	return a.Recorder.Canaries.Compare(a.Clock.Now(), func(id canary.ID) bool {
		if id.Alias != "" {
			return catalog.ServesModel(id.Name)
		}
		return catalog.Serves(id.Name)
	})
}
