// Package logqueue puts a queue before a log, so that no caller waits for a full pipe or a slow disk.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxLines  = 4096 // A line that finds this many waiting is dropped.
	flushTime = time.Second
)

// Log is a logger whose lines are written in order by another goroutine, which runs only while some wait.
type Log struct {
	*slog.Logger
	queue *queue
}

// Wrap puts a queue before the logger. If it has one already, the Log shares that.
func Wrap(logger *slog.Logger) Log {
	if h, ok := logger.Handler().(handler); ok {
		return Log{logger, h.queue}
	}
	q := &queue{root: logger.Handler()}
	return Log{slog.New(handler{q.root, q}), q}
}

// Dropped counts the lines that found the queue full, or could not be written.
func (l Log) Dropped() int64 { return l.queue.dropped.Load() }

// Flush waits until every line has been written, but for no more than a second.
func (l Log) Flush() {
	l.queue.mu.Lock()
	emptied := l.queue.emptied
	l.queue.mu.Unlock()
	if emptied == nil {
		return
	}
	select {
	case <-emptied:
	case <-time.After(flushTime):
	}
}

type handler struct {
	slog.Handler
	queue *queue
}

func (h handler) Handle(ctx context.Context, r slog.Record) error {
	h.queue.add(line{ctx, h.Handler, r.Clone()})
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.queue}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.queue}
}

type line struct {
	ctx    context.Context
	to     slog.Handler
	record slog.Record
}

type queue struct {
	root    slog.Handler
	dropped atomic.Int64
	told    int64 // how many dropped lines the log itself has been told of; only the writer uses it

	mu      sync.Mutex
	lines   []line
	emptied chan struct{} // nil unless the writer runs
}

func (q *queue) add(l line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) >= maxLines {
		q.dropped.Add(1)
		return
	}
	q.lines = append(q.lines, l)
	if q.emptied == nil {
		q.emptied = make(chan struct{})
		go q.write()
	}
}

// take returns the waiting lines. If there are none, the writer must end.
func (q *queue) take() (lines []line) {
	q.mu.Lock()
	defer q.mu.Unlock()
	lines, q.lines = q.lines, nil
	if lines == nil {
		close(q.emptied)
		q.emptied = nil
	}
	return lines
}

func (q *queue) write() {
	for lines := q.take(); lines != nil; lines = q.take() {
		for _, l := range lines {
			if l.to.Handle(l.ctx, l.record) != nil {
				q.dropped.Add(1)
			}
		}
		q.tellOfDropped()
	}
}

func (q *queue) tellOfDropped() {
	dropped := q.dropped.Load()
	if dropped == q.told {
		return
	}
	r := slog.NewRecord(time.Now(), slog.LevelWarn, "the log did not take every line", 0)
	r.AddAttrs(slog.Int64("dropped", dropped-q.told))
	if q.root.Handle(context.Background(), r) == nil {
		q.told = dropped
	}
}
