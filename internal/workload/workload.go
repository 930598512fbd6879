// Package workload describes traffic without its text, generates typical kinds of it, and renders it as prose.
package workload

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// Row is one request.
type Row struct {
	Arrival time.Duration // since the start of the trace
	Prompt  int           // tokens
	Output  int           // tokens

	// Blocks names the prompt's content, BlockSize tokens an id. An id stands for its block and all before it.
	// The last block may be cut short by Prompt; whatever the ids do not cover is shared with no other row.
	// Rows may share the slice's memory, so it is read-only.
	Blocks    []uint64
	BlockSize int

	Duration time.Duration // from the arrival to the end of the answer; 0 when unknown

	Model string // empty when the data does not say
	Batch bool   // its tenant waits behind interactive ones

	Session int // equal for the turns of one conversation; 0 when there is none
}

// End is when the answer ended. Where the data does not say, it is estimated from the answer's length.
func (r Row) End() time.Duration {
	return r.Arrival + cmp.Or(r.Duration, time.Duration(r.Output)*usualTPOT)
}

// Options adjusts a generated workload. A zero field takes the workload's own default.
type Options struct {
	Seed       uint64
	Requests   int
	Rate       float64 // mean requests a second, once the first sessions have run their course
	MaxContext int     // no row's prompt plus output is longer
}

const (
	minContext  = 256
	maxRequests = 10_000_000
	// A short trace is spread over this long by default, so that its sessions still have later turns.
	minSpan   = 5 * time.Minute
	usualTPOT = 30 * time.Millisecond
)

// Names lists the workloads that Generate knows.
func Names() []string {
	var names []string
	for _, k := range kinds() {
		names = append(names, k.name)
	}
	return names
}

// Generate returns a workload's rows in order of arrival. Equal arguments give equal rows.
func Generate(name string, options Options) ([]Row, error) {
	i := slices.Index(Names(), name)
	if i < 0 {
		return nil, fmt.Errorf("unknown workload %q: choose from %s", name, strings.Join(Names(), ", "))
	}
	k := kinds()[i]
	requests := cmp.Or(options.Requests, k.defaults.Requests)
	rate := cmp.Or(options.Rate, min(k.defaults.Rate, float64(requests)/minSpan.Seconds()))
	limit := cmp.Or(options.MaxContext, k.defaults.MaxContext)
	switch {
	case requests < 0 || requests > maxRequests:
		return nil, fmt.Errorf("a generated workload has 1 to %d requests, not %d", maxRequests, requests)
	case !(rate >= 1e-3 && rate <= 1e5):
		return nil, fmt.Errorf("a generated workload has 0.001 to 100000 requests a second, not %v", rate)
	case limit < minContext:
		return nil, fmt.Errorf("a generated workload needs a context of at least %d tokens, not %d", minContext, limit)
	}

	g := &generator{Rand: rand.New(rand.NewPCG(options.Seed, uint64(i))), blockSize: k.blockSize, limit: limit}
	session := k.sessions(g)
	// Sessions begin as a Poisson process, paced by their mean length so far.
	// They go on beginning up to the last row that is kept, so that the load does not tail off.
	start, end, made := time.Duration(0), time.Duration(math.MaxInt64), 0
	for sessions := 1; start < end; sessions++ {
		before := len(g.rows)
		session(start)
		made += len(g.rows) - before
		if len(g.rows) > requests+requests/4 {
			end = g.keepEarliest(requests)
		}
		start += seconds(g.ExpFloat64() * float64(made) / float64(sessions) / rate)
	}
	g.keepEarliest(requests)
	return g.rows, nil
}

// generator holds what the sessions of one workload share.
type generator struct {
	*rand.Rand
	blockSize, limit int

	rows     []Row
	sessions int
}

// keepEarliest drops all but the first n rows to arrive, and returns the last one's arrival.
func (g *generator) keepEarliest(n int) time.Duration {
	slices.SortStableFunc(g.rows, func(a, b Row) int { return cmp.Compare(a.Arrival, b.Arrival) })
	g.rows = g.rows[:n]
	return g.rows[n-1].Arrival
}

// length draws a log-normal number of tokens, the shape that measured prompts and answers have.
func (g *generator) length(median int, sigma float64, most int) int {
	return max(1, min(most, int(float64(median)*math.Exp(sigma*g.NormFloat64()))))
}

// pause draws the time from a request to its follow-up: the answer is written, and then thought about.
func (g *generator) pause(output int, thought time.Duration) time.Duration {
	return time.Duration(output)*usualTPOT + seconds(thought.Seconds()*math.Exp(0.8*g.NormFloat64()))
}

// texts makes n shared texts, each of whole blocks and at most half the context.
func (g *generator) texts(n, median int, sigma float64) []thread {
	texts := make([]thread, n)
	for i := range texts {
		tokens := g.length(median, sigma, g.limit/2)
		g.grow(&texts[i], tokens-tokens%g.blockSize)
	}
	return texts
}

// popular returns a function that draws one of the texts, the k-th in proportion to 1/k^skew.
func (g *generator) popular(texts []thread, skew float64) func() thread {
	cumulative, sum := make([]float64, len(texts)), 0.0
	for k := range texts {
		sum += math.Pow(float64(k+1), -skew)
		cumulative[k] = sum
	}
	return func() thread {
		k, _ := slices.BinarySearch(cumulative, g.Float64()*sum)
		return g.branch(texts[k])
	}
}

// thread is a text that only grows.
type thread struct {
	tokens  int
	blocks  []uint64
	session int
}

// branch begins a session with t's text. A last block that is not full is not shared.
func (g *generator) branch(t thread) thread {
	g.sessions++
	full := t.tokens / g.blockSize
	b := thread{tokens: full * g.blockSize, blocks: t.blocks[:full:full], session: g.sessions}
	g.grow(&b, t.tokens-b.tokens)
	return b
}

func (g *generator) grow(t *thread, tokens int) {
	t.tokens += tokens
	for len(t.blocks)*g.blockSize < t.tokens {
		t.blocks = append(t.blocks, g.Uint64())
	}
}

// ask adds a question to t, emits the request and adds its answer. It reports false, and does nothing, if they do not fit.
func (g *generator) ask(t *thread, at time.Duration, question, answer int) bool {
	if t.tokens+question+answer > g.limit {
		return false
	}
	g.grow(t, question)
	g.rows = append(g.rows, Row{
		Arrival: at, Prompt: t.tokens, Output: answer,
		Blocks: slices.Clip(t.blocks), BlockSize: g.blockSize, Session: t.session,
	})
	g.grow(t, answer)
	return true
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
