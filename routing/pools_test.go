package routing

import (
	"errors"
	"testing"
	"time"
)

func inPools(names ...string) (fleet []Replica) {
	for _, name := range names {
		p := replicaOf(name, BF16)
		p.Pool = name
		fleet = append(fleet, p)
	}
	return fleet
}

func TestAPreferredPoolYieldsOnlyToAllowedOnesAndOnlyInTime(t *testing.T) {
	g := newRig(t, Options{ReplicaConcurrency: 1}, inPools("other", "stable", "canary")...)
	q := g.prompt(100)
	q.Pools, q.PreferPools, q.PreferUntil = []string{"stable", "canary"}, []string{"canary"}, time.Second
	if got := g.placed(g.submit(q)).Pool; got != "canary" {
		t.Errorf("the first went to %s", got)
	}
	second := g.submit(q)
	if len(g.Dispatch(900*time.Millisecond)) > 0 {
		t.Error("the second did not wait for its pool")
	}
	g.now = time.Second
	if g.Dispatch(g.now); g.placed(second).Pool != "stable" {
		t.Errorf("the second went to %s", g.placed(second).Pool)
	}
	q.NoWait = true
	if _, err := g.Submit(g.now, q); !errors.Is(err, ErrQueueFull) || g.Queued() > 0 {
		t.Errorf("one that may not wait got %v, and %d are queued", err, g.Queued())
	}
}

func TestAnotherPolicyIsComparedWithCost(t *testing.T) {
	g := newRig(t, Options{Policy: "round-robin", CompareWithCost: true}, equal(4)...)
	q := g.prompt(20_000)
	first := g.serve(q, 10)
	if first.ByCost.Replica != first.Replica {
		t.Errorf("among equal replicas, cost would have left %s for %s", first.Replica, first.ByCost.Replica)
	}
	second := g.serve(g.extend(q, 100), 10)
	if by := second.ByCost; second.Replica == first.Replica || by.Replica != first.Replica || by.CachedTokens < 19_000 || by.PredictedTTFT >= second.PredictedTTFT {
		t.Errorf("after a turn on %s, the next was placed thus: %+v", first.Replica, second)
	}
}

func TestACopyLeavesAConversationWhereItIs(t *testing.T) {
	g := newRig(t, Options{}, inPools("stable", "mirror")...)
	q := g.prompt(20_000)
	q.Pools = []string{"stable"}
	g.serve(q, 10)
	copied := q
	copied.Pools, copied.Copy = []string{"mirror"}, true
	g.serve(copied, 10)
	if before := g.submit(g.extend(q, 100)).before.replica; before == nil || before.ID != "stable" {
		t.Errorf("the next turn follows one on %+v", before)
	}
}
