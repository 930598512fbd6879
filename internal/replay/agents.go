package replay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/agents"
	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// gatherConversations reads the data into memory, for a closed loop.
func (b *Bench) gatherConversations(context.Context) error {
	traffic, err := b.source.Load(dataset.Selection{Rows: b.options.Rows, Output: b.options.OutputTokens})
	if err == nil {
		err = traffic.Converse(b.client.MaxModelLen)
	}
	if err != nil {
		return err
	}
	d, renamed := &b.Data, 0
	d.Total, d.Rows, d.Skipped, d.Unused = traffic.Total, traffic.Total-traffic.Skipped, traffic.Skipped, traffic.Unused
	b.conversations = traffic.Conversations
	for _, c := range b.conversations {
		d.Requests += c.Turns()
		for _, turn := range c {
			d.input.add(float64(turn.Prompt))
			d.output.add(float64(turn.Output))
			renamed += count(turn.Model != "" && !b.client.modelGiven && !b.keepsModel(dataset.Item{Row: turn.Row}))
		}
	}
	for _, note := range traffic.Notes {
		b.warn(true, "rows_changed", "%s", note)
	}
	b.warn(renamed > 0, "model_replaced", "%d rows name a model that the server lacks, and go to %q", renamed, b.client.Model)
	return nil
}

// answeredTurn is a turn that has ended, in whatever way.
type answeredTurn struct {
	*agents.Turn
	sent  request
	reply reply
	lag   time.Duration
}

// runAgents is Run in a closed loop. Turns that are open at the end are cancelled.
func (b *Bench) runAgents(parent context.Context, load Load, progress func()) (*Result, error) {
	ctx, abort := context.WithCancelCause(parent)
	defer abort(nil)
	r := &run{Bench: b, load: load, salt: rand.Text(), progress: progress, tally: newTally(b.options), abort: abort}
	options := load.loop()
	options.Seed, options.Met = b.options.Seed, b.options.Goodput.met
	loop := agents.New(b.conversations, options)

	var background sync.WaitGroup
	background.Go(func() { r.watchClock(ctx) })
	r.tally.start = time.Now()
	end := r.play(ctx, loop)
	background.Wait()
	if cause := context.Cause(ctx); errors.Is(cause, errRefused) {
		return nil, cause
	}
	if r.tally.completed+r.tally.failed == 0 && parent.Err() == nil {
		return nil, UsageError(fmt.Sprintf("no turn ended after the warm-up (%v): raise --duration", load))
	}
	result := r.result(max(0, end-options.Warmup()), parent.Err() != nil)
	result.Agents, result.MaxConcurrency = loop.Summary(end), &load.Agents
	result.Attainment = &result.Agents.Met
	return result, nil
}

// play sends each turn as it falls due, until the duration is over or ctx ends. It returns when that was.
func (r *run) play(ctx context.Context, loop *agents.Loop) (end time.Duration) {
	answers, open, anyOK := make(chan answeredTurn), 0, false
	settle := func(a answeredTurn) {
		open, anyOK = open-1, anyOK || a.reply.Outcome == timing.OK
		if advice := r.client.explain(a.reply.err); advice != nil && !anyOK {
			r.abort(fmt.Errorf("%w: %w", errRefused, advice))
		}
		r.note(a, loop.End(a.Turn, a.reply.Record))
	}
	for index := 0; ctx.Err() == nil; {
		due, more := loop.Next()
		select {
		case <-time.After(time.Until(r.tally.start.Add(due))):
			if !more {
				r.abort(nil)
				break
			}
			turn, i := loop.Take(), index
			open, index = open+1, index+1
			go func() { answers <- r.send(ctx, turn, i) }()
		case a := <-answers:
			settle(a)
		case <-ctx.Done():
		}
	}
	end = min(time.Since(r.tally.start), r.load.Duration)
	for open > 0 {
		settle(<-answers)
	}
	return end
}

func (r *run) send(ctx context.Context, turn *agents.Turn, index int) answeredTurn {
	c := &conversation{row: row{Item: dataset.Item{Row: turn.Row}}, bench: r.Bench, index: index}
	if !r.options.WarmCache {
		c.salt = r.salt
	}
	due, sent := r.tally.start.Add(turn.Arrival), c.request(0, "")
	lag := time.Since(due)
	r.tally.open()
	return answeredTurn{turn, sent, r.client.stream(ctx, sent, due, r.options.Timeout, r.options.Detailed), lag}
}

func (r *run) note(a answeredTurn, measured bool) {
	if r.progress != nil {
		r.progress()
	}
	if !measured {
		r.tally.discard()
		return
	}
	if a.reply.Outcome != timing.Cancelled {
		r.tally.begin(0, a.lag, false)
	}
	r.tally.close(a.sent, a.reply, r.tally.start.Add(a.Arrival), a.Session, a.Number)
	if r.options.Metrics != nil {
		r.export(a.sent, a.reply)
	}
}
