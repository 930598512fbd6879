package routing

// usual is a replica's load, averaged over the time of its last few answers.
type usual struct {
	batch
	duty float64 // the share of time with a prefill pending
}

func (u *usual) follow(p *replica, elapsed float64) {
	const horizons = 4
	recent := elapsed / (elapsed + horizons*p.horizon)
	u.add(recent*(p.all.sequences-u.sequences), recent*(p.all.context-u.context))
	u.duty += recent * (float64(min(p.prefilling, 1)) - u.duty)
}

// climate is the mean load of the replicas in one decision.
type climate struct {
	requests   float64 // now
	fill, duty float64 // usually: the shares of the KV cache that live requests hold, and of time with a prefill
}

func climateOf(offers []offer) (c climate) {
	share := 1 / float64(len(offers))
	for i := range offers {
		p := offers[i].replica
		c.requests += share * float64(len(p.tickets))
		c.fill += share * p.usual.context / p.capacity()
		c.duty += share * p.usual.duty
	}
	return c
}

// memory is how far a replica's usual load foretells more than its present one, from 0 to 1.
// On an idle fleet it foretells nothing, and a large batch is an average already.
func (c climate) memory() float64 {
	const large = 64
	return min(c.requests, 1) / (1 + c.requests*c.requests/(large*large))
}

// ease raises the price of a miss while the fleet has cache and compute to spare, so that a conversation may move to avoid one.
// In a tight fleet each move costs others their prefixes and their time, and it can tip into recomputing everything.
func (c climate) ease() float64 {
	const tightFill, tightDuty, most = 0.35, 0.22, 10
	tightness := max(c.fill/tightFill, c.duty/tightDuty)
	return min(max(1/(tightness*tightness), 1), most)
}
