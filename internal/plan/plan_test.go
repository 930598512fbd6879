package plan

import (
	"context"
	"errors"
	"reflect"
	"strings"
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

// uniform is unrelated requests of one size, so that no gain can come from choosing among them.
func uniform(t *testing.T, prompt, output int) *Scenario {
	s := scenario(t, "chat", 1000, 1, 1)
	for i := range s.Rows {
		s.Rows[i] = workload.Row{Arrival: s.Rows[i].Arrival, Prompt: prompt, Output: output}
	}
	return s
}

func run(t *testing.T, s *Scenario, rate float64) Result {
	t.Helper()
	r, err := s.Run(t.Context(), rate)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func capacity(t *testing.T, s *Scenario) Result {
	t.Helper()
	r, ok, err := s.Capacity(t.Context())
	if err != nil || !ok || r.Met < s.Attainment {
		t.Fatalf("%+v, %v, %v", r, ok, err)
	}
	return r
}

func TestRunIsRepeatable(t *testing.T) {
	s := scenario(t, "agents", 500, 2, 2)
	if a, b := run(t, s, 6), run(t, s, 6); !reflect.DeepEqual(a, b) || a.HitRate < 0.5 || a.Requests != 500 {
		t.Errorf("%+v\n%+v", a, b)
	}
}

func TestIdleFleetShowsTheProfilesLatency(t *testing.T) {
	s := uniform(t, 1000, 100)
	s.FP8 = 0
	// 5 ms to arrive, a step of 6.44 and a prefill of 29.2; then steps of 6.44 and 0.05 for the context.
	if r := run(t, s, 0.01); r.MedianTTFT < 40 || r.MedianTTFT > 41 || r.MeanTPOT < 6.4 || r.MeanTPOT > 6.7 || r.Met != 1 {
		t.Errorf("%+v", r)
	}
}

func TestCostOutdoesRoundRobin(t *testing.T) {
	s := scenario(t, "agents", 1000, 2, 2)
	ours := capacity(t, s)
	s.Routing.Policy = "round-robin"
	if theirs := capacity(t, s); ours.Rate < 1.5*theirs.Rate {
		t.Errorf("capacities are %v and %v", ours.Rate, theirs.Rate)
	}
}

func TestGoodputSurvivesOverload(t *testing.T) {
	limited := uniform(t, 500, 400)
	limited.Model.BF16.MaxSequences, limited.Model.FP8.MaxSequences = 16, 16
	for name, s := range map[string]*Scenario{"prefill": uniform(t, 8000, 100), "both": uniform(t, 3000, 400), "engine limit": limited} {
		s.Rows, s.Routing.QueueRequests = s.Rows[:900], 256
		peak := capacity(t, s)
		for range 4 { // long enough for a steady state
			last := s.Rows[len(s.Rows)-1].Arrival
			for _, row := range s.Rows {
				row.Arrival += last
				s.Rows = append(s.Rows, row)
			}
		}
		r := run(t, s, 10*peak.Rate)
		t.Logf("%s: goodput %.2f at capacity, %.2f at ten times that", name, peak.Goodput, r.Goodput)
		if r.Goodput < 0.9*peak.Goodput || r.Refused == 0 {
			t.Errorf("%s: %+v", name, r)
		}
	}
}

func TestSlowFP8BecomesOverflow(t *testing.T) {
	s := scenario(t, "documents", 1500, 2, 2)
	s.Model.FP8 = s.Model.BF16.Slower(1.5)
	if r := run(t, s, 1.5); r.FP8MinTokens != nil || r.FP8Share > 0.45 {
		t.Errorf("%+v", r)
	}
}

func TestSizeFindsTheSmallestFleet(t *testing.T) {
	s := uniform(t, 8000, 100)
	s.Rows = s.Rows[:200]
	fleets, err := s.Size(t.Context(), 8)
	if err != nil || len(fleets) < 3 {
		t.Fatal(fleets, err)
	}
	for _, f := range fleets {
		if f.BF16 == 0 || f.FP8 == 0 {
			s.BF16, s.FP8 = max(f.BF16-1, 0), max(f.FP8-1, 0)
			if f.Met < s.Attainment || run(t, s, 8).Met >= s.Attainment {
				t.Errorf("%+v is too small, or not the smallest", f)
			}
		}
	}
}

func TestUnreachableObjectiveIsExplained(t *testing.T) {
	s := uniform(t, 200_000, 10)
	results, err := s.Answer(t.Context(), AskCapacity, 0)
	report, text := NewReport(AskCapacity, "long", s), new(strings.Builder)
	report.Add("", s, results)
	if err := errors.Join(err, report.WriteTable(text)); err != nil {
		t.Fatal(err)
	}
	if report.Reached() || !strings.Contains(text.String(), "none") || !strings.Contains(text.String(), "1000 requests exceed") {
		t.Error(text)
	}
}

func TestBadScenarios(t *testing.T) {
	for want, change := range map[string]func(*Scenario){
		"two requests": func(s *Scenario) { s.Rows = s.Rows[:1] },
		"a fleet has":  func(s *Scenario) { s.BF16, s.FP8 = 0, 0 },
		"attainment":   func(s *Scenario) { s.Attainment = 90 },
		"objectives":   func(s *Scenario) { s.Routing.TPOT = 0 },
		"fastest":      func(s *Scenario) { s.Routing.Policy = "fastest" },
	} {
		s := uniform(t, 10, 10)
		change(s)
		if err := s.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", want, err)
		}
	}
	for _, rate := range []float64{1e-12, 1e9} {
		if _, err := uniform(t, 10, 10).Run(t.Context(), rate); err == nil {
			t.Errorf("a rate of %v was taken", rate)
		}
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := uniform(t, 10, 10).Run(ctx, 1); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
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
