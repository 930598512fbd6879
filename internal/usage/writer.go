package usage

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/config"
)

const (
	flushInterval = 250 * time.Millisecond
	// maxUnwritten bounds the records that wait for a disk which is full or slow, in bytes. It holds about 130,000.
	maxUnwritten = 32 << 20
	// A failure is logged again after this long.
	complaintInterval = time.Minute
)

// Health says whether records reach the disk.
type Health struct {
	Err  error // why the last write failed
	Lost int64 // records for which there was no room
}

// Writer appends records to files. Add never waits for the disk.
type Writer struct {
	logger *slog.Logger

	mu        sync.Mutex
	settings  config.Usage
	added     []byte
	unwritten int // bytes, including those that Run has taken
	health    Health

	// These belong to Run.
	files      files
	taken      []byte
	complained time.Time
}

// Open makes the folder and the first file, so that a wrong folder shows at the start. Origin is the id of this process.
// Nothing is written until Run.
func Open(settings config.Usage, origin string, logger *slog.Logger) (*Writer, error) {
	w := &Writer{logger: logger, settings: settings, files: files{dir: settings.Dir, origin: origin}}
	err := w.files.begin(time.Now())
	if err != nil && !isFull(err) {
		return nil, fmt.Errorf("usage.dir cannot be used: %w", err)
	}
	w.note(err)
	return w, nil
}

// Configure changes how files rotate and expire. The folder stays.
func (w *Writer) Configure(settings config.Usage) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.settings = settings
}

// Add takes a record.
func (w *Writer) Add(r *Record) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.unwritten >= maxUnwritten {
		w.health.Lost++
		return
	}
	before := len(w.added)
	w.added = r.appendLine(w.added)
	w.unwritten += len(w.added) - before
}

// Health returns the state of writing.
func (w *Writer) Health() Health {
	w.mu.Lock()
	defer w.mu.Unlock()
	health := w.health
	if health.Err == nil && w.unwritten >= maxUnwritten {
		health.Err = os.ErrDeadlineExceeded // The disk hangs, so no write has failed.
	}
	return health
}

// Run writes records until ctx ends, and then writes the last of them.
func (w *Writer) Run(ctx context.Context) {
	ticker := time.NewTicker(flushInterval)
	defer ticker.Stop()
	for ended := false; !ended; {
		select {
		case <-ctx.Done():
			ended = true
		case <-ticker.C:
		}
		w.flush()
	}
	if err := w.files.end(); err != nil || len(w.taken) > 0 {
		w.logger.Error("the last usage records may be lost", "unwritten", bytes.Count(w.taken, newline), "error", err)
	}
}

func (w *Writer) flush() {
	w.mu.Lock()
	settings := w.settings
	if len(w.taken) == 0 {
		w.taken, w.added = w.added, w.taken
	} else {
		w.taken, w.added = append(w.taken, w.added...), w.added[:0]
	}
	w.mu.Unlock()

	now := time.Now()
	if len(w.taken) > 0 {
		written, err := w.files.write(now, w.taken, settings.FileSize)
		w.taken = w.taken[:copy(w.taken, w.taken[written:])]
		w.mu.Lock()
		w.unwritten -= written
		w.mu.Unlock()
		w.note(err)
	}
	if err := w.files.expire(now, settings.Keep); err != nil {
		w.logger.Warn("old usage records cannot be deleted", "error", err)
	}
}

// note takes the result of a write.
func (w *Writer) note(err error) {
	w.mu.Lock()
	before := w.health
	w.health.Err = err
	w.mu.Unlock()
	switch {
	case err != nil && time.Since(w.complained) >= complaintInterval:
		w.complained = time.Now()
		w.logger.Error("usage records cannot be written; requests go on, and their records wait in memory", "error", err, "lost", before.Lost)
	case err == nil && before.Err != nil:
		w.complained = time.Time{}
		w.logger.Info("usage records are written again", "lost", before.Lost)
	}
}
