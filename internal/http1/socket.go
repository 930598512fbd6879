// Package http1 is the HTTP/1.1 of both sides of the relay. fasthttp parses the headers; the connections are our own,
// because a relay must see a peer leave during silence, show truncation, meter bodies while they arrive,
// and hold no buffer for a waiting stream, and neither fasthttp's server nor its client allows all that.
package http1

import (
	"errors"
	"net"
	"os"
	"time"
)

var errWouldBlock = errors.New("the socket is not ready")

// expiredDeadline is a deadline that interrupts at once. Other goroutines interrupt a connection; only its owner closes it.
var expiredDeadline = time.Unix(1, 0)

// socket is a connection, with a cheaper way to use it where the system offers one.
type socket struct {
	net.Conn
	direct *direct // nil under TLS, in memory and off Linux
	inline direct  // direct points here, because a separate object would cost a cache miss after each wait
}

// open takes over conn. If it can be used directly, onHangup runs, on another goroutine, when the peer leaves.
func (s *socket) open(conn net.Conn, hangups *Hangups, onHangup func()) {
	s.Conn = conn
	if s.inline.open(conn, hangups, onHangup) {
		s.direct = &s.inline
	}
}

// write sends all of data. It gives up once the peer has taken nothing for stallTimeout.
func (s *socket) write(data []byte, stallTimeout time.Duration) error {
	if s.direct != nil {
		data = data[s.direct.send(data):]
	}
	for len(data) > 0 {
		_ = s.SetWriteDeadline(time.Now().Add(stallTimeout))
		n, err := s.Write(data)
		if err != nil && (n == 0 || !errors.Is(err, os.ErrDeadlineExceeded)) {
			return err
		}
		data = data[n:]
	}
	return nil
}

// writePieces sends several slices without joining them, and leaves them as they are.
func (s *socket) writePieces(pieces [][]byte) error {
	sent := 0
	if s.direct != nil {
		sent = s.direct.sendPieces(pieces)
	}
	for _, piece := range pieces {
		if sent < len(piece) {
			if _, err := s.Write(piece[sent:]); err != nil {
				return err
			}
		}
		sent = max(0, sent-len(piece))
	}
	return nil
}

func (s *socket) close() {
	if s.direct != nil {
		s.direct.forget()
	}
	_ = s.Close()
}
