package demo

import (
	"log/slog"
	"net"
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestBothPoliciesAnswerTheSameTraffic(t *testing.T) {
	var stacks []*Stack
	for _, policy := range []string{"cost", "round-robin"} {
		stack, err := Start(policy, AnyPort, AnyPort, slog.New(slog.DiscardHandler))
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

func TestOnlyAPortThatWasNotAskedForIsReplacedWhenTaken(t *testing.T) {
	taken, err := net.Listen("tcp", AnyPort)
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	other, err := listen("", taken.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	if _, err := Start("cost", AnyPort, taken.Addr().String(), slog.New(slog.DiscardHandler)); err == nil {
		t.Error("it started although the port that was asked for is taken")
	}
}

func TestAdmissionCuresTheCliff(t *testing.T) {
	crowds, err := Cliff(t.Context(), 1, 20, 60)
	if err != nil {
		t.Fatal(err)
	}
	var text strings.Builder
	if err := PrintCliff(&text, crowds); err != nil {
		t.Fatal(err)
	}
	few, many := crowds[0], crowds[1]
	if few.With.Rate != few.Without.Rate || many.With.Rate < 1.1*many.Without.Rate || many.With.Goodput < 1.5*many.Without.Goodput {
		t.Errorf("want no change for a few agents, and a clear gain for many:\n%s", &text)
	}
}
