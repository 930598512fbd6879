package dispatch

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/discovery"
	"github.com/kvrouter/kvrouter/internal/fleet"
	"github.com/kvrouter/kvrouter/internal/health"
	"github.com/kvrouter/kvrouter/internal/quarantine"
	"github.com/kvrouter/kvrouter/routing"
)

// Replica is one server. It lasts as long as a source lists it, through any reloads.
type Replica struct {
	ID string
	transport

	// The Dispatcher's lock guards the rest.
	listed    bool // A source names it. Otherwise it is about to be listed, or is finishing its requests.
	reserved  bool // A list that is being prepared names it, so it must not be dropped.
	pool      config.Pool
	joined    string // the name of the pool that it was last reviewed in
	draining  bool   // An operator has drained it.
	standing  discovery.Standing
	report    fleet.Report
	engines   []string // its ids in routing
	leases    []*Lease
	connector connector
	events    *subscription // nil until it has answered, and with kv_events off

	tracker health.Tracker
	verdict health.Verdict
	state   routing.State
	reason  string // why it is down or under suspicion

	diedAt, restartedAt      time.Duration
	healthyFrom, healthyTill time.Duration // the last span in which it was healthy, whose end is known once it is not
	scrapedAt                time.Duration
	generatedAfter           time.Duration // the last scrape after which its engine is known to have generated a token
	death, othersProbedAfter *quarantine.Death
}

// replicaID is the same in every gateway, and shows no address. A new pod at an old address gets a new id.
func replicaID(e discovery.Endpoint) string {
	digest := sha256.Sum256([]byte(e.URL + e.Name + e.Instance))
	return hex.EncodeToString(digest[:5])
}

func (p *Replica) addLease(l *Lease) {
	l.index, p.leases = len(p.leases), append(p.leases, l)
}

func (p *Replica) removeLease(l *Lease) {
	last := len(p.leases) - 1
	p.leases[l.index], p.leases[last].index = p.leases[last], l.index
	p.leases = slices.Delete(p.leases, last, last+1)
}

func (p *Replica) precision() routing.Precision {
	return cmp.Or(p.pool.Precision, routing.Precision(p.report.Cache.Precision))
}

func (p *Replica) poolName() string { return poolName(p.pool, p.report.Cache.Precision) }

// poolName names a pool that has no name after its precision: the declared one, or else the one that a replica reports.
func poolName(pool config.Pool, reported string) string {
	return cmp.Or(pool.Name, string(pool.Precision), reported, "default")
}

// baseModel is zero while the replica has listed no model.
func (p *Replica) baseModel() fleet.Model {
	if len(p.report.Models) == 0 {
		return fleet.Model{}
	}
	return p.report.Models[0]
}

// modelName returns the replica's own name for the model that a request asks for, and its base model's if it is an adapter.
func (p *Replica) modelName(asked string) (name, base string) {
	for _, m := range p.report.Models {
		switch {
		case m.ID != asked:
		case m.Parent != "":
			return m.ID, p.baseModel().ID
		default:
			return m.ID, ""
		}
	}
	return p.baseModel().ID, ""
}
