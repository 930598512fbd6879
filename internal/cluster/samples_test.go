package cluster

import (
	"slices"
	"testing"
)

func TestTheSampleOfSpendingIsRead(t *testing.T) {
	r, e := newRecorder(t), sample(t, "traffic-v1-spent.json")
	e.millis = 2
	if err := listenerOf(r).take(e); err != nil {
		t.Fatal(err)
	}
	if want := []Spend{{"A", "search", "2030-01-31", 100, 900}}; !slices.Equal(r.spent, want) || r.arrivals != 3 {
		t.Errorf("got %v and %d arrivals", r.spent, r.arrivals)
	}
}

func TestTheSampleOfRunningRequestsIsRead(t *testing.T) {
	r, e := newRecorder(t), sample(t, "traffic-v1-running.json")
	e.millis = 2
	if err := listenerOf(r).take(e); err != nil {
		t.Fatal(err)
	}
	if s := r.replica(); s.InFlight != 1 || s.Backlog != 0 {
		t.Errorf("the replica has %+v", s)
	}
}
