package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
	"github.com/kvrouter/kvrouter/internal/workload"
)

const (
	patience     = time.Minute
	mostExamples = 5
)

type verdict int

const (
	correct   verdict = iota
	left              // the client hung up on purpose
	failed            // the client saw an error
	corrupted         // the reply looked whole and was wrong
)

type tally struct {
	count    map[verdict]int
	examples []string
	longest  time.Duration
	lag      time.Duration // the most that a request was sent late
}

// send offers the requests at a steady rate, whatever becomes of them. The reference replica gives each right answer.
func (p plan) send(ctx context.Context, url string, reference *replica.Replica) (t tally) {
	t.count = map[verdict]int{}
	client := rig.NewClient()
	defer client.CloseIdleConnections()
	var mu sync.Mutex
	var open sync.WaitGroup
	start := time.Now()
	for i := range p.requests {
		due := start.Add(time.Duration(i) * time.Second / time.Duration(p.rate))
		if !rig.Wait(ctx, due) {
			break
		}
		open.Go(func() {
			sent := time.Now()
			verdict, err := p.draw(i).try(ctx, client, url, reference)
			mu.Lock()
			defer mu.Unlock()
			t.longest, t.lag = max(t.longest, time.Since(sent)), max(t.lag, sent.Sub(due))
			t.count[verdict]++
			if err != nil && t.count[verdict] <= mostExamples {
				t.examples = append(t.examples, fmt.Sprintf("request %d, sent at %.2f s: %v", i, sent.Sub(start).Seconds(), err))
			}
		})
	}
	open.Wait()
	return t
}

// trial is a request that knows its right answer.
type trial interface {
	try(ctx context.Context, client *http.Client, url string, reference *replica.Replica) (verdict, error)
}

// draw returns the i-th request. Every other one is an agent's turn.
func (p plan) draw(i int) trial {
	if i%2 == 1 {
		return newTurn(rand.New(rand.NewPCG(p.seed, uint64(i))))
	}
	return newRequest(p.seed, i)
}

type request struct {
	path       string
	body       []byte
	wantsUsage bool
	leaves     bool // after the first text
}

// newRequest draws a plain request: a short question under one of 64 system prompts, in one of the API's forms.
func newRequest(seed uint64, i int) request {
	random := rand.New(rand.NewPCG(seed, uint64(i)))
	prose := workload.Prose{Seed: seed}
	system := prose.Text(workload.Row{Prompt: 200, Blocks: []uint64{random.Uint64N(64)}, BlockSize: 200}, 0)
	question := prose.Text(workload.Row{Prompt: 10 + random.IntN(50)}, i)

	r := request{path: rig.Chat, leaves: random.IntN(100) == 0}
	r.body = fmt.Appendf(nil, `{"model":%q,"max_tokens":%d,`, sim.Llama().Name, 1+random.IntN(24))
	if random.IntN(4) == 0 {
		r.path, r.body = rig.Completions, fmt.Appendf(r.body, `"prompt":%q`, system+"\n"+question)
	} else {
		r.body = fmt.Appendf(r.body, `"messages":[{"role":"system","content":%q},{"role":"user","content":%q}]`, system, question)
	}
	if random.IntN(5) == 0 {
		r.body = append(r.body, `,"stop":[". "]`...)
	}
	switch form := random.IntN(10); {
	case form == 0:
		r.wantsUsage, r.leaves = true, false
	case form < 5:
		r.body = append(r.body, `,"stream":true`...)
	default:
		r.wantsUsage, r.body = true, append(r.body, `,"stream":true,"stream_options":{"include_usage":true}`...)
	}
	r.body = append(r.body, '}')
	return r
}

func (r request) try(ctx context.Context, client *http.Client, url string, reference *replica.Replica) (verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	gone := false
	got, err := rig.Post(ctx, client, url+r.path, r.body, func(string, time.Time) {
		gone = r.leaves
		if gone {
			cancel()
		}
	})
	if gone {
		return left, nil
	} else if err != nil {
		return failed, err
	}
	want, err := reference.Answer(r.body)
	if err != nil {
		return failed, err
	}
	if err := r.check(got, want); err != nil {
		return corrupted, err
	}
	return correct, nil
}

func (r request) check(got rig.Reply, want replica.Answer) error {
	tokens := rig.Tokens{Prompt: want.PromptTokens, Output: want.OutputTokens}
	switch {
	case got.Text != want.Text:
		return fmt.Errorf("the text is %q, not %q", got.Text, want.Text)
	case got.FinishReason != want.FinishReason:
		return fmt.Errorf("the finish reason is %q, not %q", got.FinishReason, want.FinishReason)
	case got.IDs != 1:
		return fmt.Errorf("the reply has %d ids", got.IDs)
	case !r.wantsUsage && got.Usage != nil:
		return fmt.Errorf("usage %+v came unasked", got.Usage)
	case r.wantsUsage && (got.Usage == nil || *got.Usage != tokens):
		return fmt.Errorf("usage is %+v, not %+v", got.Usage, tokens)
	}
	return nil
}
