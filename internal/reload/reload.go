// Package reload says when a configuration file is to be read again.
package reload

import (
	"bytes"
	"context"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	quiet = 100 * time.Millisecond // after an event, so that a file is not read half written
	poll  = 5 * time.Second        // for file systems and links that give no events
)

// Watch signals on SIGHUP, and whenever the content at path changes, unless path is empty. Call it before the first read.
// It watches the folder, since editors and Kubernetes replace a file rather than write to it.
func Watch(path string, logger *slog.Logger) (changes <-chan struct{}, stop func()) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	w := &watcher{path: path, hangups: hangups, changes: make(chan struct{}, 1)}
	ctx, cancel := context.WithCancel(context.Background())
	w.changed()
	if w.content != nil {
		if err := w.listen(ctx); err != nil {
			logger.Warn("changes of the configuration file will be seen only every 5 s", "error", err)
		}
	}
	go w.run(ctx)
	return w.changes, func() { cancel(); signal.Stop(hangups) }
}

type watcher struct {
	path    string
	content []byte
	hangups <-chan os.Signal
	events  <-chan fsnotify.Event
	lost    <-chan error
	changes chan struct{}
}

func (w *watcher) listen(ctx context.Context) error {
	folder, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = folder.Close() })
	w.events, w.lost = folder.Events, folder.Errors
	return folder.Add(filepath.Dir(w.path))
}

func (w *watcher) run(ctx context.Context) {
	look := time.NewTimer(poll)
	defer look.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-w.lost: // events were lost; the next poll finds any change
		case event := <-w.events:
			// Other files, such as a log, may change all the time. Kubernetes swaps a link named ..data.
			if name := filepath.Base(event.Name); name == filepath.Base(w.path) || name == "..data" {
				look.Reset(quiet)
			}
		case <-w.hangups:
			w.changed()
			w.signal()
		case <-look.C:
			look.Reset(poll)
			if w.changed() {
				w.signal()
			}
		}
	}
}

// changed reads the file, unless it is something that can be read only once, such as a pipe.
func (w *watcher) changed() bool {
	if info, err := os.Stat(w.path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	content, err := os.ReadFile(w.path)
	if err != nil || w.content != nil && bytes.Equal(content, w.content) {
		return false
	}
	w.content = content
	return true
}

func (w *watcher) signal() {
	select {
	case w.changes <- struct{}{}:
	default:
	}
}
