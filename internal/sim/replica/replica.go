// Package replica serves the engine model over HTTP in vLLM's wire format, and injects faults.
package replica

import (
	"cmp"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/sim"
)

// Options describes a replica. The zero value is Llama-3.1-8B with a BF16 cache, in real time.
type Options struct {
	Model          sim.Model // its name is the one served
	FP8            bool
	Version        string  // of vLLM: one of Versions, or empty for the first
	Speed          float64 // how many times faster than the profile; 0 means 1
	TokensPerChunk int     // after the first chunk, which has one token; 0 means 1
	APIKey         string  // demanded under /v1
	KVEvents       bool    // publish the caches' blocks, on two more ports
	Link           *Link   // to the replicas that it can exchange KV with; nil for no connector
	NoCachedTokens bool    // leave cached_tokens out of usage, as vLLM does by default

	CrashOnPrompt string        // a prompt with this text fails the engine
	CrashOnHit    string        // a prompt with this text fails the engine if it hits the prefix cache
	RestartAfter  time.Duration // from a crash or failure; 0 means never

	// Script writes the replies to requests with a ScriptHeader, for APIs and answers that the simulator lacks. It may be nil.
	Script func(path string, body []byte) (Scripted, error)

	// Listen opens the replica's port, again at each restart; nil means TCP.
	// With connections in memory, the replica runs under testing/synctest.
	Listen func(address string) (net.Listener, error)
}

func (o Options) profile() sim.Profile {
	if o.FP8 {
		return o.Model.FP8.Slower(1 / o.Speed)
	}
	return o.Model.BF16.Slower(1 / o.Speed)
}

// State is a replica's condition.
type State string

// The states.
const (
	Up      State = "up"
	Hung    State = "hung"    // answers probes and accepts requests, but generates nothing
	Paused  State = "paused"  // like Hung, but from vLLM 0.35 on it refuses new requests with a 503
	Asleep  State = "asleep"  // like Hung, and says so in vllm:engine_sleep_state
	Frozen  State = "frozen"  // accepts connections and answers nothing
	Failed  State = "failed"  // the engine is dead, and the server says so
	Crashed State = "crashed" // the port is closed
)

// After its engine dies, vLLM answers for about this long before it exits.
const failedLinger = 5 * time.Second

// Replica is a simulated vLLM server. It is safe for concurrent use.
type Replica struct {
	options Options
	address string

	mu      sync.Mutex
	process *process
	crashes int
	closed  bool
	timers  []*time.Timer // what follows the process's death
}

// Start serves a replica on address, whose port may be 0.
func Start(address string, options Options) (*Replica, error) {
	options.Model = cmp.Or(options.Model, sim.Llama())
	if options.Model.BF16.Transfer == 0 {
		options.Model = options.Model.WithLink(sim.DefaultLink)
	}
	options.Speed = cmp.Or(options.Speed, 1)
	options.TokensPerChunk = max(1, options.TokensPerChunk)
	if options.Listen == nil {
		options.Listen = func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
	}
	if err := CheckVersion(options.Version); err != nil {
		return nil, err
	}
	if err := options.profile().Validate(); err != nil {
		return nil, fmt.Errorf("profile at speed %v: %w", options.Speed, err)
	}
	listener, err := options.Listen(address)
	if err != nil {
		return nil, err
	}
	r := &Replica{options: options, address: listener.Addr().String()}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.process, err = startProcess(listener, options, r.poisoned)
	if err != nil {
		return nil, err
	}
	return r, nil
}

// URL returns the base URL, which restarts keep.
func (r *Replica) URL() string { return "http://" + r.address }

// Precision returns "bf16" or "fp8".
func (r *Replica) Precision() string {
	if r.options.FP8 {
		return "fp8"
	}
	return "bf16"
}

// Status is a replica's condition, with its scheduler's figures since the last start.
type Status struct {
	State    State
	Crashes  int // crashes and failures, over all restarts
	Requests int // given to the engine
	sim.Stats
}

// Status returns the present condition.
func (r *Replica) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := r.process.status()
	status.Crashes = r.crashes
	return status
}

// Crash closes the port and every connection, as kill -9 does.
func (r *Replica) Crash() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.die(Crashed)
}

// Fail kills the engine: open streams get an error event, /health answers 503, and the port closes 5 s later.
func (r *Replica) Fail() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.die(Failed)
}

// Hang stops the engine until Heal. Probes still pass.
func (r *Replica) Hang() { r.current().enter(Hung) }

// Pause stops the engine until Heal, as vLLM's /pause does.
func (r *Replica) Pause() { r.current().enter(Paused) }

// Sleep stops the engine until Heal, as vLLM's /sleep does.
func (r *Replica) Sleep() { r.current().enter(Asleep) }

// Freeze stops the whole server until Heal, as SIGSTOP does.
func (r *Replica) Freeze() { r.current().enter(Frozen) }

// Slow multiplies the time of every step by factor, which must be above 0, until Heal.
func (r *Replica) Slow(factor float64) { r.current().slow(factor) }

// Heal undoes Hang, Pause, Sleep, Freeze and Slow; requests go on where they were. A dead replica needs Restart.
func (r *Replica) Heal() {
	p := r.current()
	p.slow(1)
	p.enter(Up)
}

// Restart replaces the process, dead or alive, by one with an empty cache on the same address.
func (r *Replica) Restart() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.restart()
}

// Close stops the replica for good.
func (r *Replica) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	r.stop()
}

func (r *Replica) current() *process {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.process
}

func (r *Replica) poisoned(p *process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.process == p {
		r.die(Failed)
	}
}

func (r *Replica) die(state State) {
	p := r.process
	if wasAlive := p.enter(state); !wasAlive {
		return
	}
	r.crashes++
	if state == Failed {
		r.timers = append(r.timers, time.AfterFunc(failedLinger, func() { p.enter(Crashed) }))
	}
	r.restartLater()
}

// restartLater keeps trying, as a supervisor does: something else may hold the port for a while.
func (r *Replica) restartLater() {
	if r.options.RestartAfter <= 0 {
		return
	}
	p := r.process
	r.timers = append(r.timers, time.AfterFunc(r.options.RestartAfter, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.process == p && r.restart() != nil && !r.closed {
			r.restartLater()
		}
	}))
}

func (r *Replica) restart() error {
	if r.closed {
		return net.ErrClosed
	}
	r.stop()
	listener, err := r.options.Listen(r.address)
	if err != nil {
		return err
	}
	p, err := startProcess(listener, r.options, r.poisoned)
	if err == nil {
		r.process = p
	}
	return err
}

func (r *Replica) stop() {
	for _, timer := range r.timers {
		timer.Stop()
	}
	r.timers = nil
	r.process.enter(Crashed)
}
