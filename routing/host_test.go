package routing

import (
	"slices"
	"testing"
	"time"
)

func withHostCache(declared bool, tokens int) []Replica {
	fleet := smallCaches(2)
	fleet[0].HostCache, fleet[0].HostKVTokens = declared, tokens
	return fleet
}

func (g *rig) serveOn(id string, q Request) {
	q.Only = []string{id}
	g.serve(q, 1)
}

func TestAPromptThatLeftTheGPUIsRestoredFromTheHostCache(t *testing.T) {
	for name, c := range map[string]struct {
		fleet    []Replica
		hostHits float64
		cached   int
	}{
		"without one":       {fleet: withHostCache(false, 0)},
		"too small":         {fleet: withHostCache(true, 150_000)},
		"of a known size":   {fleet: withHostCache(true, 300_000), cached: turnTokens},
		"of unknown size":   {fleet: withHostCache(true, 0), cached: turnTokens},
		"shown by its hits": {fleet: withHostCache(false, 0), hostHits: 16, cached: turnTokens},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, Options{}, c.fleet...)
			g.Observe(0, "0", Signals{HostHits: known(c.hostHits)})
			q := g.prompt(turnTokens)
			g.serveOn("0", q)
			for range 10 {
				g.serveOn("0", g.prompt(turnTokens))
			}
			p := g.serve(g.extend(q, 100), 1)
			between(t, "cached tokens", p.CachedTokens, c.cached, c.cached+100)
			if c.cached > 0 {
				between(t, "the restore over a prefill", p.Candidates[0].Prefill/p.Candidates[1].Prefill, 0.03, 0.3)
			}
		})
	}
}

func TestAHostCachesSizeIsLearnedFromRepliesOrCounters(t *testing.T) {
	const holds = 15 // conversations
	for name, c := range map[string]struct {
		reported  int
		inReplies bool
	}{"replies": {0, true}, "counters": {0, false}, "reported too large": {900_000, true}, "reported too small": {120_000, true}} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, Options{NoAdmission: true}, withHostCache(true, c.reported)[0])
			conversations := g.prompts(30, turnTokens)
			var recent []int
			var hits, queries float64
			for range 600 {
				i := g.random.IntN(len(conversations))
				ticket := g.submit(conversations[i])
				r := g.record(ticket, 1)
				if at := slices.Index(recent, i); at >= 0 {
					r.CachedTokens, recent = turnTokens, slices.Delete(recent, at, at+1)
				}
				recent = append([]int{i}, recent[:min(len(recent), holds-1)]...)
				hits, queries, r.CachedKnown = hits+float64(r.CachedTokens), queries+turnTokens, c.inReplies
				g.complete(ticket, r)
				g.now += time.Second
				g.Observe(g.now, "0", Signals{CacheHits: known(0), HostHits: known(hits), CacheQueries: known(queries)})
			}
			between(t, "the size", g.Status(g.now)[0].HostTokens, holds*turnTokens*8/10, holds*turnTokens*12/10)
		})
	}
}

func TestUnexpectedHitsAloneDoNotMakeAHostCache(t *testing.T) {
	g := newRig(t, Options{NoAdmission: true}, smallCaches(1)...)
	conversations := g.converse(8, asItIs)
	ticket := g.submit(g.extend(conversations[0], 10))
	r := g.record(ticket, 1)
	r.CachedKnown, r.CachedTokens = true, turnTokens
	g.complete(ticket, r)
	between(t, "the host cache", g.Status(g.now)[0].HostTokens, 0, 0)
}
