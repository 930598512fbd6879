package routing

import (
	"cmp"
	"slices"
	"time"
)

// Several routers may serve one fleet. If they tell each other of their requests, each adopts the others'.
// If they do not, they meet by hashing.

const (
	homeWeight    = 4    // times the prefill of what this router has not seen, and another may have sent
	homeSlack     = 0.2  // of a KV cache: how much fuller than the emptiest a home may be
	strangeMemory = 0.99 // per scrape
	ownPrior      = 20   // sequences that a router must have seen of its own
	fewStrangers  = 0.1  // a share that the timing of scrapes explains
)

// Adopt accounts for a request that another router has placed. Progress and Finish take its ticket like any other.
// It returns nil if the replica or the model is unknown.
func (r *Router) Adopt(now time.Duration, id string, q Request) *Ticket {
	t, p := r.newTicket(q), r.byID[id]
	if t == nil || p == nil {
		return nil
	}
	r.queue.rank(t)
	r.fairness.note(now, t)
	p.settle(now)
	p.fade(now, r.horizon(t))
	offers := []offer{{host: host{replica: p}}}
	r.matchPrefixes(t, offers)
	t.placement = offers[0].placement(now, t)
	r.reserve(now, t, &offers[0])
	return t
}

// Recall notes that a replica was sent a prompt some time ago. Call it in the order in which they were sent.
func (r *Router) Recall(id string, q Request) {
	if t, p := r.newTicket(q), r.byID[id]; t != nil && p != nil && !p.NoPrefixCache {
		p.shadow.release(p.shadow.pin(t), t.output)
		p.trimShadow()
	}
}

// strangers follows how much of the fleet's load the router knows only from scrapes.
type strangers struct{ own, foreign float64 }

func (s *strangers) note(p *replica) {
	s.own = s.own*strangeMemory + p.all.sequences
	s.foreign = s.foreign*strangeMemory + p.foreign.sequences
}

func (s *strangers) share() float64 {
	if s.own < ownPrior {
		return 0
	}
	return max(s.foreign/(s.foreign+s.own)-fewStrangers, 0)
}

// preferHome draws t to the replica that any router would choose for the first block that is new to this one.
// The rest of a conversation, or of a tenant's requests, may have gone through the others.
func (r *Router) preferHome(t *Ticket, offers []offer, warmest *offer) {
	share, known := r.strangers.share(), warmest.match.blocks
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
