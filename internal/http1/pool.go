package http1

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	maxIdle = 3 * time.Second // vLLM closes a connection after 5 s

	// A reused connection that fails this soon without a byte was closed by the server before the request arrived.
	staleWithin = 250 * time.Millisecond
)

// ErrUnreachable marks a failure to connect: the server never saw the request.
var ErrUnreachable = errors.New("cannot connect")

// Pool holds the connections to one server. It has no bound: the router decides how much a replica gets.
type Pool struct {
	Dial    func(context.Context) (net.Conn, error)
	Hangups *Hangups

	mu     sync.Mutex
	idle   []*upstream // oldest first
	closed bool
}

// Call lets other goroutines abort one Do. The zero value is ready.
type Call struct {
	// Once is for a request that must never arrive twice. It gets a new connection, since one on a stale connection is sent again.
	Once bool

	mu     sync.Mutex
	cause  error
	conn   *upstream
	cancel context.CancelFunc
}

// Abort makes Do close its connection and return cause, unless it has been aborted before. It does not block.
func (c *Call) Abort(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause != nil {
		return
	}
	c.cause = cause
	if c.cancel != nil {
		c.cancel()
	}
	if c.conn != nil {
		c.conn.interrupt()
	}
}

// hold names what Abort must interrupt from now on, and returns the cause if it has come already.
func (c *Call) hold(conn *upstream, cancel context.CancelFunc) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn, c.cancel = conn, cancel
	return c.cause
}

// Do sends a request, given as the pieces of its wire form, and feeds the reply to r on the caller's goroutine.
// It returns nil only if the whole reply came. It has no timeout but Abort.
func (p *Pool) Do(call *Call, request [][]byte, r Receiver) error {
	var stale error
	if conn := p.idleFor(call); conn != nil {
		start := time.Now()
		received, err := p.use(conn, call, request, r)
		if err == nil || received || time.Since(start) > staleWithin {
			return err
		}
		stale = err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if cause := call.hold(nil, cancel); cause != nil {
		return cause
	}
	conn, err := p.dial(ctx)
	if err == nil {
		_, err = p.use(newUpstream(conn, p.Hangups), call, request, r)
		return err
	}
	if cause := call.hold(nil, nil); cause != nil {
		return cause
	}
	if stale != nil {
		return stale // the server may have died of this very request
	}
	return fmt.Errorf("%w: %w", ErrUnreachable, err)
}

// dial uses a goroutine of its own. Dialling would double the caller's stack, which a long stream would then keep.
func (p *Pool) dial(ctx context.Context) (conn net.Conn, err error) {
	var dialling sync.WaitGroup
	dialling.Go(func() { conn, err = p.Dial(ctx) })
	dialling.Wait()
	return conn, err
}

func (p *Pool) use(conn *upstream, call *Call, request [][]byte, r Receiver) (received bool, err error) {
	if err = call.hold(conn, nil); err == nil {
		err = conn.roundTrip(request, r)
	}
	received = conn.reply.received
	cause := call.hold(nil, nil)
	if err != nil || cause != nil || !conn.reply.reusable || !p.putIdle(conn) {
		conn.close()
	}
	if err != nil && cause != nil {
		err = cause
	}
	return received, err
}

func (p *Pool) idleFor(call *Call) *upstream {
	if call.Once {
		return nil
	}
	return p.takeIdle()
}

func (p *Pool) takeIdle() *upstream {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 0 {
		last := len(p.idle) - 1
		conn := p.idle[last]
		p.idle = slices.Delete(p.idle, last, last+1)
		if conn.usable() {
			return conn
		}
		conn.close()
	}
	return nil
}

func (p *Pool) putIdle(conn *upstream) bool {
	conn.idleSince, conn.reply = time.Now(), decoder{}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.idle = append(p.idle, conn)
	}
	return !p.closed
}

// Trim closes the connections that have been idle too long to be used again.
func (p *Pool) Trim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := 0
	for ; n < len(p.idle) && (p.closed || !p.idle[n].usable()); n++ {
		p.idle[n].close()
	}
	p.idle = slices.Delete(p.idle, 0, n)
}

// Close closes idle connections now, and the others as their replies end.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.Trim()
}
