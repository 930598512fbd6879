package routing

import (
	"fmt"
	"runtime"
	"testing"
)

// busy is a fleet with a trusted fit, full shadows, and streams running on every replica.
func busy(t testing.TB, policy string, replicas int) (*rig, Request) {
	g := newRig(t, Options{Policy: "round-robin"}, equal(replicas)...)
	shared := g.prompt(50_000)
	g.train(200)
	for range 6 * replicas {
		g.serve(g.extend(shared, 70_000), 100)
	}
	for range 32 * replicas {
		g.stream(g.prompt(1000))
	}
	if err := g.Configure(Options{Policy: policy}); err != nil {
		t.Fatal(err)
	}
	return g, shared
}

// cycle takes a request from Submit to Finish, with new content after the first blocks.
func (g *rig) cycle(q Request, keep int) {
	for i := keep; i < len(q.Blocks); i++ {
		q.Blocks[i].Hash++
	}
	g.serve(q, 100)
}

func BenchmarkRequest(b *testing.B) {
	for _, replicas := range []int{8, 256} {
		for _, policy := range []string{"cost", "cache-aware"} {
			for _, tokens := range []int{256, 100_000} {
				b.Run(fmt.Sprintf("replicas=%d/policy=%s/tokens=%d", replicas, policy, tokens), func(b *testing.B) {
					g, shared := busy(b, policy, replicas)
					q, keep := g.prompt(tokens), 0
					if tokens > 50_000 {
						q, keep = g.extend(shared, tokens-50_000), len(shared.Blocks)
					}
					b.ReportAllocs()
					for b.Loop() {
						g.cycle(q, keep)
					}
				})
			}
		}
	}
}

func BenchmarkFullShadow(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for _, tokens := range []int{10, 10_000} {
		b.Run(fmt.Sprint("tokens=", tokens), func(b *testing.B) {
			before, g := heap(), newRig(b, Options{}, equal(1)...)
			q := g.prompt(tokens)
			for b.Loop() {
				g.cycle(q, 0)
			}
			b.ReportMetric((heap()-before)/1024, "KiB/replica")
			runtime.KeepAlive(g)
		})
	}
}

func TestARequestAllocatesLittle(t *testing.T) {
	g, _ := busy(t, "cost", 8)
	q := g.prompt(256)
	// The ticket, its candidates, and the new run with its hashes.
	between(t, "allocations", testing.AllocsPerRun(200, func() { g.cycle(q, 0) }), 0, 4)
}
