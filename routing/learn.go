package routing

import (
	"math"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const lagTolerance = 0.2 // a replica this close to its pool is taken for the same, so that ties stay ties

type poolKey struct {
	name, model string
	precision   Precision
}

// pool is what has been learned of replicas that should be alike.
type pool struct {
	poolKey
	fit
	tokens, events average // of a stream, after its first
	meanPrefill    average // seconds
	bias           average // of the latest log(measured / fitted)
	decodes        int     // measurements of decoding
}

func newPool(key poolKey) *pool {
	return &pool{poolKey: key, fit: newFit(), meanPrefill: average{0.05, 1}}
}

func (p *pool) tokensPerEvent() float64 {
	if p.events.value == 0 {
		return 1
	}
	return p.tokens.value / p.events.value
}

// known reports whether the pool's curve can be compared with the objectives.
func (p *pool) known() bool { return p.trusted && p.decodes >= enough/2 }

// curveOf is the curve to expect of p. Unless all the replicas compared have a good fit, they get one shape and scale,
// which ranks them by their tokens and requests alone.
func (r *Router) curveOf(p *replica, fitted bool) curve {
	if fitted {
		c := p.pool.curve.times(p.lag.factor())
		c[perSequence] = max(c[perSequence], c[perStep]/1000) // load must count even where it has not shown yet
		return c
	}
	return publishedCurve().times(r.pace.factor() * p.lag.factor())
}

// learn takes the record of a ticket that succeeded.
func (r *Router) learn(t *Ticket, record *timing.Record) {
	p := t.replica
	if t.sequences > 1 {
		return // its counts are sums over sequences
	}
	t.habits.learn(&t.request, record)
	missed := 0.0
	if record.TPOT > r.options.TPOT {
		missed = 1
	}
	r.outrun.add(missed, 1, 256)
	if t.request.Media > 0 {
		return // its time includes an encoder's
	}
	own := t.work
	if record.Exact && record.PromptTokens > 0 {
		prompt := float64(record.PromptTokens)
		cached := float64(t.placement.CachedTokens) * prompt / t.prompt
		if record.CachedKnown {
			cached = float64(record.CachedTokens)
			p.hits.reply(t.promised*prompt/t.prompt, cached)
		}
		own = prefillOf(min(max(cached, 0), prompt), prompt)
	}
	p.pool.meanPrefill.add(t.workTime, 1, 64)

	// The less of a wait was the request's own prefill, the less is known of it.
	clarity := (own.tokens + 256) / (own.tokens + 256 + t.ahead.tokens + t.behind)
	clarity = max(clarity*clarity, 0.01)
	first, rest := firstToken(own.plus(t.ahead), t.met), t.decoded(record)
	switch {
	case record.Events > 0:
		r.measure(p, first, seconds(record.TTFT), clarity)
		if record.TTFT > 0 {
			r.ttftError.add(math.Abs(float64(t.placement.PredictedTTFT-record.TTFT))/float64(max(t.placement.PredictedTTFT, record.TTFT)), 1, 256)
		}
		if steps := rest[perStep]; steps > 0 && record.Events > 1 {
			p.pool.tokens.add(steps, 1, 64)
			p.pool.events.add(float64(record.Events-1), 1, 64)
			p.pool.decodes++
			r.measure(p, rest, seconds(record.TPOT)*steps, steps/(steps+16))
		}
	case record.Exact:
		for i := range first {
			first[i] += rest[i]
		}
		if rest[perStep] > 0 {
			p.pool.decodes++
		}
		r.measure(p, first, seconds(record.Duration), 0.5)
	}
	if r.measured++; r.measured%32 == 0 {
		r.findBreakEven(t.habits.output.value)
	}
}

// decoded is what the replica did from t's first token to its last.
func (t *Ticket) decoded(record *timing.Record) amounts {
	from, to := &t.atFirst, &t.replica.meter
	mean := batch{1, t.prompt}
	if weight := to.weight - from.weight; weight > 1e-6 {
		mean = batch{max((to.batch.sequences-from.batch.sequences)/weight, 1), max((to.batch.context-from.batch.context)/weight, 0)}
	}
	mean.add(t.replica.foreign.sequences, t.replica.foreign.context)
	prefilled := to.prefilled.plus(from.prefilled.times(-1))
	return decode(float64(max(record.OutputTokens-1, 0)), mean, work{max(prefilled.tokens, 0), max(prefilled.pairs, 0)})
}

func (r *Router) measure(p *replica, a amounts, measured, weight float64) {
	if measured <= 0 {
		return
	}
	published := publishedCurve()
	r.pace.add(math.Log(measured/published.seconds(a)), weight, 0)
	lag := p.lag.factor()
	surprise := p.pool.add(a, measured/lag, weight)
	// What the whole pool shares is left to its fit. Lags are learned under a bad fit too, since they may be its cause.
	surprise = min(max(surprise, -1), 1) + math.Log(lag)
	p.pool.bias.add(surprise, weight, 4)
	if p.pool.miss.weight >= 2*enough {
		p.lag.add(surprise-p.pool.bias.value, weight, lagTolerance)
	}
}

const (
	tokensPerMessage = 4   // of a chat template
	tokensPerMedium  = 800 // an image, typically
)

// habits is what one model's traffic is like.
type habits struct {
	bytes, tokens average // of prompts
	output        average // tokens
	lengths       lengths
}

func newHabits() *habits {
	return &habits{bytes: average{1000, 1}, tokens: average{250, 1}, output: average{256, 4}, lengths: newLengths(256)}
}

func (h *habits) promptTokens(q *Request) float64 {
	if q.Tokens > 0 {
		return float64(q.Tokens)
	}
	return max(1, float64(q.Bytes)*h.tokens.value/h.bytes.value+float64(q.Messages*tokensPerMessage+q.Media*tokensPerMedium))
}

func (h *habits) outputTokens(q *Request) float64 {
	if q.MaxTokens > 0 {
		return min(h.output.value, float64(q.MaxTokens))
	}
	return h.output.value
}

func (h *habits) learn(q *Request, record *timing.Record) {
	// An answer that a low limit cut short says nothing of how long answers are.
	if output := float64(record.OutputTokens); output > 0 && (record.OutputTokens != q.MaxTokens || output > h.output.value) {
		h.output.add(output, 1, 256)
		h.lengths.add(output)
	}
	if record.Exact && record.PromptTokens > 0 && q.Tokens == 0 && q.Media == 0 && q.Bytes > 0 {
		h.bytes.add(float64(q.Bytes), 1, 256)
		h.tokens.add(float64(max(record.PromptTokens-q.Messages*tokensPerMessage, 1)), 1, 256)
	}
}
