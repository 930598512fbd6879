package plan

import (
	"cmp"

	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// SplitResult says how a run split prefill from decode.
type SplitResult struct {
	Mode       string  `json:"mode"` // auto or always
	Prefillers int     `json:"prefill_replicas"`
	Link       float64 `json:"transfer_gb_per_s"`
	Share      float64 `json:"request_share"`
}

// splitCount counts a run's split requests. A decoder's look-ups in its cache are left out of the hit rate.
type splitCount struct{ arrivals, requests, hits, queries int }

func (n *splitCount) note(c *call) {
	if c.Transferred {
		n.requests, n.hits, n.queries = n.requests+1, n.hits+c.Cached, n.queries+c.Prompt
	}
}

func (s *Scenario) link() float64 { return cmp.Or(s.Link, sim.DefaultLink) }

func (w *world) splitResult() *SplitResult {
	if !w.Splits {
		return nil
	}
	return &SplitResult{cmp.Or(string(w.Routing.Split), "auto"), w.Prefillers, w.link(), float64(w.splits.requests) / float64(max(w.splits.arrivals, 1))}
}

// withRole gives the nth replica of a precision its connector and role. Each precision has its share of the prefillers.
func (s *Scenario) withRole(d routing.Replica, n int) routing.Replica {
	if !s.Splits {
		return d
	}
	prefillers := s.Prefillers * s.BF16 / (s.BF16 + s.FP8)
	if d.Precision == routing.FP8 {
		prefillers = s.Prefillers - prefillers
	}
	d.Transfers = string(d.Precision)
	if n < prefillers {
		d.Role, d.Pool = routing.Prefill, d.Pool+"-prefill"
	} else if s.Prefillers > 0 {
		d.Role = routing.Decode
	}
	return d
}

// sendPrefill gives the prompt of a split call to its prefiller. If that refuses it, the decoder is to compute it.
func (w *world) sendPrefill(c *call) bool {
	placement, _ := c.ticket.Prefill().Placement()
	p, rest := w.byID[placement.Replica], c.Request
	c.ID, c.Output, c.placed = len(p.calls), 1, w.now
	if p.Submit(w.now, &c.Request) != nil {
		w.router.Finish(w.now, c.ticket.Prefill(), timing.Record{Outcome: timing.ClientError})
		c.Request = rest
		return false
	}
	c.rest, p.calls = &rest, append(p.calls, c)
	p.reschedule()
	return true
}

// handOver sends a call whose prompt has been computed on to its decoder.
func (w *world) handOver(c *call) {
	usage := timing.Usage{PromptTokens: c.Prompt, OutputTokens: 1, Exact: true}
	w.router.Finish(w.now, c.ticket.Prefill(), timing.Record{Outcome: timing.OK, Duration: w.now - c.placed, Usage: usage})
	c.Request, c.rest = *c.rest, nil
	c.Transferred = true
	w.send(c)
}
