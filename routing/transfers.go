package routing

import "time"

const (
	// assumedTransfer is the time to move a token over the time to compute it, until transfers have been measured.
	// It suits a link of 25 GB/s.
	assumedTransfer = 0.2
	// transferMemory is the transfers that the estimate covers. More is steadier, and slower to see a slow link.
	transferMemory = 32
	// A transfer counts as at most transferOutlier times the estimate, since the first of a pair includes a handshake.
	transferOutlier = 4
	// transferDoubt is the weight with which each request that is not split moves the estimate back to the assumed one.
	// More tries a slow link again sooner.
	transferDoubt = 0.01
)

// transfers is what is known of moving one model's KV between replicas.
type transfers struct {
	possible   bool    // Some replica prefills for others.
	prefillers bool    // Some replica does nothing else.
	excess     average // of the time to move a token over the time to compute it, less assumedTransfer
}

// indexRoles notes which models have replicas that prefill for others.
func (r *Router) indexRoles() {
	for _, m := range r.models {
		m.transfers.possible, m.transfers.prefillers = false, false
	}
	for _, p := range r.replicas {
		x := &p.pool.model.transfers
		x.possible, x.prefillers = x.possible || p.prefillsForOthers(), x.prefillers || p.Role == Prefill
		p.pool.onlyPrefills = p.Role == Prefill
	}
}

// byRole keeps whole requests off the replicas that only prefill.
func (t *Ticket) byRole(offers []offer) []offer {
	if t.isLeg || !t.model.transfers.prefillers {
		return offers
	}
	return narrow(offers, func(o *offer) bool { return o.replica.Role != Prefill })
}

func (x *transfers) ratio() float64 { return assumedTransfer + x.excess.value }

// seconds predicts the time to move so many tokens to a replica with this curve.
func (x *transfers) seconds(c *curve, tokens float64) float64 {
	return c[perRequest] + x.ratio()*c[perToken]*tokens
}

func (x *transfers) doubt() { x.excess.value *= 1 - transferDoubt/transferMemory }

// noteArrival learns from the first token of a ticket whose prompt was transferred, and starts its stream's clock.
func (t *Ticket) noteArrival(now time.Duration) {
	p, x := t.replica, &t.model.transfers
	p.settle(now)
	if !t.away && t.moved >= leastSplit {
		own := p.curve.seconds(firstToken(work{}, p.running)) + max(p.worked(now)-t.workedAt, 0)
		ratio := max(seconds(now-t.firstAt)-own, 0) / (p.curve[perToken] * t.moved)
		x.excess.add(min(ratio, transferOutlier*max(x.ratio(), assumedTransfer))-assumedTransfer, 1, transferMemory)
	}
	t.setAway(false)
	t.firstAt, t.atFirst, t.madeAt = now, p.meter, now
}
