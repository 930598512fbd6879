package logqueue

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestABlockedLogKeepsItsOldestLinesAndCountsTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		log := Wrap(slog.New(slog.NewTextHandler(w, nil)))
		log.Info("first")
		synctest.Wait()
		for i := range maxLines + 7 {
			Wrap(log.With("part", "a")).Info("line", "n", i)
		}
		start := time.Now()
		if log.Flush(); time.Since(start) != flushTime || log.Dropped() != 7 {
			t.Errorf("Flush took %v, and %d lines were dropped", time.Since(start), log.Dropped())
		}
		go func() { log.Flush(); w.Close() }()
		text, _ := io.ReadAll(r)
		if !strings.Contains(string(text), "dropped=7\n") || !strings.HasSuffix(string(text), fmt.Sprintf("part=a n=%d\n", maxLines-1)) {
			t.Errorf("the log ends with %q", text[len(text)-200:])
		}
	})
}

func TestLinesThatCannotBeWrittenAreCounted(t *testing.T) {
	r, w := io.Pipe()
	r.Close()
	log := Wrap(slog.New(slog.NewTextHandler(w, nil)))
	log.Info("one")
	log.Debug("below the level")
	log.Warn("two")
	if log.Flush(); log.Dropped() != 2 {
		t.Errorf("%d lines were dropped, want 2", log.Dropped())
	}
}
