package agents

import (
	"slices"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Summary is what the agents got after the warm-up. A wait lasts from when a turn fell due to its first token.
// Starving a few agents raises Met, so it is to be read beside LongestWait and WorstTenth.
type Summary struct {
	Agents   int     `json:"agents"`
	Seconds  float64 `json:"measured_s"`
	MaxPause float64 `json:"max_pause_s"`

	Turns       float64 `json:"turn_throughput"` // answered a second
	Good        float64 `json:"turn_goodput"`    // those within the objectives
	Met         float64 `json:"attainment"`      // failed turns, and open ones that are already late, are misses
	LongestWait float64 `json:"longest_wait_ms"`
	WorstTenth  float64 `json:"worst_tenth_share"` // the turns of the tenth of agents with the fewest, over the mean

	HitRate      *float64 `json:"cache_hit_rate"` // null if no answer said how much was cached
	IdealHitRate float64  `json:"ideal_cache_hit_rate"`

	Conversations []Waits `json:"conversations"`
}

// Waits is how one conversation was served, with its sub-agents.
type Waits struct {
	Conversation int `json:"conversation"` // from 1, in the order in which they began
	Agent        int `json:"agent"`
	Source       int `json:"source"` // its place in the data set, from 1

	Turns       int     `json:"turns"` // answered
	Missed      int     `json:"missed"`
	TotalWait   float64 `json:"total_wait_ms"`
	LongestWait float64 `json:"longest_wait_ms"`
}

type score struct {
	conversations            []*Waits
	good                     int
	prompt, cached, reusable int // tokens
	cachedKnown              bool
}

func (s *score) add(turn *Turn, r timing.Record, met func(timing.Record) bool) {
	waits, wait := turn.thread.waits, r.TTFT
	if r.Events == 0 {
		wait = r.Duration
	}
	waits.TotalWait += milliseconds(wait)
	waits.LongestWait = max(waits.LongestWait, milliseconds(wait))
	switch r.Outcome {
	case timing.Cancelled: // Only its wait is known.
		r = timing.Record{Outcome: timing.OK, TTFT: wait, Duration: wait, Events: 1}
	case timing.OK:
		waits.Turns++
		s.prompt, s.cached, s.cachedKnown = s.prompt+turn.Prompt, s.cached+r.CachedTokens, s.cachedKnown || r.CachedKnown
		s.reusable += turn.reusable
		if met(r) {
			s.good++
		}
	}
	if r.Outcome != timing.OK || !met(r) {
		waits.Missed++
	}
}

// Summary sums up a run that ended at the given instant, once every turn that was taken has ended.
func (l *Loop) Summary(end time.Duration) *Summary {
	s := &l.score
	summary := &Summary{
		Agents: l.options.Agents, Seconds: max(0, end-l.options.Warmup()).Seconds(), MaxPause: l.options.MaxPause.Seconds(),
		IdealHitRate: ratio(s.reusable, s.prompt), Conversations: []Waits{},
	}
	byAgent, turns, missed := make([]int, summary.Agents), 0, 0
	for _, waits := range s.conversations {
		if waits.Turns+waits.Missed > 0 {
			summary.Conversations = append(summary.Conversations, *waits)
		}
		byAgent[waits.Agent] += waits.Turns
		turns, missed = turns+waits.Turns, missed+waits.Missed
		summary.LongestWait = max(summary.LongestWait, waits.LongestWait)
	}
	if summary.Seconds > 0 {
		summary.Turns, summary.Good = float64(turns)/summary.Seconds, float64(s.good)/summary.Seconds
	}
	summary.Met = ratio(s.good, s.good+missed)
	if s.cachedKnown {
		summary.HitRate = new(ratio(s.cached, s.prompt))
	}
	slices.Sort(byAgent)
	tenth, fewest := max(1, summary.Agents/10), 0
	for _, n := range byAgent[:tenth] {
		fewest += n
	}
	summary.WorstTenth = ratio(fewest*summary.Agents, tenth*turns)
	return summary
}

func ratio(a, b int) float64 { return float64(a) / float64(max(b, 1)) }

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
