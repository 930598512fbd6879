package plan

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/internal/agents"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// closedLoop sends the turns of agents.
type closedLoop struct {
	measured tally
	loop     *agents.Loop
	duration time.Duration
	turns    map[*call]*agents.Turn // that have not ended
	sent     int
}

func newClosedLoop(s *Scenario, n int) (*closedLoop, error) {
	if n < 1 || n > agents.MaxAgents {
		return nil, fmt.Errorf("a closed loop has 1 to %d agents, not %d", agents.MaxAgents, n)
	}
	ttft, tpot := s.Routing.TTFT, s.Routing.TPOT
	loop := agents.New(s.Conversations, agents.Options{
		Agents: n, Duration: s.Duration, MaxPause: s.MaxPause, Seed: s.Routing.Seed,
		Met: func(r timing.Record) bool { return r.Meets(ttft, tpot) },
	})
	return &closedLoop{measured: tally{ttft: ttft, tpot: tpot}, loop: loop, duration: s.Duration, turns: map[*call]*agents.Turn{}}, nil
}

func (l *closedLoop) next() time.Duration {
	due, _ := l.loop.Next()
	return due
}

func (l *closedLoop) take() *call {
	turn := l.loop.Take()
	c := &call{Request: forEngine(&turn.Row, 0), serial: l.sent, batch: turn.Batch}
	l.turns[c], l.sent = turn, l.sent+1
	return c
}

func (l *closedLoop) end(c *call, r timing.Record) {
	r.CachedTokens, r.CachedKnown = c.Cached, true
	if l.loop.End(l.turns[c], r) && r.Outcome != timing.Cancelled {
		l.measured.end(c, r)
	}
	delete(l.turns, c)
}

func (l *closedLoop) over(now time.Duration) bool { return now >= l.duration }

func (l *closedLoop) result(w *world) Result {
	for _, c := range slices.SortedFunc(maps.Keys(l.turns), func(a, b *call) int { return a.serial - b.serial }) {
		timer := timing.Start(c.arrival)
		if c.first > 0 {
			timer.Output(c.first, false)
		}
		l.end(c, timer.Finish(l.duration, timing.Cancelled, timing.Usage{}))
	}
	r := w.result()
	r.Agents = l.loop.Summary(l.duration)
	l.measured.fill(&r, r.Agents.Seconds)
	r.Rate, r.Goodput, r.Met = r.Agents.Turns, r.Agents.Good, r.Agents.Met
	if r.Agents.HitRate != nil {
		r.HitRate = *r.Agents.HitRate
	}
	return r
}
