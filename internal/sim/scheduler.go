package sim

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// batch sums up a step while it is being put together.
type batch struct {
	budget    int // tokens that the step may still compute
	decoders  int
	context   int     // summed over the decoders
	remaining int     // steps until the batch must change
	prefill   float64 // milliseconds
}

func (r *Request) decoding() bool { return r.computed == r.allocated }

// reusable returns the blocks that a cache could supply. The last token is always computed, since the next one comes from it.
func (r *Request) reusable() []uint64 {
	return r.Blocks[:min(len(r.Blocks), (r.Prompt+r.generated-1)/r.BlockSize)]
}

// schedule begins a run as vLLM begins a step: running requests first, then waiting ones in order of arrival.
func (e *Engine) schedule(start time.Duration) {
	b := e.decoders()
	preempted := b.decoders > e.cache.free()
	for ; b.decoders > e.cache.free(); b = e.decoders() {
		e.preemptNewest()
	}
	for _, r := range e.running {
		if !r.decoding() {
			e.prefill(r, &b)
		}
	}
	if !preempted {
		e.join(start, &b)
	}

	wake, waits := e.nextReady(start)
	switch {
	case len(e.running) > 0:
		steps := 1
		if !preempted && b.decoders == len(e.running) {
			steps = min(b.remaining, e.cache.free()/b.decoders)
		}
		p := &e.profile
		perToken := p.contextCost(b.decoders)
		first := p.Step + perToken*float64(b.context) + p.sequencesCost(b.decoders) + b.prefill
		e.run = newRun(start, steps, first*e.slowdown, perToken*float64(b.decoders)*e.slowdown)
		e.run.endAfter(wake)
	case waits:
		e.run = pause(start, wake)
	case len(e.waiting)+len(e.restoring) > 0: // the last running request was preempted
		e.schedule(start)
	default:
		e.run = run{}
	}
}

// join adds to the batch the requests whose restore has ended, and then waiting ones.
func (e *Engine) join(start time.Duration, b *batch) {
	begin := func(r *Request) {
		e.running = append(e.running, r)
		e.prefill(r, b)
	}
	for b.budget > 0 && len(e.restoring) > 0 && e.restoring[0].ready <= start {
		begin(e.restoring[0])
		e.restoring = slices.Delete(e.restoring, 0, 1)
	}
	for b.budget > 0 && len(e.running)+len(e.restoring) < e.profile.MaxSequences && len(e.waiting) > 0 {
		r := e.waiting[0]
		if r.ready > start || !e.admit(r, e.cache.free()-b.decoders) {
			return
		}
		e.waiting[0], e.waiting = nil, e.waiting[1:]
		if r.Transferred && !r.started {
			e.fetch(r, start)
			continue
		}
		restored := e.host.match(r.reusable()[len(r.shared):]) * r.BlockSize
		e.noteAdmission(r, start, restored)
		if restored == 0 {
			begin(r)
			continue
		}
		r.computed, r.ready = r.computed+restored, e.host.restore(start, restored)
		e.await(r)
	}
}

// await keeps an admitted request out of the batch until it is ready.
func (e *Engine) await(r *Request) {
	i, _ := slices.BinarySearchFunc(e.restoring, r.ready, func(other *Request, at time.Duration) int { return cmp.Or(cmp.Compare(other.ready, at), -1) })
	e.restoring = slices.Insert(e.restoring, i, r)
}

// fetch begins to copy a prompt from another engine, beside the engine's steps. The last token is computed again.
func (e *Engine) fetch(r *Request, now time.Duration) {
	tokens := r.Prompt - r.computed
	e.noteAdmission(r, now, 0)
	e.stats.Transferred += tokens
	e.linkFree = max(e.linkFree, now) + max(milliseconds(e.profile.Transfer*float64(tokens)), 1)
	r.computed, r.ready = r.Prompt-1, e.linkFree
	e.await(r)
}

// nextReady returns the first instant after start at which the passing of time lets a request join the batch.
func (e *Engine) nextReady(start time.Duration) (at time.Duration, found bool) {
	at = math.MaxInt64
	for _, queue := range [][]*Request{e.waiting, e.restoring} {
		if len(queue) > 0 && queue[0].ready > start {
			at, found = min(at, queue[0].ready), true
		}
	}
	return at, found
}

