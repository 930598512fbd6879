package replica

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim"
)

// vLLM closes a connection that has been idle for this long.
const keepAlive = 5 * time.Second

var errEngineDead = errors.New("the engine is dead")

// process is one life of a replica: it drives an engine by the clock.
type process struct {
	options  Options
	profile  sim.Profile
	started  time.Time
	listener net.Listener
	server   *http.Server
	metrics  *metrics
	poisoned func(*process)

	mu          sync.Mutex
	state       State
	changed     chan struct{} // closed and replaced when state changes
	origin      time.Time     // of the engine's time, which passes only while the process is up
	stoppedAt   time.Duration
	engine      *sim.Engine
	timer       *time.Timer
	requests    int
	generations map[int]*generation
	events      *announcer // nil without KVEvents
}

// generation is a request inside the engine.
type generation struct {
	sim.Request
	streamed          bool
	fatal, fatalOnHit bool
	wake              chan struct{}
	source            // of its blocks, for KV events

	// Guarded by the process's lock.
	tokens               int
	arrival, first, last time.Duration
}

func startProcess(listener net.Listener, options Options, poisoned func(*process)) (*process, error) {
	now := time.Now()
	p := &process{
		options: options, profile: options.profile(), started: now, listener: listener, poisoned: poisoned,
		state: Up, changed: make(chan struct{}), origin: now, generations: map[int]*generation{},
	}
	p.engine = sim.NewEngine(p.profile)
	if err := p.startEvents(); err != nil {
		listener.Close()
		return nil, err
	}
	p.metrics = newMetrics(p)
	p.timer = time.AfterFunc(time.Hour, p.step)
	p.server = &http.Server{Handler: p.routes(), IdleTimeout: keepAlive, ReadHeaderTimeout: time.Minute}
	go func() { _ = p.server.Serve(listener) }() // It ends when the listener is closed.
	return p, nil
}

func (p *process) now() time.Duration {
	if p.state != Up {
		return p.stoppedAt
	}
	return time.Since(p.origin)
}

func (p *process) alive() bool { return p.state != Failed && p.state != Crashed }

// enter changes state, and reports whether the process was alive. A dead one can only go on to Crashed.
func (p *process) enter(state State) (wasAlive bool) {
	p.mu.Lock()
	if wasAlive = p.alive(); wasAlive || state == Crashed {
		p.stoppedAt = p.now()
		p.publish(p.stoppedAt)
		p.state, p.origin = state, time.Now().Add(-p.stoppedAt)
		close(p.changed)
		p.changed = make(chan struct{})
		p.setTimer()
	}
	p.mu.Unlock()
	if state == Crashed {
		_ = p.listener.Close() // The server may not have taken it over yet.
		_ = p.server.Close()
		p.events.close()
	}
	return wasAlive
}

func (p *process) slow(factor float64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.now()
	p.publish(now)
	p.engine.SetSlowdown(now, factor)
	p.setTimer()
}

func (p *process) status() Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	return Status{State: p.state, Requests: p.requests, Stats: p.engine.Stats()}
}

// answering waits while the process is frozen. It returns the state, or Crashed if the request is gone.
func (p *process) answering(ctx context.Context) State {
	for {
		p.mu.Lock()
		state, changed := p.state, p.changed
		p.mu.Unlock()
		if state != Frozen {
			return state
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return Crashed
		}
	}
}

func (p *process) submit(g *generation) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.requests++
	g.ID, g.arrival, g.wake = p.requests, p.now(), make(chan struct{}, 1)
	p.publish(g.arrival)
	p.generations[g.ID] = g
	if err := p.engine.Submit(g.arrival, &g.Request); err != nil {
		delete(p.generations, g.ID)
		return err
	}
	p.setTimer()
	return nil
}

func (p *process) abort(g *generation) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.generations[g.ID] == g {
		now := p.now()
		p.publish(now)
		p.engine.Abort(now, &g.Request)
		delete(p.generations, g.ID)
		p.setTimer()
	}
}

// await returns the number of tokens generated, once it is at least want.
func (p *process) await(ctx context.Context, g *generation, want int) (int, error) {
	for {
		p.mu.Lock()
		tokens, state, changed := g.tokens, p.state, p.changed
		p.mu.Unlock()
		switch {
		case state == Crashed:
			return 0, net.ErrClosed
		case tokens >= want:
			return tokens, nil
		case state == Failed:
			return 0, errEngineDead
		}
		select {
		case <-g.wake:
		case <-changed:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// setTimer follows every call of the engine, and so also sends the KV events that the call has caused.
func (p *process) setTimer() {
	p.events.flush()
	if next, busy := p.engine.NextStep(); busy && p.state == Up {
		p.timer.Reset(next - p.now())
	} else {
		p.timer.Stop()
	}
}

func (p *process) step() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.publish(p.now())
	p.setTimer()
}

// publish advances the engine, and hands its new tokens to the requests' handlers.
// It comes before any other call that tells the engine the time.
func (p *process) publish(now time.Duration) {
	if next, busy := p.engine.NextStep(); !busy || next > now || p.state != Up {
		return
	}
	for event := range p.engine.Advance(now) {
		g := p.generations[event.Request.ID]
		if g == nil || !event.First {
			continue
		}
		if g.fatal || g.fatalOnHit && g.Cached > 0 {
			// The replica's lock comes before this one, so the engine stops here and is declared dead from outside.
			p.state, p.stoppedAt = Hung, now
			go p.poisoned(p)
			return
		}
		g.first = event.At
	}
	for id, g := range p.generations {
		tokens, last := p.engine.Progress(&g.Request)
		if tokens == g.tokens {
			continue
		}
		p.metrics.progress(g, tokens, last)
		g.tokens, g.last = tokens, last
		p.events.announce(g, (g.Prompt+tokens-1)/blockSize)
		if tokens == g.Output {
			delete(p.generations, id)
		} else if !g.streamed {
			continue
		}
		select {
		case g.wake <- struct{}{}:
		default:
		}
	}
}
