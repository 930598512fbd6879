package routing

import (
	"math"
	"time"
)

// tempo follows how fast a replica's streams are going right now.
type tempo struct {
	recentPrefill float64 // predicted seconds of prefill placed lately, fading over the horizon
	horizon       float64 // seconds
	fadedAt       time.Duration

	measured, predicted float64 // seconds between reports of progress, fading likewise
}

// horizon is how long, in seconds, a replica's past bears on t: half of a usual answer.
func (r *Router) horizon(t *Ticket) float64 {
	return t.habits.output.value * seconds(r.options.TPOT) / 2
}

// fade forgets what lies further back than about the horizon.
func (m *tempo) fade(now time.Duration, horizon float64) {
	m.horizon = max(horizon, 1e-3)
	if now > m.fadedAt {
		keep := math.Exp(-seconds(now-m.fadedAt) / m.horizon)
		m.recentPrefill, m.measured, m.predicted, m.fadedAt = m.recentPrefill*keep, m.measured*keep, m.predicted*keep, now
	}
}

// duty is the share of recent time that went to prefill.
func (m *tempo) duty() float64 { return m.recentPrefill / m.horizon }

// drag is how much slower the streams run than the curve says.
func (m *tempo) drag() float64 {
	const prior = 0.1 // seconds
	return (m.measured + prior) / (m.predicted + prior)
}
