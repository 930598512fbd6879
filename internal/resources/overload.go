package resources

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// ErrOverloaded marks a failed call that says nothing of the server, because the gateway's own host explains it.
var ErrOverloaded = errors.New("the gateway itself lacks descriptors, ports, memory or CPU")

// Attribute makes a call to a server, and adds ErrOverloaded to its error if the host explains that:
// the system had no descriptor, port or memory for it, or it timed out while this process was not being run.
func Attribute(call func() error) error {
	pauses := watchPauses()
	err := call()
	if paused := pauses.stop(); err != nil && (exhausted(err) || paused && timedOut(err)) {
		return fmt.Errorf("%w: %w", ErrOverloaded, err)
	}
	return err
}

func exhausted(err error) bool {
	if _, lookup := errors.AsType[*net.DNSError](err); lookup { // The resolver hides the system's error.
		var file *os.File
		if file, err = os.Open(os.DevNull); err == nil {
			_ = file.Close()
		}
	}
	errno, _ := errors.AsType[syscall.Errno](err)
	return slices.Contains([]syscall.Errno{syscall.EMFILE, syscall.ENFILE, syscall.ENOBUFS, syscall.ENOMEM, syscall.EADDRNOTAVAIL}, errno)
}

func timedOut(err error) bool {
	var slow interface{ Timeout() bool }
	return errors.As(err, &slow) && slow.Timeout()
}

// pauseTick is how often a pauseWatch looks at the clock. Most calls end before its first look.
const pauseTick = 100 * time.Millisecond

// pauseWatch measures how long the process is not run, by how late its timer fires.
type pauseWatch struct {
	mu          sync.Mutex
	timer       *time.Timer // nil once it has stopped
	start, last time.Time
	paused      time.Duration
}

func watchPauses() *pauseWatch {
	now := time.Now()
	w := &pauseWatch{start: now, last: now}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(pauseTick, w.tick)
	return w
}

func (w *pauseWatch) tick() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.look(time.Now())
		w.timer.Reset(pauseTick)
	}
}

func (w *pauseWatch) look(now time.Time) {
	w.paused, w.last = w.paused+max(0, now.Sub(w.last)-pauseTick), now
}

// stop reports whether the process was paused for over a quarter of the time.
func (w *pauseWatch) stop() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
	w.look(time.Now())
	return w.paused > w.last.Sub(w.start)/4
}
