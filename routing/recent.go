package routing

import (
	"math"
	"time"
)

// slowdownPrior is the seconds of assumed evidence that streams go as predicted. Less reacts sooner, and to noise.
const slowdownPrior = 0.1

// recentSpeed follows how fast a replica's streams are going right now.
type recentSpeed struct {
	recentPrefill float64 // predicted seconds of prefill placed lately, fading over the horizon
	horizon       float64 // seconds
	fadedAt       time.Duration

	measured, predicted float64 // seconds between reports of progress, fading likewise
}

// horizon is how long, in seconds, a replica's past bears on t: half of a usual answer.
func (r *Router) horizon(t *Ticket) float64 {
	return t.model.output.value * seconds(r.options.TPOT) / 2
}

// fade forgets what lies further back than about the horizon.
func (m *recentSpeed) fade(now time.Duration, horizon float64) {
	m.horizon = max(horizon, seconds(time.Millisecond))
	if now > m.fadedAt {
		keep := math.Exp(-seconds(now-m.fadedAt) / m.horizon)
		m.recentPrefill, m.measured, m.predicted, m.fadedAt = m.recentPrefill*keep, m.measured*keep, m.predicted*keep, now
	}
}

// prefillShare is the share of recent time that went to prefill.
func (m *recentSpeed) prefillShare() float64 { return m.recentPrefill / m.horizon }

// streamSlowdown is how much slower the streams run than the curve says.
func (m *recentSpeed) streamSlowdown() float64 {
	return (m.measured + slowdownPrior) / (m.predicted + slowdownPrior)
}
