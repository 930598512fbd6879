package routing

import (
	"math"
	"slices"
)

const (
	publishedBreakEven = 7000
	never              = math.MaxInt
	clearLead          = 0.03 // of one precision over the other; beyond the fits' own doubt
)

// fp8From is the prompt length from which FP8 is preferred.
func (r *Router) fp8From() int {
	if r.options.FP8MinTokens > 0 {
		return r.options.FP8MinTokens
	}
	return r.breakEven
}

// disfavours reports whether t's length prefers another precision than p's.
func (r *Router) disfavours(t *Ticket, p *replica) bool {
	return p.Precision != "" && (p.Precision == FP8) != (t.prompt >= float64(r.fp8From()))
}

// spills reports whether t goes to p although its length prefers another replica's precision.
func (r *Router) spills(t *Ticket, p *replica) bool {
	return t.request.Pin == "" && r.disfavours(t, p) && slices.ContainsFunc(r.models[t.request.Model].hosts, func(h host) bool {
		return h.replica.Precision != "" && h.replica.Precision != p.Precision
	})
}

// findBreakEven compares the first two well-fitted pools that serve one model in both precisions.
func (r *Router) findBreakEven(output float64) {
	for _, wide := range r.pools {
		for _, narrow := range r.pools {
			if wide.precision == BF16 && narrow.precision == FP8 && wide.model == narrow.model && wide.known() && narrow.known() {
				r.breakEven = breakEven(&wide.fit, &narrow.fit, output)
				return
			}
		}
	}
}

// breakEven moves the published length only as far as the curves clearly demand, for a request that runs alone.
func breakEven(bf16, fp8 *fit, output float64) int {
	var lastLoss, firstWin, lead float64
	for length := 128.0; length <= 1<<17; length *= math.Sqrt2 {
		alone := decode(output, batch{1, length}, prefillOf(0, length))
		lead = math.Log(bf16.curve.seconds(alone) / fp8.curve.seconds(alone))
		margin := clearLead + 2*math.Sqrt(bf16.doubt(alone)+fp8.doubt(alone))
		if lead < -margin {
			lastLoss, firstWin = length, 0
		} else if lead > margin && firstWin == 0 {
			firstWin = length
		}
	}
	switch {
	case lastLoss > 0 && lead <= 0:
		return never
	case lastLoss >= publishedBreakEven:
		return int(math.Round(lastLoss * math.Sqrt2))
	case firstWin > 0 && firstWin < publishedBreakEven:
		return int(math.Round(firstWin))
	}
	return publishedBreakEven
}
