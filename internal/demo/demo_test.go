package demo

import (
	"log/slog"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestBothPoliciesAnswerTheSameTrafficThoughThePortIsTaken(t *testing.T) {
	taken, err := net.Listen("tcp", AnyPort)
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	var stacks []*Stack
	for _, policy := range []string{"cost", "round-robin"} {
		stack, err := Start(policy, taken.Addr().String(), taken.Addr().String(), slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		defer stack.Close()
		stacks = append(stacks, stack)
	}
	rows, err := Traffic(1, 100*time.Millisecond)
	if err != nil {
		t.Fatal(err)
	}
	runs, err := Compare(t.Context(), rows, stacks...)
	if err != nil {
		t.Fatal(err)
	}
	if a, b := runs[0], runs[1]; a.InputTokens != b.InputTokens || a.OutputTokens != b.OutputTokens {
		t.Errorf("tokens in %d and %d, out %d and %d", a.InputTokens, b.InputTokens, a.OutputTokens, b.OutputTokens)
	}
	var text strings.Builder
	if err := Print(&text, runs); err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{`Policy +cost +round-robin\n`, `answered +6 of 6 +6 of 6\n`, `on BF16 +\d+% +\d+%\n`} {
		if !regexp.MustCompile(want).MatchString(text.String()) {
			t.Errorf("no %q in:\n%s", want, &text)
		}
	}
}
