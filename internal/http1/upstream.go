package http1

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/internal/buffers"
)

// upstream is one connection to a server.
type upstream struct {
	socket
	reply       decoder
	result      error
	readable    func(uintptr) bool // u.drain, bound once
	idleSince   time.Time
	interrupted atomic.Bool
}

func newUpstream(conn net.Conn, hangups *Hangups) *upstream {
	u := new(upstream)
	u.open(conn, hangups, func() { _ = conn.SetReadDeadline(expiredDeadline) })
	u.readable = u.drain
	return u
}

func (u *upstream) usable() bool {
	return time.Since(u.idleSince) < maxIdle && (u.direct == nil || !u.direct.hungUp.Load())
}

func (u *upstream) interrupt() {
	u.interrupted.Store(true)
	_ = u.SetDeadline(expiredDeadline)
}

func (u *upstream) roundTrip(request [][]byte, r Receiver) error {
	u.reply = decoder{receiver: r}
	sendErr := u.writePieces(request)
	err := u.receive() // even after a failed write: a server may refuse a request before it has read it all
	if sendErr != nil {
		u.reply.reusable = false
	}
	return err
}

func (u *upstream) receive() error {
	if u.direct == nil {
		for buffer := make([]byte, 4096); ; {
			n, err := u.Read(buffer)
			if done, err := u.reply.feed(buffer[:n], err); done {
				return err
			}
		}
	}
	for {
		err := u.direct.Read(u.readable)
		if err == nil {
			return u.result
		}
		// A hang-up only wakes the reader, which may have bytes still to take.
		_ = u.SetReadDeadline(time.Time{})
		if !errors.Is(err, os.ErrDeadlineExceeded) || u.interrupted.Load() {
			return err
		}
	}
}

// drain takes what the socket holds. A short read has emptied it, so no second read is spent on learning that.
// All that this can miss is a close right behind the data, and Hangups reports that.
func (u *upstream) drain(uintptr) (done bool) {
	scratch := buffers.Borrow()
	defer scratch.Return()
	for !u.interrupted.Load() {
		n, err := u.direct.recv(scratch[:])
		if err != nil && errors.Is(err, errWouldBlock) {
			return false
		}
		done, u.result = u.reply.feed(scratch[:n], err)
		if done {
			return true
		}
		if n < len(scratch) && !u.direct.hungUp.Load() {
			return false
		}
	}
	u.result = os.ErrDeadlineExceeded
	return true
}
