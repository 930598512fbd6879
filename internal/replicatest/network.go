package replicatest

import (
	"context"
	"net"
	"sync"
	"syscall"
)

// Network is TCP in memory. It blocks only in ways that testing/synctest understands. The zero value is ready.
type Network struct {
	mu        sync.Mutex
	listeners map[string]*listener
	silent    map[string]bool
	open      int
	dialErr   error
}

// Listen takes an address, replacing any listener that had it.
func (n *Network) Listen(address string) net.Listener {
	l := &listener{arrivals: make(chan net.Conn), closed: make(chan struct{})}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners == nil {
		n.listeners, n.silent = map[string]*listener{}, map[string]bool{}
	}
	n.listeners[address], n.silent[address] = l, false
	return l
}

// Silence makes dials of a listener's address hang, as when its machine is gone.
func (n *Network) Silence(address string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.silent[address] = true
}

// FailDials makes every dial fail with err, as when the caller's host has run out of something. A nil err ends that.
func (n *Network) FailDials(err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.dialErr = err
}

// Dial connects to a listener, or is refused.
func (n *Network) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	n.mu.Lock()
	l, silent, dialErr := n.listeners[address], n.silent[address], n.dialErr
	n.mu.Unlock()
	if dialErr != nil {
		return nil, failure("dial", dialErr)
	}
	if silent {
		<-ctx.Done()
	}
	if err := ctx.Err(); err != nil {
		return nil, failure("dial", err)
	}
	if l == nil {
		return nil, failure("dial", syscall.ECONNREFUSED)
	}
	up, down := newPipe(), newPipe()
	client, server := &conn{network: n, in: down, out: up}, &conn{network: n, in: up, out: down}
	select {
	case l.arrivals <- server:
		n.count(2)
		return client, nil
	case <-l.closed:
		return nil, failure("dial", syscall.ECONNREFUSED)
	case <-ctx.Done():
		return nil, failure("dial", ctx.Err())
	}
}

// Open counts the ends of connections that have not been closed.
func (n *Network) Open() int { return n.count(0) }

func (n *Network) count(change int) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.open += change
	return n.open
}

type listener struct {
	arrivals chan net.Conn
	closed   chan struct{}
	once     sync.Once
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.arrivals:
		return c, nil
	case <-l.closed:
		return nil, failure("accept", net.ErrClosed)
	}
}

func (l *listener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *listener) Addr() net.Addr { return loopback() }

func loopback() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }

func failure(op string, err error) error { return &net.OpError{Op: op, Net: "tcp", Err: err} }