// decoders begins a batch with the requests that are past their prefill.
func (e *Engine) decoders() batch {
	b := batch{remaining: math.MaxInt}
	for _, r := range e.running {
		if r.decoding() {
			r.chunk = 1
			b.decoders++
			b.context += r.computed
			b.remaining = min(b.remaining, r.Output-r.generated)
		}
	}
	b.budget = e.profile.StepTokens - b.decoders
	return b
}

func (e *Engine) prefill(r *Request, b *batch) {
	r.chunk = min(r.allocated-r.computed, b.budget)
	b.budget -= r.chunk
	b.prefill += e.profile.prefillCost(r.computed, r.computed+r.chunk)
	e.share(r, r.computed+r.chunk)
}

// admit gives a request memory for all that it must compute before its next token, if that is within room.
func (e *Engine) admit(r *Request, room int) bool {
	tokens := r.Prompt + r.generated
	hits, held := e.cache.match(r.shared[:0], r.reusable())
	r.shared = hits[:0]
	if tokens-held > room {
		return false
	}
	for _, s := range hits {
		e.cache.pin(s)
	}
	r.shared = slices.Grow(hits, len(r.Blocks)-len(hits))
	r.computed, r.allocated = len(hits)*r.BlockSize, tokens
	e.cache.take(r.allocated - r.computed)
	return true
}

// noteAdmission counts a request's first admission; one that follows a preemption is no cache hit.
func (e *Engine) noteAdmission(r *Request, now time.Duration, restored int) {
	if r.started {
		return
	}
	r.started, r.Admitted, r.Cached = true, now, r.computed+restored
	if !e.profile.NoPrefixCache {
		e.stats.CacheQueries += r.Prompt
		e.stats.CacheHits += r.computed
	}
	if e.profile.HostTokens > 0 {
		e.stats.HostQueries += r.Prompt - r.computed
		e.stats.HostHits += restored
	}
}

// share lets others reuse the request's full blocks up to a position.
func (e *Engine) share(r *Request, position int) {
	for _, id := range r.Blocks[len(r.shared):min(len(r.Blocks), position/r.BlockSize)] {
		r.shared = append(r.shared, e.cache.share(id, r.BlockSize))
	}
	if e.watcher != nil {
		e.watcher.Stored(r, len(r.shared))
	}
}

func (e *Engine) preemptNewest() {
	last := len(e.running) - 1
	r := e.running[last]
	e.running = e.running[:last]
	e.release(r)
	e.waiting = slices.Insert(e.waiting, 0, r)
	e.stats.Preemptions++
}

// release frees a request's memory from its end, so that the end of a prefix is evicted before its start.
func (e *Engine) release(r *Request) {
	e.share(r, max(r.computed, len(r.shared)*r.BlockSize))
	e.host.store(r.Blocks[:len(r.shared)], r.BlockSize)
	e.cache.give(r.allocated - len(r.shared)*r.BlockSize)
	for _, s := range slices.Backward(r.shared) {
		e.cache.unpin(s)
	}
	r.shared, r.computed, r.allocated, r.chunk = nil, 0, 0, 0
}

// interrupt applies the steps that have ended, and makes the one under way a run of its own.
func (e *Engine) interrupt() {
	if done := e.run.doneBy(e.now); done > 0 {
		e.complete(done)
		e.run = newRun(e.run.endOf(done), 1, e.run.first+e.run.growth*float64(done), 0)
	}
	e.run.endAfter(e.now)
}

// complete applies the run's first steps.
func (e *Engine) complete(steps int) {
	end, kept := e.run.endOf(steps), e.running[:0]
	for _, r := range e.running {
		if r.decoding() {
			r.allocated += steps
			e.cache.take(steps)
		}
	}
	for _, r := range e.running {
		r.computed += r.chunk * steps
		if r.decoding() {
			first := r.generated == 0
			r.generated, r.lastToken = r.generated+steps, end
			last := r.generated == r.Output
			if first || last {
				e.events = append(e.events, Event{At: end, Request: r, First: first, Last: last})
			}
			if last {
				e.release(r)
				continue
			}
		}
		kept = append(kept, r)
	}
	clear(e.running[len(kept):])
	e.running = kept
}
