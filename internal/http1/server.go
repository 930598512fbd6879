package http1

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

// Limits on a client's connection.
const (
	MaxHeader        = 32 << 10
	overLimitTimeout = 2 * time.Second
	headerTimeout    = 30 * time.Second
	idleTimeout      = 11 * time.Minute // longer than load balancers keep theirs, so that they close first
	spareAfter       = 5 * time.Second  // vLLM itself closes a connection that is idle for this long
	discardTimeout   = 10 * time.Second
	shutdownGrace    = 250 * time.Millisecond // for a request that is already on the wire
)

// Server serves one request at a time on each connection, on that connection's goroutine.
type Server struct {
	Handle  func(*Exchange)
	Refuse  func(x *Exchange, status int, reason string) // answers a request whose header cannot be read
	Hangups *Hangups
	Logger  *slog.Logger

	MaxClients atomic.Int64 // 0 is no limit

	closing  atomic.Bool
	running  sync.WaitGroup
	decoders chan struct{} // holds a value for each body that is being decompressed
	mu       sync.Mutex
	changed  sync.Cond // A client has gone, or the server is closing.
	listener net.Listener
	clients  map[*client]struct{}
	surplus  int // how many of the clients are about to go, and so do not count against the limit
}

// Serve accepts connections until Shutdown, and then returns nil.
func (s *Server) Serve(listener net.Listener) error {
	s.mu.Lock()
	s.listener, s.clients, s.changed.L = listener, map[*client]struct{}{}, &s.mu
	s.decoders = make(chan struct{}, maxDecoders)
	s.mu.Unlock()
	defer listener.Close()
	for s.awaitRoom() {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			s.start(conn)
		case s.closing.Load():
		case errors.Is(err, net.ErrClosed):
			return err
		default: // out of descriptors, most likely
			s.Logger.Warn("cannot accept a connection", "error", err)
			time.Sleep(100 * time.Millisecond)
		}
	}
	return nil
}

// awaitRoom waits until another client can be served or refused, and returns false if the server is closing.
// Clients wait in the system's backlog meanwhile, where they take no descriptor.
func (s *Server) awaitRoom() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	mostSurplus := min(max(int(s.MaxClients.Load())/4, 16), 256)
	for s.full() && s.surplus >= mostSurplus && !s.closing.Load() {
		s.changed.Wait()
	}
	return !s.closing.Load()
}

func (s *Server) full() bool {
	limit := int(s.MaxClients.Load())
	return limit > 0 && len(s.clients)-s.surplus >= limit
}

func (s *Server) start(conn net.Conn) {
	c := newClient(s, conn)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Load() {
		c.close()
		return
	}
	if s.full() {
		c.overLimit = !s.dismissIdle()
		s.surplus++
	}
	s.clients[c] = struct{}{}
	s.running.Go(func() {
		defer s.end(c)
		c.serve()
	})
}

// dismissIdle makes room by closing a connection that has long been idle, if it soon finds one.
func (s *Server) dismissIdle() bool {
	looks := 256
	for c := range s.clients {
		if c.dismissIfIdle(spareAfter) {
			return true
		}
		if looks--; looks == 0 {
			break
		}
	}
	return false
}

func (s *Server) end(c *client) {
	if fault := recover(); fault != nil {
		s.Logger.Error("a request panicked", "panic", fault, "stack", string(debug.Stack()))
	}
	s.mu.Lock()
	delete(s.clients, c)
	if c.overLimit || c.dismissed.Load() {
		s.surplus--
	}
	s.mu.Unlock()
	c.close()
	s.changed.Signal()
}

// Shutdown stops accepting, closes idle connections and waits for the requests under way, or until ctx ends.
func (s *Server) Shutdown(ctx context.Context) error {
	s.mu.Lock()
	s.closing.Store(true)
	s.changed.Signal()
	if s.listener != nil {
		_ = s.listener.Close()
	}
	for c := range s.clients {
		c.shortenIdleWait()
	}
	s.mu.Unlock()

	ended := make(chan struct{})
	go func() { s.running.Wait(); close(ended) }()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close cuts off every client that Shutdown has left, and waits for their handlers.
func (s *Server) Close() {
	s.mu.Lock()
	for c := range s.clients {
		c.cutOff()
	}
	s.mu.Unlock()
	s.running.Wait()
}
