package sim

import (
	"slices"
	"testing"
	"time"
)

// prompt has 601 tokens, of which 600 are in six blocks of its own.
func prompt(name uint64) Request {
	r := Request{Prompt: 601, Output: 2, BlockSize: 100}
	for i := range uint64(6) {
		r.Blocks = append(r.Blocks, 10*name+i)
	}
	return r
}

func withHost(tokens int) *Engine {
	p := plain()
	p.HostTokens, p.Restore = tokens, 0.1
	return NewEngine(p)
}

func TestHostCacheRestoresWhatTheGPUEvicted(t *testing.T) {
	e := withHost(3000)
	serve(t, e, prompt(1))
	serve(t, e, prompt(2)) // leaves three blocks of the first on the GPU
	r, ttft, _ := serve(t, e, prompt(1))
	near(t, "TTFT", ttft, 300*0.1+10+1, 0.001)
	if s := e.Stats(); r.Cached != 600 || s.CacheHits != 300 || s.HostHits != 300 || s.HostQueries != 3*601-300 || s.KVUsage != 0 {
		t.Errorf("%d tokens were cached; %+v", r.Cached, s)
	}
}

func TestHostCacheDoesNotAddToTheGPUs(t *testing.T) {
	e := withHost(900)
	serve(t, e, prompt(1))
	serve(t, e, prompt(2))
	if r, _, _ := serve(t, e, prompt(1)); r.Cached != 300 {
		t.Errorf("%d tokens were cached, want the GPU's 300", r.Cached)
	}
}

func TestARestoreHoldsNoOneUpAndCanBeAborted(t *testing.T) {
	e := withHost(3000)
	serve(t, e, prompt(1))
	serve(t, e, prompt(2))
	start := e.now
	restored := submit(t, e, start, prompt(1))
	short := submit(t, e, start+time.Millisecond, Request{Prompt: 1, Output: 1})
	events := slices.Collect(e.Advance(start + 20*time.Millisecond))
	if len(events) != 1 || events[0].Request != short || events[0].At != start+12*time.Millisecond || e.Stats().Waiting != 1 {
		t.Errorf("got %+v and %+v", events, e.Stats())
	}
	e.Abort(e.now, restored)
	if _, busy := e.Next(); busy || e.Stats().KVUsage != 0 {
		t.Errorf("the engine is not idle: %+v", e.Stats())
	}
}
