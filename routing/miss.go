package routing

// Miss says why a prompt was not found in its replica's cache. It is empty for a hit.
type Miss string

// The causes of a miss.
const (
	MissNew       Miss = "new"       // it continues no conversation that is remembered
	MissEvicted   Miss = "evicted"   // the replica of its last turn no longer has it
	MissElsewhere Miss = "elsewhere" // another replica has it
)

// Misses lists the causes.
func Misses() [3]Miss { return [...]Miss{MissNew, MissEvicted, MissElsewhere} }

// miss judges the offer that t takes. A hit is warmShare of the prompt, or of the last turn of its conversation.
func (o *offer) miss(t *Ticket) Miss {
	switch found := o.match.tokens; {
	case found >= warmShare*t.prompt:
		return ""
	case t.mostCached >= warmShare*t.prompt:
		return MissElsewhere
	case t.before.tokens == 0:
		return MissNew
	case found >= warmShare*t.before.tokens:
		return ""
	}
	last := offer{listing: listing{replica: t.before.replica}} // It may be down, or too small, and so have made no offer.
	if last.findCached(t); last.match.tokens >= warmShare*t.before.tokens {
		return MissElsewhere
	}
	return MissEvicted
}

// MissGiven corrects Miss by the cached tokens that the replica reported, of so many in the prompt.
func (p *Placement) MissGiven(cached, prompt int) Miss {
	found, expected := float64(cached)/float64(max(prompt, 1)), float64(p.CachedTokens)/float64(max(p.PromptTokens, 1))
	switch {
	case found >= warmShare:
		return ""
	case p.Miss == "" && found < warmShare*expected && p.CachedTokens > largestBlock:
		return MissEvicted
	}
	return p.Miss
}
