package routing

import (
	"cmp"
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
}

const (
	assumedKVTokens = 500_000          // sizes the shadow of a replica that does not report its capacity
	startTogether   = 2 * time.Second  // replicas that turn healthy within this time of the first need no warm-up
	warmUp          = 20 * time.Second // until a newcomer may hold as many requests as the others
)

type replica struct {
	Replica
	ledger
	scraped
	tempo

	state         State
	healthySince  time.Duration
	warmAt        time.Duration
	seed          uint64 // for rendezvous hashing
	lastPlacement uint64
	claim         *Ticket // the first in line of the queued tickets that wait for this replica

	pool   *pool
	lag    pace  // against its pool
	curve  curve // what is expected of it now
	shadow *shadow
	hits   hitRecord
}

// served lists the replicas of one model.
type served struct {
	hosts  []host
	habits *habits
}

type host struct {
	replica *replica
	maxLen  int
}

// Upsert adds a replica, which starts Down, or updates its description.
func (r *Router) Upsert(_ time.Duration, d Replica) {
	p := r.byID[d.ID]
	if p == nil {
		p = &replica{state: Down, seed: xxh3.HashString(d.ID), shadow: newShadow(), scraped: scraped{density: 1}}
		r.byID[d.ID], r.replicas = p, append(r.replicas, p)
	} else if p.Pool == d.Pool && p.Precision == d.Precision && p.KVTokens == d.KVTokens &&
		p.NoPrefixCache == d.NoPrefixCache && slices.Equal(p.Models, d.Models) {
		return
	}
	d.Models = slices.Clone(d.Models)
	p.Replica = d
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
		p.healthySince, p.warmAt = now, now
		if slices.ContainsFunc(r.replicas, func(other *replica) bool {
			return other.state == Healthy && now-other.healthySince > startTogether
		}) {
			p.warmAt += warmUp
		}
	}
	p.state, r.queue.recheck = state, true
}

// Restarted forgets what a replica had cached, and how it compared with its pool.
func (r *Router) Restarted(_ time.Duration, id string) {
	if p := r.byID[id]; p != nil {
		p.shadow, p.hits, p.lag, p.scraped = newShadow(), hitRecord{}, pace{}, scraped{density: 1}
	}
}

// index rebuilds the models and pools from the replicas, keeping what was learned of those that remain.
func (r *Router) index() {
	before := r.models
	r.models = map[string]*served{}
	model := func(name string) *served {
		if r.models[name] == nil {
			if old := before[name]; old != nil {
				r.models[name] = &served{habits: old.habits}
			} else {
				r.models[name] = &served{habits: newHabits()}
			}
		}
		return r.models[name]
	}
	anyModel := model("")
	var pools []*pool
	for _, p := range r.replicas {
		var base Model
		for i, m := range p.Models {
			if i == 0 {
				base = m
			}
			s := model(m.Name)
			if m.Name != "" && (len(s.hosts) == 0 || s.hosts[len(s.hosts)-1].replica != p) {
				s.hosts = append(s.hosts, host{p, m.MaxLen})
			}
		}
		anyModel.hosts = append(anyModel.hosts, host{p, base.MaxLen})
		p.pool = r.poolOf(poolKey{p.Pool, base.Name, p.Precision})
		if !slices.Contains(pools, p.pool) {
			pools = append(pools, p.pool)
		}
	}
	r.pools, r.queue.recheck = pools, true
}

func (r *Router) poolOf(key poolKey) *pool {
	i := slices.IndexFunc(r.pools, func(p *pool) bool { return p.poolKey == key })
	if i < 0 {
		i, r.pools = len(r.pools), append(r.pools, newPool(key))
	}
	return r.pools[i]
}

// capacity is the size of the replica's KV cache in tokens, or a guess.
func (p *replica) capacity() float64 { return float64(cmp.Or(p.KVTokens, assumedKVTokens)) }
