package routing

import (
	"cmp"
	"math"
	"slices"
)

const (
	// publishedBreakEven is the prompt length from which FP8 is faster, by the vLLM project's figures.
	publishedBreakEven = 7000
	never              = math.MaxInt

	// One precision must lead by clearLead and by leadDeviations of the fits' own uncertainty to move the break-even.
	// Less follows finer differences, and noise.
	clearLead      = 0.03
	leadDeviations = 2

	// The break-even is looked for between these prompt lengths.
	shortestCompared, longestCompared = 128.0, 1 << 17
)

// fp8From is the prompt length from which a model prefers FP8.
func (r *Router) fp8From(m *baseModel) int {
	return cmp.Or(r.options.FP8MinTokens, m.breakEven)
}

// disfavours reports whether t's length prefers another precision than p's. Length chooses only between BF16 and FP8.
func (r *Router) disfavours(t *Ticket, p *replica) bool {
	return (p.Precision == BF16 || p.Precision == FP8) && (p.Precision == FP8) != (t.prompt >= float64(r.fp8From(t.model)))
}

// spills reports whether t goes to p although its length prefers another replica's precision.
func (r *Router) spills(t *Ticket, p *replica) bool {
	return t.request.Pin == "" && r.disfavours(t, p) && slices.ContainsFunc(r.names[t.request.Model].listings, func(h listing) bool {
		return h.replica.Precision != "" && h.replica.Precision != p.Precision
	})
}

// findBreakEven compares m's first well-fitted pool of each precision.
func (r *Router) findBreakEven(m *baseModel, output float64) {
	first := func(precision Precision) int {
		return slices.IndexFunc(r.pools, func(p *pool) bool { return p.model == m && p.precision == precision && p.known() })
	}
	if bf16, fp8 := first(BF16), first(FP8); bf16 >= 0 && fp8 >= 0 {
		m.breakEven = breakEven(&r.pools[bf16].fit, &r.pools[fp8].fit, output)
	}
}

// breakEven moves the published length only as far as the curves clearly demand, for a request that runs alone.
func breakEven(bf16, fp8 *fit, output float64) int {
	var lastLoss, firstWin, lead float64
	for length := shortestCompared; length <= longestCompared; length *= math.Sqrt2 {
		alone := decode(output, batch{1, length}, prefillOf(0, length))
		lead = math.Log(bf16.curve.seconds(alone) / fp8.curve.seconds(alone))
		margin := clearLead + leadDeviations*math.Sqrt(bf16.variance(alone)+fp8.variance(alone))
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
