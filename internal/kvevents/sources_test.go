package kvevents

import (
	"slices"
	"testing"
)

func TestPublishersAreOnTheReplicasOwnHost(t *testing.T) {
	for page, want := range map[string][]Source{
		`{"0":{"endpoint":"tcp://*:5557","replay_endpoint":"tcp://*:5600"}}`:    {{"gpu:5557", "gpu:5600"}},
		`{"1":{"endpoint":"tcp://*:5558"},"0":{"endpoint":"tcp://other:5557"}}`: {{"gpu:5557", ""}, {"gpu:5558", ""}},
		`{}`: nil, `<html>`: nil,
	} {
		got, err := Find(func(string) ([]byte, error) { return []byte(page), nil }, "gpu", 0, 1)
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%s gives %v and %v", page, got, err)
		}
	}
	if got, _ := Find(nil, "gpu", 5557, 2); !slices.Equal(got, []Source{{"gpu:5557", ""}, {"gpu:5558", ""}}) {
		t.Errorf("a port gives %v", got)
	}
	if _, err := Find(func(string) ([]byte, error) { return []byte(`{"0":{"endpoint":"ipc:///run/kv"}}`), nil }, "gpu", 0, 1); err == nil {
		t.Error("an endpoint that is no TCP port was taken")
	}
}
