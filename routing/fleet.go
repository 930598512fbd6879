package routing

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/zeebo/xxh3"
)

// State says whether a replica takes new requests: only a healthy one does.
type State string

// The states.
const (
	Healthy  State = "healthy"
	Down     State = "down"
	Draining State = "draining"
)

// Model is a model or an adapter that a replica serves.
type Model struct {
	Name    string
	MaxLen  int // context limit in tokens; 0 if unknown
	Adapter bool
}

// Replica describes one engine.
type Replica struct {
	ID, Pool      string
	Precision     Precision
	Models        []Model // the base model first
	KVTokens      int     // 0 if unknown
	NoPrefixCache bool

	Role      Role
	Transfers string // Replicas with the same value can exchange KV. It is empty without a connector.

	HostCache    bool // it keeps a copy of its cache in host memory; one that is not declared is found from Signals.HostHits
	HostKVTokens int  // the size of that; 0 if unknown
}

const (
	// assumedKVTokens sizes the cache index of a replica that does not report its capacity.
	assumedKVTokens = 500_000
	// warmUp is how long a newcomer takes to get its full share. A shorter one floods a replica whose cache is empty.
	warmUp = 20 * time.Second
	// startTogether is how soon after the first a replica must turn healthy to need no warm-up.
	startTogether = 2 * time.Second
)

type replica struct {
	Replica
	ledger
	scraped
	recentSpeed
	seats
	cache cacheIndex

	state         State
	stateSince    time.Duration
	warmAt        time.Duration
	seed          uint64 // for rendezvous hashing
	lastPlacement uint64
	nextInLine    *Ticket // the first of the queued tickets that wait for this replica

	pool     *pool
	slowdown speedRatio // against its pool
	curve    curve      // what is expected of it now

	events followed
}

// Upsert adds a replica, which starts Down, or updates its description.
func (r *Router) Upsert(now time.Duration, d Replica) {
	p := r.byID[d.ID]
	if p == nil {
		p = &replica{state: Down, stateSince: now, seed: xxh3.HashString(d.ID), ledger: newLedger(), cache: newCacheIndex(), scraped: scraped{density: 1}}
		r.byID[d.ID], r.replicas = p, append(r.replicas, p)
	} else if p.Pool == d.Pool && p.Precision == d.Precision && p.KVTokens == d.KVTokens && p.Role == d.Role && p.Transfers == d.Transfers &&
		p.NoPrefixCache == d.NoPrefixCache && p.HostCache == d.HostCache && p.HostKVTokens == d.HostKVTokens && slices.Equal(p.Models, d.Models) {
		return
	}
	d.Models = slices.Clone(d.Models)
	sameCache := p.NoPrefixCache == d.NoPrefixCache && p.HostCache == d.HostCache && p.HostKVTokens == d.HostKVTokens
	p.Replica = d
	if !sameCache {
		p.describeCache()
	}
	r.index()
}

// Remove forgets a replica. Its open tickets may still be passed to Progress and Finish.
func (r *Router) Remove(_ time.Duration, id string) {
	if p := r.byID[id]; p != nil {
		delete(r.byID, id)
		r.replicas = slices.DeleteFunc(r.replicas, func(other *replica) bool { return other == p })
		r.index()
	}
}

// SetState changes a replica's state. One that joins a fleet already serving gets its share gradually.
func (r *Router) SetState(now time.Duration, id string, state State) {
	p := r.byID[id]
	if p == nil || p.state == state {
		return
	}
	if state == Healthy {
		p.warmAt = now
		if slices.ContainsFunc(r.replicas, func(other *replica) bool {
			return other.state == Healthy && now-other.stateSince > startTogether
		}) {
			p.warmAt += warmUp
		}
	}
	p.state, p.stateSince, r.queue.recheck = state, now, true
}

// Restarted forgets what a replica had cached, and how it compared with its pool.
func (r *Router) Restarted(_ time.Duration, id string) {
	if p := r.byID[id]; p != nil {
		p.cache, p.slowdown, p.scraped = newCacheIndex(), speedRatio{}, scraped{density: 1}
		p.describeCache()
	}
}

// index rebuilds the models, pools and names from the replicas, keeping what was learned of those that remain.
func (r *Router) index() {
	var models []*baseModel
	var pools []*pool
	for _, p := range r.replicas {
		p.pool = r.poolOf(p)
		if !slices.Contains(pools, p.pool) {
			pools = append(pools, p.pool)
		}
		if !slices.Contains(models, p.pool.model) {
			models, p.pool.model.replicas, p.pool.model.shortTokens = append(models, p.pool.model), 0, math.Inf(1)
		}
		m := p.pool.model
		m.replicas, m.shortTokens = m.replicas+1, min(m.shortTokens, max(shortShare*p.capacity(), leastShort))
	}
	r.models, r.pools, r.queue.recheck = models, pools, true
	r.indexNames()
	r.indexRoles()
}

func (r *Router) indexNames() {
	before := r.names
	r.names = map[string]*servedName{}
	named := func(name string, model *baseModel) *servedName {
		if r.names[name] == nil {
			if old := before[name]; old != nil {
				r.names[name] = &servedName{model: model, traffic: old.traffic}
			} else {
				r.names[name] = &servedName{model: model, traffic: newTraffic()}
			}
		}
		return r.names[name]
	}
	for _, p := range r.replicas {
		for _, m := range append([]Model{{MaxLen: p.base().MaxLen}}, p.Models...) {
			s := named(m.Name, p.pool.model)
			if len(s.listings) == 0 || s.listings[len(s.listings)-1].replica != p {
				s.listings = append(s.listings, listing{p, m.MaxLen})
			}
		}
	}
	named("", newBaseModel("")) // a request for any model is known even to an empty fleet
}

func (p *replica) base() Model {
	if len(p.Models) == 0 {
		return Model{}
	}
	return p.Models[0]
}

func (r *Router) poolOf(p *replica) *pool {
	key := poolKey{p.Pool, r.modelNamed(p.base().Name), p.Precision}
	i := slices.IndexFunc(r.pools, func(p *pool) bool { return p.poolKey == key })
	if i < 0 {
		i, r.pools = len(r.pools), append(r.pools, newPool(key))
	}
	return r.pools[i]
}

func (r *Router) modelNamed(name string) *baseModel {
	i := slices.IndexFunc(r.models, func(m *baseModel) bool { return m.name == name })
	if i < 0 {
		i, r.models = len(r.models), append(r.models, newBaseModel(name))
	}
	return r.models[i]
}

// capacity is the size of the replica's KV cache in tokens, or a guess.
func (p *replica) capacity() float64 { return float64(cmp.Or(p.KVTokens, assumedKVTokens)) }
