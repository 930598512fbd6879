package http1

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/internal/buffers"
)

// client is the server's end of one connection.
type client struct {
	current Exchange
	socket
	server    *Server
	overLimit bool // the server has MaxClients already, so this one is only refused

	unread       []byte           // received and not yet parsed
	borrowed     *buffers.Scratch // the memory of unread, until the request has been read
	deadline     time.Time        // for the whole header; while it is zero, each read gets stallTimeout
	stallTimeout time.Duration
	readable     func(uintptr) bool // c.fill, bound once
	reading      chan struct{}      // closed when the watching read has returned

	dismissed atomic.Bool // Its place has gone to another client, so it takes at most one more request.

	mu        sync.Mutex
	idleSince time.Time // zero while it has a request
	left      bool
	onLeave   func()
}

func newClient(s *Server, conn net.Conn) *client {
	c := &client{server: s}
	c.open(conn, s.Hangups, c.leave)
	c.readable = c.fill
	return c
}

// serve tells a client that is over the limit so even if its request is late, since it may be about to send it.
func (c *client) serve() {
	for wait := c.headerWait(); c.await(wait) || c.overLimit; wait = idleTimeout {
		if !c.exchange() {
			return
		}
	}
}

func (c *client) headerWait() time.Duration {
	if c.overLimit {
		return overLimitTimeout
	}
	return headerTimeout
}

// await waits for the first bytes of a request, holding no buffer meanwhile.
func (c *client) await(wait time.Duration) bool {
	if len(c.unread) > 0 {
		return true
	}
	c.mu.Lock()
	c.idleSince = time.Now()
	if c.mustClose() {
		wait = shutdownGrace
	}
	_ = c.SetReadDeadline(c.idleSince.Add(wait))
	if c.direct == nil {
		_ = c.SetWriteDeadline(c.idleSince.Add(wait)) // a TLS handshake writes too
	}
	c.mu.Unlock()

	if c.direct != nil {
		if c.direct.Read(c.readable) != nil {
			c.fill(0) // A gateway that was not being run finds its deadline past, though a request came in time.
		}
	} else {
		_ = c.readByte()
	}

	c.mu.Lock()
	c.idleSince = time.Time{}
	c.mu.Unlock()
	return len(c.unread) > 0
}

func (c *client) fill(uintptr) (done bool) {
	scratch := buffers.Borrow()
	n, err := c.direct.recv(scratch[:])
	if err != nil {
		scratch.Return()
		return !errors.Is(err, errWouldBlock)
	}
	c.unread, c.borrowed = scratch[:n], scratch
	return true
}

func (c *client) readByte() error {
	one := make([]byte, 1)
	n, err := c.Conn.Read(one)
	c.unread = append(c.unread, one[:n]...)
	return err
}

// Read reads a request's bytes, under the header's deadline or else with stallTimeout for each read.
func (c *client) Read(p []byte) (int, error) {
	if len(c.unread) > 0 {
		n := copy(p, c.unread)
		c.unread = c.unread[n:]
		return n, nil
	}
	if c.direct != nil {
		if n, err := c.direct.recv(p); !errors.Is(err, errWouldBlock) {
			return n, err
		}
	}
	deadline := c.deadline
	if deadline.IsZero() {
		deadline = time.Now().Add(c.stallTimeout)
	}
	_ = c.SetReadDeadline(deadline)
	return c.Conn.Read(p)
}

// savePipelined sets aside the start of a pipelined request, and returns the borrowed memory.
func (c *client) savePipelined(buffered []byte) {
	c.unread = append(append([]byte(nil), buffered...), c.unread...)
	if c.borrowed != nil {
		c.borrowed.Return()
		c.borrowed = nil
	}
}

// watch has onLeave called if the client goes before unwatch.
func (c *client) watch(onLeave func()) {
	c.mu.Lock()
	c.onLeave = onLeave
	if c.left {
		onLeave()
	}
	c.mu.Unlock()
	if c.direct != nil {
		return
	}
	_ = c.SetReadDeadline(time.Time{})
	c.reading = make(chan struct{})
	go func() {
		defer close(c.reading)
		for len(c.unread) < MaxHeader { // after this much pipelined data, only a failed write shows that the client has gone
			if err := c.readByte(); err != nil {
				if !errors.Is(err, os.ErrDeadlineExceeded) {
					c.leave()
				}
				return
			}
		}
	}()
}

func (c *client) unwatch() {
	c.mu.Lock()
	c.onLeave = nil
	c.mu.Unlock()
	if c.reading != nil {
		_ = c.SetReadDeadline(expiredDeadline)
		<-c.reading
		c.reading = nil
	}
}

func (c *client) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.left = true
	if c.onLeave != nil {
		c.onLeave()
		c.onLeave = nil
	}
}

// shortenIdleWait gives an idle connection only shutdownGrace to send another request.
func (c *client) shortenIdleWait() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.idleSince.IsZero() {
		_ = c.SetReadDeadline(time.Now().Add(shutdownGrace))
	}
}

// dismissIfIdle is shortenIdleWait for a connection that has been idle for so long, and reports whether it was.
func (c *client) dismissIfIdle(least time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.idleSince.IsZero() || time.Since(c.idleSince) < least || c.overLimit || c.dismissed.Swap(true) {
		return false
	}
	_ = c.SetReadDeadline(time.Now().Add(shutdownGrace))
	return true
}

func (c *client) mustClose() bool { return c.server.closing.Load() || c.dismissed.Load() }

// cutOff makes every read and write fail, without freeing the descriptor that the owner may be using.
func (c *client) cutOff() {
	c.leave()
	if tcp, ok := c.Conn.(*net.TCPConn); ok {
		_, _ = tcp.CloseRead(), tcp.CloseWrite()
		_ = tcp.SetDeadline(expiredDeadline)
	} else {
		_ = c.Close()
	}
}

// discardRest reads and drops the rest of a refused request. Closing with bytes unread would reset the connection and lose the reply.
func (c *client) discardRest() {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	_ = c.SetReadDeadline(time.Now().Add(min(discardTimeout, c.headerWait())))
	_, _ = io.Copy(io.Discard, c.Conn)
}
