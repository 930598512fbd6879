package routing

import (
	"fmt"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// flood offers one simulated replica 60 prompts of 2,000 tokens a second, which is over three times what it can prefill.
// It returns the answers a second that met both objectives, from 20 to 40 s after the start.
func (g *rig) flood(output, maxTokens int) float64 {
	const from, to = 20 * time.Second, 40 * time.Second
	type call struct {
		sim.Request
		ticket        *Ticket
		placed, first time.Duration
	}
	replica := sim.NewEngine(sim.Llama().BF16)
	var calls []*call
	send := func(ticket *Ticket) {
		c := &call{Request: sim.Request{ID: len(calls), Prompt: 2000, Output: output}, ticket: ticket, placed: g.now}
		calls = append(calls, c)
		if err := replica.Submit(g.now, &c.Request); err != nil {
			g.t.Fatal(err)
		}
	}
	met := 0
	for tick := 0; g.now < to; tick, g.now = tick+1, g.now+time.Second/60 {
		for event := range replica.Advance(g.now) {
			c := calls[event.Request.ID]
			if event.First {
				c.first = g.now
				g.Progress(g.now, c.ticket, 1)
			}
			if !event.Last {
				continue
			}
			r := timing.Record{Outcome: timing.OK, Usage: timing.Usage{PromptTokens: 2000, OutputTokens: output, Exact: true}, Events: output}
			r.TTFT, r.TPOT, r.Duration = c.first-c.placed, (g.now-c.first)/time.Duration(max(output-1, 1)), g.now-c.placed
			g.Finish(g.now, c.ticket, r)
			if g.now >= from && c.first-c.ticket.request.Arrival <= g.options.TTFT && r.TPOT <= g.options.TPOT {
				met++
			}
		}
		for i := tick % 15; i < len(calls); i += 15 {
			tokens, _ := replica.Progress(&calls[i].Request)
			g.Progress(g.now, calls[i].ticket, tokens)
		}
		for _, ticket := range g.Dispatch(g.now) {
			send(ticket)
		}
		q := g.prompt(2000)
		q.MaxTokens = maxTokens
		if ticket := g.submit(q); ticket.phase != queued {
			send(ticket)
		}
	}
	return float64(met) / seconds(to-from)
}

func TestGoodputRecoversSoonAfterAStartUnderOverload(t *testing.T) {
	for _, c := range []struct {
		output, maxTokens int
		lasting           float64 // the goodput once the load has lasted
	}{{100, 100, 11.3}, {100, 0, 11.3}, {10, 10, 13}, {1, 1, 16}} {
		goodput := newRig(t, Options{}, equal(1)...).flood(c.output, c.maxTokens)
		between(t, fmt.Sprintf("the goodput of %+v", c), goodput, 0.85*c.lasting, 1.1*c.lasting)
	}
}

func TestTheTimeOfAStepIsLearnedUnderOverload(t *testing.T) {
	const simulated = 0.0141 // seconds, for this batch
	g := newRig(t, Options{}, equal(1)...)
	g.flood(100, 100)
	between(t, "the step", g.replicas[0].curve.step(batch{60, 120_000}), 0.9*simulated, 1.1*simulated)
}

func TestOneTokenAnswersDoNotShortenTheMemoryOfAReplicasLoad(t *testing.T) {
	g := newRig(t, Options{}, equal(1)...)
	for i := range 1000 {
		q := g.prompt(100)
		if i%20 > 0 {
			q.Model, q.MaxTokens = "lora", 1
		}
		g.cancel(g.submit(q))
	}
	halfAnAnswer := assumedOutput * seconds(g.options.TPOT) / 2
	between(t, "the horizon", g.replicas[0].horizon, 0.9*halfAnAnswer, halfAnAnswer)
}
