package routing

import (
	"math"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	// slowdownTolerance is how far a replica may differ from its pool and be taken for the same. Less shifts work for
	// smaller differences, and lets noise break ties that would keep separate routers in agreement.
	slowdownTolerance = 0.2
	// biasMemory is the measurements in a pool's latest error. Few, so that a change in all its replicas is blamed on none.
	biasMemory = 4
	// assumedPrefill is a pool's mean prefill, in seconds, before any is measured.
	assumedPrefill = 0.05
	// leastSequenceCost is the share of a step that each sequence is taken to add, even where load has not shown yet.
	leastSequenceCost = 0.001
	// breakEvenPeriod is the answers between searches for the break-even. Fewer follow the fits sooner, for more CPU.
	breakEvenPeriod = 32

	// A measurement weighs less the less it says about the curve. Higher weights learn faster, from noisier evidence.
	halfWeightSteps  = 16   // an answer of this many tokens weighs half
	leastOwnTokens   = 256  // are added to a request's own prefill, for the fixed time that even a cached prompt takes
	leastWaitWeight  = 0.01 // of a first token that waited mostly for others
	unstreamedWeight = 0.5  // prefill and decoding were timed together
)

type poolKey struct {
	name      string
	model     *baseModel
	precision Precision
}

// pool is what has been learned of replicas that should be alike.
type pool struct {
	poolKey
	fit
	tokens, events average // of a stream, after its first
	meanPrefill    average // seconds
	bias           average // of the latest log(measured / fitted)
	decodes        int     // measurements of decoding
	onlyPrefills   bool
}

func newPool(key poolKey) *pool {
	return &pool{poolKey: key, fit: newFit(), meanPrefill: average{assumedPrefill, 1}}
}

func (p *pool) tokensPerEvent() float64 {
	if p.events.value == 0 {
		return 1
	}
	return p.tokens.value / p.events.value
}

// known reports whether the pool's curve can be compared with the objectives.
func (p *pool) known() bool { return p.trusted && (p.decodes >= enoughSamples/2 || p.onlyPrefills) }

// expectedCurve is the curve to expect of p. Unless all the replicas compared have a good fit, they get one shape and scale,
// which ranks them by their tokens and requests alone.
func (p *replica) expectedCurve(m *baseModel, fitted bool) curve {
	if fitted {
		c := p.pool.curve.times(p.slowdown.factor())
		c[perSequence] = max(c[perSequence], leastSequenceCost*c[perStep])
		return c
	}
	return publishedCurve().times(m.speed.factor() * p.slowdown.factor())
}

// learn takes the record of a ticket that succeeded.
func (r *Router) learn(t *Ticket, record *timing.Record) {
	p := t.replica
	if t.sequences > 1 {
		return // its counts are sums over sequences
	}
	t.traffic.learn(&t.request, record)
	missed := 0.0
	if record.TPOT > t.tpot {
		missed = 1
	}
	if !t.isLeg {
		t.model.tpotMisses.add(missed, 1, shareMemory)
	}
	if t.prefill != nil { // Its cached tokens and its first token say nothing of its replica's cache and prefill.
		t.learnDecoding(record, t.decoded(record))
		return
	}
	if t.request.Media > 0 {
		return // its time includes an encoder's
	}
	own := t.work
	if record.Exact && record.PromptTokens > 0 {
		prompt := float64(record.PromptTokens)
		cached := float64(t.placement.CachedTokens) * prompt / float64(max(t.placement.PromptTokens, 1))
		if record.CachedKnown {
			cached = float64(record.CachedTokens)
			p.learnFromReply(t.expected, cached*t.prompt/prompt)
		}
		own = prefillOf(min(max(cached, 0), prompt), prompt)
	}
	p.pool.meanPrefill.add(t.workTime, 1, fitMemory)

	first, rest := firstToken(own.plus(t.ahead), t.met), t.decoded(record)
	first[perRestore] = t.expected.restore
	switch {
	case record.Events > 0:
		t.measure(first, seconds(record.TTFT), t.firstTokenWeight(own))
		if record.TTFT > 0 {
			r.ttftError.add(math.Abs(float64(t.placement.PredictedTTFT-record.TTFT))/float64(max(t.placement.PredictedTTFT, record.TTFT)), 1, shareMemory)
		}
		t.learnDecoding(record, rest)
	case record.Exact:
		for i := range first {
			first[i] += rest[i]
		}
		if rest[perStep] > 0 {
			p.pool.decodes++
		}
		t.measure(first, seconds(record.Duration), unstreamedWeight)
	}
	m := p.pool.model
	m.measured++
	if m.measured%breakEvenPeriod == 0 {
		r.findBreakEven(m, t.traffic.output.value)
	}
}

// firstTokenWeight is lower the more of t's wait was for others' prefill, whose share of it is only estimated.
// Without that, a gateway that starts under overload learns too short a step, and then admits too many streams.
func (t *Ticket) firstTokenWeight(own work) float64 {
	tokens := own.tokens + leastOwnTokens
	share := tokens / (tokens + t.ahead.tokens + t.behind)
	return max(share*share, leastWaitWeight)
}

// learnDecoding takes the tokens after the first of a stream, and what the replica did meanwhile.
func (t *Ticket) learnDecoding(record *timing.Record, rest amounts) {
	p := t.replica
	if steps := rest[perStep]; steps > 0 && record.Events > 1 {
		p.pool.tokens.add(steps, 1, fitMemory)
		p.pool.events.add(float64(record.Events-1), 1, fitMemory)
		p.pool.decodes++
		t.measure(rest, seconds(record.TPOT)*steps, steps/(steps+halfWeightSteps))
	}
}

// decoded is what the replica did from t's first token to its last.
func (t *Ticket) decoded(record *timing.Record) amounts {
	from, to := &t.atFirst, &t.replica.meter
	mean := batch{1, t.prompt}
	if weight := to.weight - from.weight; weight > seconds(time.Microsecond) {
		mean = batch{max((to.batch.sequences-from.batch.sequences)/weight, 1), max((to.batch.context-from.batch.context)/weight, 0)}
	}
	mean.add(t.replica.foreign.sequences, t.replica.foreign.context)
	prefilled := to.prefilled.plus(from.prefilled.times(-1))
	return decode(float64(max(record.OutputTokens-1, 0)), mean, work{max(prefilled.tokens, 0), max(prefilled.pairs, 0)})
}

// measure learns that t's replica took so many seconds for a.
func (t *Ticket) measure(a amounts, measured, weight float64) {
	if measured <= 0 {
		return
	}
	p, published := t.replica, publishedCurve()
	t.model.speed.add(math.Log(measured/published.seconds(a)), weight, 0)
	slowdown := p.slowdown.factor()
	logError := p.pool.add(a, measured/slowdown, weight)
	// What the whole pool shares is left to its fit. Slowdowns are learned under a bad fit too, since they may be its cause.
	logError = min(max(logError, -1), 1) + math.Log(slowdown)
	p.pool.bias.add(logError, weight, biasMemory)
	if p.pool.meanError.weight >= 2*enoughSamples {
		p.slowdown.add(logError-p.pool.bias.value, weight, slowdownTolerance)
	}
}
