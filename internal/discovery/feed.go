package discovery

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/config"
)

var errSilent = errors.New("it has not answered")

// setupError is an error that someone has to correct, as opposed to an outage. Each new one is worth a line in the log.
type setupError struct{ error }

// Feed runs a source, and keeps its last good list.
type Feed struct {
	stop     context.CancelFunc
	answered chan struct{}
	logger   *slog.Logger
	changed  func()

	mu        sync.Mutex
	endpoints []Endpoint
	err       error
}

// Follow runs source until ctx ends or Stop is called. The inherited list stands until the source gives its own.
// changed is called after each change of the list, and must not block.
func Follow(ctx context.Context, source Source, inherited []Endpoint, logger *slog.Logger, changed func()) *Feed {
	f := &Feed{answered: make(chan struct{}), logger: logger, changed: changed, endpoints: inherited, err: errSilent}
	ctx, f.stop = context.WithCancel(ctx)
	answer := sync.OnceFunc(func() { close(f.answered) })
	go source.Run(ctx, func(endpoints []Endpoint, err error) {
		if ctx.Err() == nil {
			f.take(endpoints, err)
			answer()
		}
	})
	return f
}

func (f *Feed) take(endpoints []Endpoint, err error) {
	f.mu.Lock()
	before, changed := f.err, err == nil && !slices.Equal(endpoints, f.endpoints)
	f.err = err
	if changed {
		f.endpoints = endpoints
	}
	f.mu.Unlock()

	failing := before != nil && !errors.Is(before, errSilent)
	switch {
	case err == nil && failing:
		f.logger.Info("discovery works again", "replicas", len(endpoints))
	case err != nil && (!failing || errors.As(err, new(setupError)) && err.Error() != before.Error()):
		f.logger.Warn("discovery fails; the last good list stays", "error", err)
	}
	if err == nil && len(endpoints) == 0 && (changed || before != nil) {
		f.logger.Info("discovery finds no replica")
	}
	if changed {
		f.changed()
	}
}

// Answered closes once the source has first given a list or an error.
func (f *Feed) Answered() <-chan struct{} { return f.answered }

// Latest returns the last good list, which must not be changed, and why it may be out of date.
func (f *Feed) Latest() ([]Endpoint, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.endpoints, f.err
}

// Stop ends the source.
func (f *Feed) Stop() { f.stop() }

// Once returns the first answer of a pool's source.
func Once(ctx context.Context, pool config.Pool, timeout time.Duration) ([]Endpoint, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	quiet := slog.New(slog.DiscardHandler)
	f := Follow(ctx, New(pool, quiet), nil, quiet, func() {})
	select {
	case <-f.answered:
	case <-ctx.Done():
	}
	return f.Latest()
}
