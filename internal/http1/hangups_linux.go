//go:build amd64 || arm64

package http1

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Hangups sees peers close their connections, with one goroutine for all and without reading from any.
// The zero value is ready, and starts at its first use.
type Hangups struct {
	mu      sync.Mutex
	poller  *os.File
	fd      int
	closed  bool
	serial  int32 // tells a socket from an earlier one with the same descriptor
	watched map[int32]func()
}

func (h *Hangups) watch(fd int, onHangup func()) (forget func(), err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return nil, os.ErrClosed
	}
	if h.poller == nil {
		if err := h.start(); err != nil {
			return nil, err
		}
	}
	h.serial++
	for h.watched[h.serial] != nil {
		h.serial++
	}
	serial := h.serial
	if err := unix.EpollCtl(h.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLRDHUP | unix.EPOLLONESHOT, Fd: serial}); err != nil {
		return nil, err
	}
	h.watched[serial] = onHangup
	return func() { h.take(serial) }, nil
}

func (h *Hangups) take(serial int32) func() {
	h.mu.Lock()
	defer h.mu.Unlock()
	onHangup := h.watched[serial]
	delete(h.watched, serial)
	return onHangup
}

// start nests an epoll instance in the runtime's own, so that waiting on it occupies no thread.
func (h *Hangups) start() error {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	_ = unix.SetNonblock(fd, true)
	poller := os.NewFile(uintptr(fd), "hangups")
	raw, err := poller.SyscallConn()
	if err != nil {
		_ = poller.Close()
		return err
	}
	h.poller, h.fd, h.watched = poller, fd, map[int32]func(){}
	go func() { _ = raw.Read(h.report) }() // until Close
	return nil
}

func (h *Hangups) report(fd uintptr) (done bool) {
	var events [64]unix.EpollEvent
	for {
		n, err := unix.EpollWait(int(fd), events[:], 0)
		for _, event := range events[:max(n, 0)] {
			if onHangup := h.take(event.Fd); onHangup != nil {
				onHangup()
			}
		}
		if n < len(events) && err != unix.EINTR {
			return false
		}
	}
}

// Close ends all watches.
func (h *Hangups) Close() {
	h.mu.Lock()
	poller := h.poller
	h.closed, h.poller = true, nil
	h.mu.Unlock()
	if poller != nil {
		_ = poller.Close()
	}
}
