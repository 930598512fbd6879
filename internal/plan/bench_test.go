package plan

import (
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/workload"
	"github.com/kvrouter/kvrouter/routing"
)

func scenario(t testing.TB, name string, requests, bf16, fp8 int) *Scenario {
	t.Helper()
	rows, err := workload.Generate(name, workload.Options{Requests: requests})
	if err != nil {
		t.Fatal(err)
	}
	s := &Scenario{Rows: rows, Model: sim.Llama(), BF16: bf16, FP8: fp8, Attainment: 0.9, Routing: routing.Options{TTFT: 5 * time.Second, TPOT: 50 * time.Millisecond}}
	if err := s.Validate(); err != nil {
		t.Fatal(err)
	}
	return s
}

func BenchmarkRun(b *testing.B) {
	for _, c := range []struct {
		name string
		rate float64
	}{{"chat", 1600}, {"agents", 60}, {"tenants", 250}} {
		b.Run(c.name, func(b *testing.B) {
			s := scenario(b, c.name, 0, 16, 16)
			for b.Loop() {
				if _, err := s.Run(b.Context(), c.rate); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
