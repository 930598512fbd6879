package routing

import (
	"testing"
	"time"
)

func TestARequestStaysTimelyForAsLongAsItsOwnObjectiveAllows(t *testing.T) {
	g := newRig(t, Options{ReplicaConcurrency: 1}, equal(1)...)
	running, hurried, patient := g.submit(g.prompt(100)), g.prompt(100), g.prompt(100)
	hurried.TTFT, patient.TTFT = time.Second, time.Minute
	g.submit(hurried)
	want := g.submit(patient)
	g.now = 2 * time.Second
	g.cancel(running)
	if placed := g.Dispatch(g.now); len(placed) != 1 || placed[0] != want {
		t.Error("the opening did not go to the request that can still meet its objective")
	}
}
