package replay

import (
	"cmp"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	sampleSize = 1000 // requests kept for charts and intervals
	maxPools   = 16
	// lengthTolerance is how far a generated prompt may miss its length.
	lengthTolerance = 0.02
)

// totals are the figures of the requests that succeeded, over all or in one pool.
type totals struct {
	completed, input, output, cached int
	cacheKnown                       bool
	ttft, tpot                       distribution
}

func (t *totals) add(r timing.Record) {
	t.completed++
	t.input += r.PromptTokens
	t.output += r.OutputTokens
	t.cached += r.CachedTokens
	t.cacheKnown = t.cacheKnown || r.CachedKnown
	if r.Events > 0 {
		t.ttft.add(ms(r.TTFT))
	}
	if r.Events > 1 {
		t.tpot.add(ms(r.TPOT))
	}
}

func (t *totals) hitRate() *float64 {
	if !t.cacheKnown || t.input == 0 {
		return nil
	}
	return new(float64(t.cached) / float64(t.input))
}

// tally gathers a run's figures in bounded memory, unless every request is to be kept.
type tally struct {
	options Options
	start   time.Time

	mu sync.Mutex
	totals
	pools                        map[string]*totals
	itl, e2el, answer, lag, wait distribution
	perSecond                    map[int]float64 // output tokens
	sample                       reservoir[Request]
	requests                     []Request

	rows, repeated, queued, active, peak  int
	good, failed, cancelled, inStream     int
	chunks, noUsage, offLength, reasoning int
	several, unanswered, unsent           int
	short, shortAsked, shortGot           int
	firstError, firstInStream             string
}

func newTally(options Options) *tally {
	return &tally{options: options, pools: map[string]*totals{}, perSecond: map[int]float64{}}
}

// begin notes a row that waited for a slot, and then started late by lag.
func (t *tally) begin(wait, lag time.Duration, repeat bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rows++
	t.repeated += count(repeat)
	t.queued += count(wait > 0)
	t.wait.add(ms(wait))
	t.lag.add(ms(lag))
}

func (t *tally) late(lag time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lag.add(ms(lag))
}

func (t *tally) open() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.active++
	t.peak = max(t.peak, t.active)
}

// discard notes the end of a request that is not measured.
func (t *tally) discard() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.active--
}

// skip notes turns that are not sent, since the one before failed.
func (t *tally) skip(turns int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unsent += turns
}

// untried reports whether no request has succeeded yet.
func (t *tally) untried() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.completed == 0
}

func (t *tally) close(sent request, r reply, due time.Time, conversation, turn int) {
	detail := Request{
		Conversation: conversation, Turn: turn, Outcome: r.Outcome, Pool: r.pool, Replica: r.replica,
		Start: due.Sub(t.start).Seconds(), TTFT: ms(r.TTFT), TPOT: ms(r.TPOT), E2EL: ms(r.Duration),
		PromptTokens: r.PromptTokens, OutputTokens: r.OutputTokens,
	}
	if r.CachedKnown {
		detail.CachedTokens = new(r.CachedTokens)
	}
	if r.err != nil {
		detail.Error = r.err.Error()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.active--
	switch r.Outcome {
	case timing.OK:
		t.succeed(sent, r, due.Sub(t.start))
		t.sample.offer(detail, sampleSize)
	case timing.Cancelled:
		t.cancelled++
	default:
		t.failed++
		if errors.Is(r.err, errInStream) {
			t.inStream++
			t.firstInStream = cmp.Or(t.firstInStream, detail.Error)
		} else {
			t.firstError = cmp.Or(t.firstError, detail.Error)
		}
	}
	if t.options.Detailed {
		detail.Gaps, detail.Text = r.gaps, string(unescape(r.text))
		t.requests = append(t.requests, detail)
	}
}

func (t *tally) succeed(sent request, r reply, start time.Duration) {
	t.add(r.Record)
	if r.pool != "" && t.pools[r.pool] == nil && len(t.pools) < maxPools {
		t.pools[r.pool] = &totals{}
	}
	if pool := t.pools[r.pool]; pool != nil {
		pool.add(r.Record)
	}
	t.e2el.add(ms(r.Duration))
	if r.Answer > 0 {
		t.answer.add(ms(r.Answer))
	}
	if r.Events > 0 {
		at, tokens := start+r.TTFT, float64(r.OutputTokens)/float64(r.Events)
		t.perSecond[int(at/time.Second)] += tokens
		for _, gap := range r.gaps {
			at += gap
			t.perSecond[int(at/time.Second)] += tokens
			t.itl.add(ms(gap))
		}
	}
	t.chunks += r.Events
	if r.Events+r.textless >= r.OutputTokens { // each token had a chunk, though some had no text
		t.chunks += max(0, r.OutputTokens-r.Events)
	}
	t.good += count(t.options.Goodput.met(r.Record))
	t.reasoning += count(r.Answer > r.TTFT)
	t.noUsage += count(!r.Exact)
	t.offLength += count(r.Exact && sent.input > 0 && math.Abs(float64(r.PromptTokens-sent.input)) > max(1, lengthTolerance*float64(sent.input)))
	t.several += count(r.finishes > 1)
	t.unanswered += count(r.Answer < r.TTFT)
	if r.OutputTokens < sent.output && (r.Exact || r.finishes > 0 && !r.atLimit) {
		t.short++
		t.shortAsked += sent.output
		t.shortGot += r.OutputTokens
	}
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}
