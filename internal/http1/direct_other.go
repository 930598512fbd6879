//go:build !linux || !(amd64 || arm64)

package http1

import (
	"net"
	"sync/atomic"
	"syscall"
)

// Hangups has no work on this system: each connection is watched by reading from it.
type Hangups struct{}

// Close does nothing.
func (*Hangups) Close() {}

// direct is never opened on this system.
type direct struct {
	syscall.RawConn
	hungUp atomic.Bool
	forget func()
}

func (*direct) open(net.Conn, *Hangups, func()) bool { return false }

func (*direct) recv([]byte) (int, error) { return 0, errWouldBlock }
func (*direct) send([]byte) int          { return 0 }
func (*direct) sendPieces([][]byte) int  { return 0 }
