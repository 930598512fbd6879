package record

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/capture"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

func TestACaptureHoldsWhatALargerFleetWouldHaveAnswered(t *testing.T) {
	const refused = `"model":"m","class":"batch","refused":true`
	for name, c := range map[string]struct {
		Request
		want string
	}{
		"answered":       {Request{Record: timing.Record{Outcome: timing.OK, Usage: timing.Usage{OutputTokens: 3}}}, `"model":"m","class":"batch","input_length":0,"output_length":3`},
		"a full queue":   {Request{Record: timing.Record{Outcome: timing.Rejected}, Reason: "queue_full"}, refused},
		"left the queue": {Request{Record: timing.Record{Outcome: timing.Cancelled}, Queued: time.Second}, refused},
		"left a replica": {Request{Record: timing.Record{Outcome: timing.Cancelled}, Queued: time.Second, Placement: routing.Placement{Replica: "a"}}, ""},
		"over a quota":   {Request{Record: timing.Record{Outcome: timing.Rejected}, Reason: "rate_limit_exceeded"}, ""},
	} {
		path := filepath.Join(t.TempDir(), "capture")
		w, err := capture.Open(path, capture.DefaultLimit, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		c.Model = "m"
		(&Recorder{Capture: w}).capture(&c.Request, Details{Batch: true})
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
		data, _ := os.ReadFile(path)
		if _, row, _ := strings.Cut(string(data), "\n"); !strings.Contains(row, c.want) || (row == "") != (c.want == "") {
			t.Errorf("%s: got %q", name, row)
		}
	}
}
