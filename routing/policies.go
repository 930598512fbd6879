package routing

import "math"

const costPolicy = "cost"

// A scorer sets the Cost of each offer; the lowest wins, and ties fall at random.
//
// The peers' policies have their published defaults, but read this router's shadow caches and ledger, which are
// fresher and more exact than the state that the originals keep.
type scorer func(r *Router, t *Ticket, offers []offer)

type policy struct {
	name  string
	score scorer
}

func policies() []policy {
	return []policy{
		{costPolicy, nil},
		{"round-robin", each(func(_ *Ticket, o *offer) float64 { return float64(o.replica.lastPlacement) })},
		{"least-requests", each(func(_ *Ticket, o *offer) float64 { return o.requests() })},
		{"cache-aware", cacheAware},
		{"llm-d-weights", llmdWeights},
		{"llm-d-sticky", llmdSticky},
		{"dynamo", each(func(t *Ticket, o *offer) float64 {
			return o.prefillTokens() + o.replica.resident() + t.prompt - o.replica.alreadyResident(t)
		})},
		{"lmetric", each(func(_ *Ticket, o *offer) float64 { return o.prefillTokens() * (o.requests() + 1) })},
		{"prefix-hash", prefixHash},
	}
}

// Policies lists the values of Options.Policy, the default first.
func Policies() []string {
	var names []string
	for _, p := range policies() {
		names = append(names, p.name)
	}
	return names
}

func scorerOf(name string) scorer {
	for _, p := range policies() {
		if p.name == name {
			return p.score
		}
	}
	return nil
}

func each(score func(*Ticket, *offer) float64) scorer {
	return func(_ *Router, t *Ticket, offers []offer) {
		for i := range offers {
			offers[i].Cost = score(t, &offers[i])
		}
	}
}

func (o *offer) requests() float64      { return float64(len(o.replica.tickets)) }
func (o *offer) pendingTokens() float64 { return o.replica.pending.tokens }
func (o *offer) prefillTokens() float64 { return o.pendingTokens() + max(o.work.tokens, 1) }
func (o *offer) matched() float64       { return o.cached }

// waiting counts the requests behind the prefill under way.
func (o *offer) waiting() float64 {
	return float64(max(o.replica.prefilling-1, 0)) + o.replica.foreignWaiting
}

func span(offers []offer, of func(*offer) float64) (least, most float64) {
	least, most = math.Inf(1), math.Inf(-1)
	for i := range offers {
		least, most = min(least, of(&offers[i])), max(most, of(&offers[i]))
	}
	return least, most
}

// passedOver is added to the score of a replica that a policy filters out.
const passedOver = 1e9

// cacheAware is the default of vllm-router and SMG: the longest prefix, unless it is short or loads are far apart.
func cacheAware(_ *Router, t *Ticket, offers []offer) {
	least, most := span(offers, (*offer).requests)
	_, longest := span(offers, (*offer).matched)
	follow := longest > 0.3*t.prompt && (most-least <= 64 || most <= 1.5*least)
	for i := range offers {
		o := &offers[i]
		o.Cost = o.requests()
		if follow && o.cached < longest {
			o.Cost += passedOver
		}
	}
}

// llmdWeights is the default of llm-d's Helm chart: prefix, free KV cache and queue length, weighted 3, 2 and 2.
func llmdWeights(_ *Router, t *Ticket, offers []offer) {
	least, most := span(offers, (*offer).waiting)
	for i := range offers {
		o := &offers[i]
		o.Cost = 3*(1-o.cached/t.prompt) + 2*min(o.replica.usage(0), 1) + 2*(o.waiting()-least)/max(most-least, 1)
	}
}

// llmdSticky is the default of llm-d's guides: the least prefill among warm replicas, until they are saturated.
func llmdSticky(_ *Router, t *Ticket, offers []offer) {
	const saturated = 18 * 15928 // its 18 seconds, at its prefill rate in tokens a second
	isWarm := func(o *offer) bool { return o.cached >= 0.8*t.prompt }
	warm, cold := math.Inf(1), math.Inf(1)
	for i := range offers {
		if o := &offers[i]; isWarm(o) {
			warm = min(warm, o.pendingTokens())
		} else {
			cold = min(cold, o.pendingTokens())
		}
	}
	for i := range offers {
		o := &offers[i]
		o.Cost = o.prefillTokens()
		if warm-cold <= saturated && !isWarm(o) {
			o.Cost += passedOver
		}
	}
}

// prefixHash is KubeAI's: consistent hashing of the first user message's start, with loads bounded at 1.25 times the mean.
func prefixHash(r *Router, t *Ticket, offers []offer) {
	key, total := r.random.Uint64(), 0.0
	if blocks := t.request.Blocks; len(blocks) > 0 {
		key = blocks[firstUserBlock(&t.request)].Hash
	}
	for i := range offers {
		total += offers[i].requests()
	}
	for i := range offers {
		o := &offers[i]
		o.Cost = float64(rendezvous(key, o.replica)) / math.MaxUint64
		if o.requests() > 1.25*(total+1)/float64(len(offers)) {
			o.Cost += passedOver
		}
	}
}

// firstUserBlock skips a system message. Roles alternate after one and end with the user, so it makes their count even.
func firstUserBlock(q *Request) int {
	const fullBlock = 512
	if q.Messages > 0 && q.Messages%2 == 0 {
		for i, b := range q.Blocks[:len(q.Blocks)-1] {
			if int(b.End) != (i+1)*fullBlock {
				return i + 1
			}
		}
	}
	return 0
}
