package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/kvrouter/kvrouter/bench/internal/rig"
	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

func TestAHealthyReplicaLosesNothingAndADeadOneAll(t *testing.T) {
	r, err := replica.Start("127.0.0.1:0", replica.Options{Speed: 1000, Script: recite})
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	p := plan{requests: 100, rate: 10_000}
	if got := p.send(t.Context(), r.URL(), r); got.count[correct]+got.count[left] != p.requests {
		t.Errorf("healthy: %+v", got)
	}
	r.Fail()
	if got := p.send(t.Context(), r.URL(), r); got.count[failed] != p.requests {
		t.Errorf("dead: %+v", got)
	}
}

func TestEachCorruptionIsCaught(t *testing.T) {
	want := replica.Answer{Text: "a b", FinishReason: "length", PromptTokens: 5, OutputTokens: 2}
	for name, spoil := range map[string]func(*rig.Reply){
		"token repeated":  func(r *rig.Reply) { r.Text = "a a b" },
		"finished twice":  func(r *rig.Reply) { r.FinishReason += "length" },
		"second id":       func(r *rig.Reply) { r.IDs++ },
		"usage of a part": func(r *rig.Reply) { r.Usage = &rig.Tokens{Prompt: 6, Output: 1} },
		"no usage":        func(r *rig.Reply) { r.Usage = nil },
	} {
		got := rig.Reply{Text: "a b", FinishReason: "length", IDs: 1, Usage: &rig.Tokens{Prompt: 5, Output: 2}}
		spoil(&got)
		if (request{wantsUsage: true}).check(got, want) == nil {
			t.Errorf("%s passes", name)
		}
	}
}

func TestTurnThatLosesOrRepeatsAnEventIsCaught(t *testing.T) {
	for i := 1; i < 40; i += 2 {
		turn, _ := plan{}.draw(i).(turn)
		whole, err := recite(turn.path, turn.body)
		if err != nil {
			t.Fatal(err)
		}
		at := slices.IndexFunc(whole.Parts, func(event string) bool { return strings.Contains(event, "東") })
		if at < 0 {
			continue
		}
		for _, copies := range []int{0, 2} {
			stream := strings.Join(whole.Parts[:at], "") + strings.Repeat(whole.Parts[at], copies) + strings.Join(whole.Parts[at+1:], "")
			if got, _ := turn.check(stream); got != corrupted {
				t.Errorf("this passes:\n%s", stream)
			}
		}
	}
}
