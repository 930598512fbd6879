package replicatest

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// SocketBuffer is how many bytes a connection holds, each way, before a write blocks.
const SocketBuffer = 64 << 10

// pipe is one direction of a connection.
type pipe struct {
	mu                sync.Mutex
	changed           sync.Cond
	data              bytes.Buffer
	ended             error // what the reader gets after the data
	readErr, writeErr error // what each side gets at once
	readBy, writeBy   time.Time
}

func newPipe() *pipe {
	p := new(pipe)
	p.changed.L = &p.mu
	return p
}

func (p *pipe) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

// wait returns after a change or at the deadline.
func (p *pipe) wait(deadline time.Time) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), func() { p.update(func() {}) }).Stop()
	}
	p.changed.Wait()
}

func passed(deadline time.Time) bool { return !deadline.IsZero() && !time.Now().Before(deadline) }

type conn struct {
	network *Network
	in, out *pipe
	once    sync.Once
}

func (c *conn) Read(b []byte) (int, error) {
	p := c.in
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		switch {
		case p.readErr != nil:
			return 0, failure("read", p.readErr)
		case passed(p.readBy):
			return 0, failure("read", os.ErrDeadlineExceeded)
		case p.data.Len() > 0:
			p.changed.Broadcast()
			return p.data.Read(b)
		case p.ended != nil:
			return 0, p.ended
		}
		p.wait(p.readBy)
	}
}

func (c *conn) Write(b []byte) (n int, err error) {
	p := c.out
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		switch {
		case p.writeErr != nil:
			return n, failure("write", p.writeErr)
		case passed(p.writeBy):
			return n, failure("write", os.ErrDeadlineExceeded)
		}
		if fits := min(len(b)-n, SocketBuffer-p.data.Len()); fits > 0 {
			p.data.Write(b[n : n+fits])
			n += fits
			p.changed.Broadcast()
		}
		if n == len(b) {
			return n, nil
		}
		p.wait(p.writeBy)
	}
}

// Close lets the peer read what was written, and then io.EOF.
func (c *conn) Close() error {
	c.end(io.EOF)
	return nil
}

// CloseWrite ends this side's writing only.
func (c *conn) CloseWrite() error {
	c.out.update(func() { c.out.ended = io.EOF })
	return nil
}

func (c *conn) end(peerSees error) {
	c.once.Do(func() {
		c.network.count(-1)
		c.out.update(func() { c.out.writeErr, c.out.ended = net.ErrClosed, peerSees })
		c.in.update(func() {
			c.in.readErr = net.ErrClosed
			if c.in.writeErr == nil {
				c.in.writeErr = syscall.EPIPE
			}
		})
	})
}

// reset closes a connection so that its peer sees an error, not an end.
func reset(c net.Conn) {
	if c, ok := c.(*conn); ok {
		c.end(failure("read", syscall.ECONNRESET))
	}
	c.Close()
}

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.in.update(func() { c.in.readBy = t })
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.out.update(func() { c.out.writeBy = t })
	return nil
}

func (c *conn) LocalAddr() net.Addr  { return loopback() }
func (c *conn) RemoteAddr() net.Addr { return loopback() }
