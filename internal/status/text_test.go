package status_test

import (
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/routing"
)

func TestDecisionsNameWhatDecided(t *testing.T) {
	warm := routing.Candidate{Replica: "a", Cost: 1.5, Wait: 0.5, Decode: 1}
	cold := routing.Candidate{Replica: "b", Cost: 3.2, Prefill: 0.2, Decode: 1, Cache: 2}
	for want, candidates := range map[string][]routing.Candidate{
		"It was sent to no replica.": nil,
		"a was the only candidate.":  {warm},
		"a cost 1.70 s less than the next candidate, b, mostly for its prefix cache.": {warm, cold},
		"a and a cost about the same, and the first was chosen.":                      {warm, warm},
		"The policy round-robin chose a.":                                             {{Replica: "a", Cost: 4}, {Replica: "b", Cost: 5}},
	} {
		r := status.Request{Replica: "a", Policy: "round-robin", Attempts: min(1, len(candidates)), Candidates: candidates}
		r.Explain()
		if r.Decision != want || !strings.Contains(r.Text(), want) {
			t.Errorf("got %q, want %q", r.Decision, want)
		}
	}
}

func TestOthersTextCannotDriveATerminal(t *testing.T) {
	const hostile = "x\x1b[2J\t\n\u202e\xff"
	request := status.Request{ID: hostile, Model: hostile}
	fleet := status.Status{Replicas: []status.Replica{{Reason: hostile}}}
	for _, text := range []string{request.Text(), fleet.Text()} {
		if !strings.Contains(text, "x\ufffd[2J\ufffd\ufffd\ufffd\ufffd\n") || strings.ContainsAny(text, "\x1b\t\u202e") {
			t.Errorf("%q", text)
		}
	}
}
