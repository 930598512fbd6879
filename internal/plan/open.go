package plan

import (
	"fmt"
	"math"
	"time"
)

// openLoop sends rows at their own times, scaled to a rate. The trace repeats as often as needed.
type openLoop struct {
	tally
	scenario       *Scenario
	rate           float64
	requests, sent int
	allowedMisses  int // after more, the run is given up
	due            time.Duration
}

func newOpenLoop(s *Scenario, rate, attainment float64) (*openLoop, error) {
	requests := max(float64(len(s.Rows)), math.Ceil(rate*minSpan*s.Routing.TTFT.Seconds()))
	if !(rate > 0) || requests/rate > maxSpan.Seconds() || requests > max(maxRequests, float64(len(s.Rows))) {
		return nil, fmt.Errorf("cannot simulate %v requests a second: a run holds at most %d requests and 20 years", rate, maxRequests)
	}
	return &openLoop{
		tally:    tally{ttft: s.Routing.TTFT, tpot: s.Routing.TPOT},
		scenario: s, rate: rate, requests: int(requests), allowedMisses: int((1-attainment)*requests + 1e-6),
	}, nil
}

func (o *openLoop) next() time.Duration { return o.due }

func (o *openLoop) take() *call {
	rows := o.scenario.Rows
	c := &call{Request: forEngine(&rows[o.sent%len(rows)], o.sent/len(rows)), serial: o.sent, batch: rows[o.sent%len(rows)].Batch}
	o.sent++
	if o.sent == o.requests {
		o.due = never
		return c
	}
	lap, row := o.sent/len(rows), &rows[o.sent%len(rows)]
	requestsBefore := float64(lap*len(rows)) + (row.Arrival-rows[0].Arrival).Seconds()*o.scenario.OwnRate()
	o.due = time.Duration(requestsBefore / o.rate * float64(time.Second))
	return c
}

func (o *openLoop) over(time.Duration) bool {
	return o.met+o.missed == o.requests || o.missed > o.allowedMisses
}

func (o *openLoop) result(w *world) Result {
	r := w.result()
	r.Rate, r.Requests = o.rate, o.requests
	if o.met+o.missed == o.requests {
		o.fill(&r, float64(o.requests)/o.rate)
		r.Goodput = o.rate * float64(o.met) / float64(o.requests)
	}
	return r
}
