package routing

import (
	"slices"
	"time"
)

// ReplicaStatus is what the router believes of one replica.
type ReplicaStatus struct {
	ID       string
	State    State
	InFlight int

	ShadowTokens int           // what its prefix cache should hold
	Backlog      time.Duration // predicted wait for a new prompt
	Slowdown     float64       // against its pool; 1 if it is alike

	Seated       int // conversations that run there, or are cached there and expected back
	WorkingSet   int // the tokens that they count for
	SeatCapacity int // the working set up to which more are admitted; 0 if the size of its cache is unknown
	HostTokens   int // the size of its host cache, as reported or learned; 0 without one

	CacheError Signal // recent mean of |expected − reported cached tokens|, as a share of the prompt
}

// Status describes the replicas, in the order in which they were added.
func (r *Router) Status(now time.Duration) []ReplicaStatus {
	all := make([]ReplicaStatus, len(r.replicas))
	seated := r.countSeated(now)
	for i, p := range r.replicas {
		p.settle(now)
		all[i] = ReplicaStatus{
			ID: p.ID, State: p.state, InFlight: len(p.tickets),
			ShadowTokens: int(p.cache.gpu.tokens), Backlog: duration(p.backlog(now)), Slowdown: p.slowdown.factor(),
			CacheError: Signal{p.events.err.value, p.events.err.weight > 0},
			Seated:     seated[p], WorkingSet: int(r.workingSetOf(now, p)),
		}
		if p.KVTokens > 0 && !p.NoPrefixCache {
			all[i].SeatCapacity = int(p.seatCapacity())
		}
		if host := p.cache.host; host != nil {
			all[i].HostTokens = int(host.size)
		}
	}
	return all
}

// Forecast sums up what the cost model has learned.
type Forecast struct {
	FP8MinTokens int  // the first model's, as in PoolForecast
	FP8Overflow  bool // likewise

	Held int // conversations that wait for room in a cache

	Trusted   bool    // every pool that has served requests has a good fit
	TTFTError float64 // recent mean of |predicted − measured| over the larger of the two
	Pools     []PoolForecast
}

// PoolForecast is the fit for one pool's replicas of one model.
type PoolForecast struct {
	Pool, Model string
	Precision   Precision
	Trusted     bool
	Error       float64 // recent mean of |log(measured / fitted)|: 0.1 is about 10%

	PrefillTokensPerSecond float64       // of a prompt of 4,096 tokens
	Step                   time.Duration // per output token of that prompt, alone

	FP8MinTokens int  // the prompt length from which the model prefers FP8; 0 if FP8Overflow
	FP8Overflow  bool // FP8 was measured to win at no length, and takes only what BF16 has no room for
}

// Forecast reports the state of the cost model.
func (r *Router) Forecast() Forecast {
	const prompt = 4096
	f := Forecast{TTFTError: r.ttftError.value, Held: len(r.queue.held)}
	f.FP8MinTokens, f.FP8Overflow = r.reportedBreakEven(r.names[""].model)
	f.Trusted = slices.ContainsFunc(r.models, func(m *baseModel) bool { return m.measured > 0 })
	for _, p := range r.pools {
		f.Trusted = f.Trusted && (p.trusted || p.meanError.weight == 0)
		pool := PoolForecast{
			Pool: p.name, Model: p.model.name, Precision: p.precision, Trusted: p.trusted, Error: p.meanError.value,
			PrefillTokensPerSecond: prompt / p.curve.prefill(prefillOf(0, prompt)),
			Step:                   duration(p.curve.step(batch{1, prompt})),
		}
		pool.FP8MinTokens, pool.FP8Overflow = r.reportedBreakEven(p.model)
		f.Pools = append(f.Pools, pool)
	}
	return f
}

func (r *Router) reportedBreakEven(m *baseModel) (tokens int, overflow bool) {
	if from := r.fp8From(m); from != never {
		return from, false
	}
	return 0, true
}
