package replay

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/dataset"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	// maxStreams bounds a run without a concurrency limit, below the ports that one address offers.
	maxStreams = 20_000
	// lookahead is how many requests are built before they are due.
	lookahead = 64
	// heartbeat is how often a run checks that it is getting the CPU.
	heartbeat = 25 * time.Millisecond
)

var errRefused = errors.New("the run cannot go on")

// job is a conversation with its first request ready.
type job struct {
	*conversation
	first request
	at    time.Duration // since the start of the run

	// Generated rows that share a session are its turns.
	session, turn int
	after, done   chan struct{}
}

// run is one pass of a Bench under one Load.
type run struct {
	*Bench
	load     Load
	planned  int // rows; 0 when only the duration ends the run
	salt     string
	progress func()
	tally    *tally
	abort    context.CancelCauseFunc
}

// Planned is the number of rows that a run sends, or 0 if its duration decides.
func (b *Bench) Planned(load Load) int {
	switch {
	case load.Agents > 0:
		return 0
	case b.options.NoRepeat || b.options.Rows == 0 && (load.Duration == 0 || load.Speed > 0):
		return b.Data.Rows
	default:
		return b.options.Rows
	}
}

// Run sends the data and calls progress, if not nil, as each row ends. When ctx ends, it returns the results so far.
func (b *Bench) Run(ctx context.Context, load Load, progress func()) (*Result, error) {
	if load.Agents > 0 {
		return b.runAgents(ctx, load, progress)
	}
	if b.options.Warmups > 0 && !b.warmed {
		b.warmed = true
		unexported := *b
		unexported.options.Metrics = nil
		warmups, err := unexported.run(ctx, Load{Concurrency: load.Concurrency}, b.options.Warmups, nil)
		if err != nil {
			return nil, err
		}
		b.warn(warmups.Failed > 0, "warmup_failed", "%d warm-up requests failed", warmups.Failed)
	}
	return b.run(ctx, load, b.Planned(load), progress)
}

func (b *Bench) run(parent context.Context, load Load, rows int, progress func()) (*Result, error) {
	ctx, abort := context.WithCancelCause(parent)
	defer abort(nil)
	r := &run{Bench: b, load: load, planned: rows, salt: rand.Text(), progress: progress, tally: newTally(b.options), abort: abort}

	var background sync.WaitGroup
	jobs, primed := make(chan job, lookahead), make(chan struct{})
	background.Go(func() { r.produce(ctx, jobs, sync.OnceFunc(func() { close(primed) })) })
	<-primed
	background.Go(func() { r.watchClock(ctx) })
	r.tally.start = time.Now()
	r.dispatch(ctx, jobs)
	elapsed, cause := time.Since(r.tally.start), context.Cause(ctx)
	abort(nil)
	background.Wait()
	if errors.Is(cause, errRefused) {
		return nil, cause
	}
	if r.tally.rows == 0 && parent.Err() == nil {
		return nil, UsageError(fmt.Sprintf("no request fell due (%v): raise --duration", load))
	}
	return r.result(elapsed, parent.Err() != nil), nil
}

// produce builds each row's first request ahead of its time. It calls primed once it is ahead.
func (r *run) produce(ctx context.Context, jobs chan<- job, primed func()) {
	defer close(jobs)
	defer primed()
	schedule := r.load.schedule(r.options.Seed, r.planned)
	// When a trace starts over, it leaves its mean gap.
	period := r.Data.span + r.Data.span/time.Duration(max(1, r.Data.Rows-1))
	for pass, index := 0, 0; ; pass++ {
		sessions := map[int]job{}
		for row, err := range r.rows(ctx) {
			if err != nil {
				r.abort(fmt.Errorf("%w: %w", errRefused, err))
				return
			}
			c := &conversation{row: row, bench: r.Bench, index: index, pass: pass}
			if !r.options.WarmCache {
				c.salt = fmt.Sprint(r.salt, pass)
			}
			j := job{conversation: c, first: c.request(0, ""), at: schedule(row.Arrival + time.Duration(pass)*period), session: index}
			if row.Session != 0 {
				if last, ok := sessions[row.Session]; ok {
					j.session, j.turn, j.after = last.session, last.turn+1, last.done
				}
				j.done = make(chan struct{})
				sessions[row.Session] = job{session: j.session, turn: j.turn, done: j.done}
			}
			if index == lookahead {
				primed()
			}
			select {
			case jobs <- j:
			case <-ctx.Done():
				return
			}
			if index++; index == r.planned {
				return
			}
		}
	}
}

// dispatch starts each job when it is due and a slot is free, and waits for them all.
func (r *run) dispatch(ctx context.Context, jobs <-chan job) {
	var running sync.WaitGroup
	defer running.Wait()
	start, slots := r.tally.start, make(chan struct{}, cmp.Or(r.load.Concurrency, maxStreams))
	free := start // when the last wait for a slot ended
	for j := range jobs {
		due := start.Add(j.at)
		if r.load.Duration > 0 && j.at >= r.load.Duration {
			sleep(ctx, time.Until(start.Add(r.load.Duration))) // the pause is part of the load, so it counts in the throughput
			return
		}
		if !sleep(ctx, time.Until(due)) {
			return
		}
		select {
		case slots <- struct{}{}:
		default:
			slots <- struct{}{} // a stream ends when ctx does
			free = time.Now()
		}
		if !r.load.scheduled() {
			due = time.Now()
		}
		if ctx.Err() != nil || r.load.Duration > 0 && due.Sub(start) >= r.load.Duration {
			return
		}
		queued := max(0, free.Sub(due))
		running.Go(func() {
			defer func() { <-slots }()
			r.tally.begin(queued, time.Since(due)-queued, j.pass > 0 && r.Data.Format != dataset.Generated || r.Data.duplicates[j.index])
			r.converse(ctx, j, due)
		})
	}
}

// converse sends a row's turns. A later turn is due when the one before it ends.
func (r *run) converse(ctx context.Context, j job, due time.Time) {
	if j.done != nil {
		defer close(j.done)
	}
	if j.after != nil && r.load.Speed == 0 {
		select {
		case <-j.after:
		default:
			<-j.after
			due = time.Now()
		}
	}
	for turn, next := 0, j.first; ; turn++ {
		last := turn == j.turns()-1
		r.tally.open()
		reply := r.client.stream(ctx, next, due, r.options.Timeout, !last || r.options.Detailed)
		if advice := r.client.explain(reply.err); advice != nil && r.tally.untried() {
			r.abort(fmt.Errorf("%w: %w", errRefused, advice))
		}
		r.tally.close(next, reply, due, j.session, j.turn+turn+1)
		if r.options.Metrics != nil {
			r.export(next, reply)
		}
		if reply.Outcome == timing.Failed {
			r.tally.skip(j.turns() - 1 - turn)
		}
		if last || reply.Outcome != timing.OK {
			break
		}
		next = j.request(turn+1, string(unescape(reply.text)))
		due = time.Now()
	}
	if r.progress != nil {
		r.progress()
	}
}

// watchClock notes how late this process wakes. A starved client reads tokens late, whatever its schedule.
func (r *run) watchClock(ctx context.Context) {
	for before := time.Now(); sleep(ctx, heartbeat); before = time.Now() {
		r.tally.late(time.Since(before) - heartbeat)
	}
}
