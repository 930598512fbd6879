package main

import (
	"bytes"
	"os"
	"testing"
)

func TestCommittedDashboardsAreCurrent(t *testing.T) {
	for _, b := range boards() {
		want, err := b.json()
		if err != nil {
			t.Fatal(err)
		}
		if got, err := os.ReadFile("../dashboards/" + b.name + ".json"); !bytes.Equal(got, want) {
			t.Errorf("%s is out of date (%v); run `go run . ../dashboards`", b.name, err)
		}
	}
}
