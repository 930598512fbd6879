package dataset

import (
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/capture"
	"github.com/kvrouter/kvrouter/routing"
)

func TestACaptureKeepsTimesLengthsAndSharing(t *testing.T) {
	path, start := write(t, ""), time.Unix(1_700_000_000, 0)
	blocks := []routing.Block{{Hash: 987654321, End: 300}, {Hash: 987654322, End: 812}, {Hash: 987654323, End: 1200}}
	record := func(requests ...capture.Request) {
		w, err := capture.Open(path, capture.DefaultLimit, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		for _, r := range requests {
			w.Record(r)
		}
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
	}
	// The first to arrive ends last.
	record(capture.Request{Arrival: start.Add(time.Second), PromptTokens: 400, OutputTokens: 5, Blocks: blocks},
		capture.Request{Arrival: start, PromptTokens: 271, OutputTokens: 90, Blocks: blocks[:2]})
	data, _ := os.ReadFile(path)
	if strings.Contains(string(data), "98765432") {
		t.Errorf("the gateway's own hashes are in %s", data)
	}
	path = write(t, string(data)+`{"timestamp":17`) // as a crash leaves it
	rows, skipped, err := ReadTrace(path, 0)
	if err != nil || len(rows) != 2 || skipped != 1 {
		t.Fatalf("got %+v, %d, %v", rows, skipped, err)
	}
	a, b := rows[0], rows[1]
	if got := fmt.Sprint(a.Arrival, a.Prompt, a.Output, len(a.Blocks), b.Arrival, len(b.Blocks), b.BlockSize); got != "0s 271 90 1 1s 2 171" || a.Blocks[0] != b.Blocks[0] {
		t.Errorf("got %s from %+v", got, rows)
	}

	record(capture.Request{Arrival: start.Add(time.Minute), PromptTokens: 400, OutputTokens: 5, Blocks: blocks})
	if rows, skipped, err = ReadTrace(path, 0); err != nil || len(rows) != 3 || skipped != 0 || rows[2].Blocks[0] == rows[1].Blocks[0] {
		t.Errorf("after a restart, with a new key: %+v, %d, %v", rows, skipped, err)
	}
	if _, err := readAll(t, `{"kvrouter_capture":3}`); !strings.Contains(fmt.Sprint(err), "version 3") {
		t.Errorf("got %v", err)
	}
}
