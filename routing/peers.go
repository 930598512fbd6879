package routing

import (
	"cmp"
	"slices"
	"time"
)

// Several routers may serve one fleet. If they tell each other of their requests, each adopts the others'.
// If they do not, they meet by hashing.

const (
	// homeWeight prices leaving a prompt's hashed home, in prefills of what another router may have sent there.
	// More finds more of their prefixes, and balances load less.
	homeWeight = 4
	// homeSlack is the share of a KV cache by which a home may be fuller than the emptiest replica. It trades the same.
	homeSlack = 0.2

	// foreignMemory is how much of the record of foreign load survives each scrape. More is steadier, and slower.
	foreignMemory = 0.99
	// ownPrior is the sequences of its own that a router must have seen before it judges the share of others'.
	ownPrior = 20
	// foreignNoise is the share of foreign load that the timing of scrapes explains. Less would hash a lone router's requests.
	foreignNoise = 0.1
)

// Adopt accounts for a request that another router has placed. Progress and Finish take its ticket like any other.
// It returns nil if the replica or the model is unknown.
func (r *Router) Adopt(now time.Duration, id string, q Request) *Ticket {
	t, p := r.newTicket(q), r.byID[id]
	if t == nil || p == nil {
		return nil
	}
	r.arrive(now, t)
	p.settle(now)
	p.fade(now, r.horizon(t))
	offers := []offer{{listing: listing{replica: p}}}
	r.matchPrefixes(t, offers)
	t.placement = offers[0].placement(now, t)
	r.reserve(now, t, &offers[0])
	return t
}

// Recall notes that a replica was sent a prompt some time ago. Call it in the order in which they were sent.
func (r *Router) Recall(id string, q Request) {
	if t, p := r.newTicket(q), r.byID[id]; t != nil && p != nil && !p.NoPrefixCache {
		p.pinPrompt(t)
		p.noteAnswer(p.cache.gpu.idle.prev.usedAt, t, t.output, true) // It is no newer than the newest that the index has.
	}
}

// foreignLoad follows how much of the fleet's load the router knows only from scrapes.
type foreignLoad struct{ own, foreign float64 }

func (s *foreignLoad) note(p *replica) {
	s.own = s.own*foreignMemory + p.all.sequences
	s.foreign = s.foreign*foreignMemory + p.foreign.sequences
}

func (s *foreignLoad) share() float64 {
	if s.own < ownPrior {
		return 0
	}
	return max(s.foreign/(s.foreign+s.own)-foreignNoise, 0)
}

// preferHome draws t to the replica that any router would choose for the first block that is new to this one.
// The rest of a conversation, or of a tenant's requests, may have gone through the others.
func (r *Router) preferHome(t *Ticket, offers []offer, warmest *offer) {
	share, known := r.foreignLoad.share(), warmest.match.blocks
	if share == 0 || known == len(t.request.Blocks) || known > 0 && !warmest.match.fork {
		return
	}
	key := t.request.Blocks[known].Hash
	home := slices.MinFunc(offers, func(a, b offer) int {
		return cmp.Compare(rendezvous(key, a.replica), rendezvous(key, b.replica))
	}).replica
	if emptiest, _ := span(offers, func(o *offer) float64 { return o.replica.usage(0) }); home.usage(0) > emptiest+homeSlack {
		return
	}
	for i := range offers {
		if o := &offers[i]; o.replica != home {
			pull := homeWeight * share * o.replica.curve.prefill(warmest.work)
			o.Cache, o.Cost = o.Cache+pull, o.Cost+pull
		}
	}
}
