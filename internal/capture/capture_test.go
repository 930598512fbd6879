package capture

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// stuck is a disk that takes nothing until it is released.
type stuck struct {
	bytes.Buffer
	release chan struct{}
}

func (s *stuck) Write(p []byte) (int, error) { <-s.release; return s.Buffer.Write(p) }
func (s *stuck) Close() error                { return nil }

func TestASlowDiskDropsRowsAndSaysSo(t *testing.T) {
	disk := &stuck{release: make(chan struct{})}
	w := start(disk, DefaultLimit, slog.New(slog.DiscardHandler))
	for range 2 * queueLength {
		w.Record(Request{Arrival: time.Unix(1, 0), PromptTokens: 1, OutputTokens: 1})
	}
	close(disk.release)
	if err := w.Close(); err != nil || !strings.Contains(disk.String(), `"dropped"`) {
		t.Errorf("no mark in %d bytes; %v", disk.Len(), err)
	}
	w.Record(Request{})
}

func TestTheFileIsBoundedAcrossRestarts(t *testing.T) {
	path := filepath.Join(t.TempDir(), "capture")
	for range 3 {
		w, err := Open(path, 1000, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		for range 8 {
			w.Record(Request{Arrival: time.Unix(1, 0), PromptTokens: 1, OutputTokens: 1})
		}
		if err := w.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if data, _ := os.ReadFile(path); len(data) > 1000 || len(data) < 900 || !bytes.HasSuffix(data, []byte("}\n")) {
		t.Errorf("got %d bytes: %s", len(data), data)
	}
}

func TestAnotherFileIsLeftAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "notes")
	if err := os.WriteFile(path, []byte("mine"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Open(path, DefaultLimit, slog.New(slog.DiscardHandler))
	if data, _ := os.ReadFile(path); err == nil || string(data) != "mine" {
		t.Errorf("got %q, %v", data, err)
	}
}
