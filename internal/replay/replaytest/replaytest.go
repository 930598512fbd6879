// Package replaytest serves replay's clients in memory, so that tests run in the virtual time of testing/synctest.
package replaytest

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim/replica"
)

// URL is the address to give a client that dials a Port. Nothing is sent to it.
const URL = "127.0.0.1:1"

// Port is a net.Listener in memory.
type Port struct {
	conns chan net.Conn
	open  context.Context
	close context.CancelFunc
}

// NewPort returns a Port. When the test ends, it lets the timers of closed connections run out.
func NewPort(t *testing.T) *Port {
	t.Cleanup(func() { time.Sleep(time.Minute) })
	open, closer := context.WithCancel(t.Context())
	return &Port{make(chan net.Conn), open, closer}
}

// Replica serves a simulated replica until the test ends.
func Replica(t *testing.T, options replica.Options) *Port {
	t.Helper()
	port := NewPort(t)
	options.Listen = func(string) (net.Listener, error) { return port, nil }
	r, err := replica.Start("", options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.Close() })
	return port
}

// Dial connects to the port, whatever the address.
func (p *Port) Dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case p.conns <- server:
		return client, nil
	case <-p.open.Done():
		return nil, net.ErrClosed
	}
}

// Accept implements net.Listener.
func (p *Port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.open.Done():
		return nil, net.ErrClosed
	}
}

// Close implements net.Listener.
func (p *Port) Close() error {
	p.close()
	return nil
}

// Addr implements net.Listener.
func (p *Port) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1} }
