// Package cluster lets gateways act as one, through two streams in Valkey or Redis.
//
// Each gateway appends news of its own traffic, and replays everyone else's into its routing core, so all keep the same
// view of the replicas' load and caches. One that joins reads the streams from their start. No request waits for any of this.
package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	callTimeout    = 2 * time.Second // for any answer of Valkey's
	heartbeat      = time.Second
	peerTimeout    = 4 * heartbeat // a gateway that is silent for this long counts as gone
	reconnectDelay = time.Second

	// KeptOwners is how many responses can be followed up.
	KeptOwners = 100_000
)

// Gateway is told what the others do. Its methods are called one at a time.
type Gateway interface {
	// Route calls the function with sole use of the routing core.
	Route(func(now time.Duration, router *routing.Router))
	// Charge gives a tenant's requests on all other gateways, and what it has newly used there.
	Charge(tenant string, u Usage)
	// Inherit gives the tokens that a tenant owed on another gateway some time ago.
	Inherit(tenant string, owed float64, ago time.Duration)
	// Spend gives counts of tokens that tenants have spent, which may be old or repeated.
	Spend([]Spend)
	// Spending returns all such counts that the gateway knows, for a peer that it has just met.
	Spending() []Spend
	Own(Owner)
	Mark(Mark)
}

// Options say which cluster to join.
type Options struct {
	URL, Name string
	Dial      func(ctx context.Context, network, address string) (net.Conn, error)
	Logger    *slog.Logger
}

// Status says whether a gateway is sharing.
type Status struct {
	Err   error // why it is on its own
	Peers int
}

// Member is one gateway's part in a cluster. Its methods are safe for concurrent use, and none but Join and Leave waits.
// Those of a nil Member do nothing.
type Member struct {
	Options
	gateway         Gateway
	id              string
	wake            chan struct{}
	firstResult     chan struct{} // closes when the first session has caught up or failed
	noteFirstResult func()
	leave           context.CancelFunc
	left            chan struct{}

	mu           sync.Mutex
	status       Status
	sending      bool // while it is false, news of traffic is dropped
	outbox       news
	written      position // of the latest news
	owners       []Owner
	tickets      uint64
	running      map[uint64]running // by ticket
	busy         map[string]Usage   // the tenants that have requests here
	marks        marks
	pendingMarks map[markKey]Mark // heard, but not yet passed on to the gateway
	announce     bool             // the next news repeats the marks, the busy tenants and the running requests
	cursors      map[stream]*cursor
}

// New returns a Member that has yet to Join.
func New(gateway Gateway, o Options) *Member {
	m := &Member{
		Options: o, gateway: gateway, id: rand.Text(), wake: make(chan struct{}, 1), firstResult: make(chan struct{}), left: make(chan struct{}),
		status: Status{Err: errors.New("it has not caught up yet")}, busy: map[string]Usage{}, marks: marks{all: map[markKey]Mark{}},
		running: map[uint64]running{}, pendingMarks: map[markKey]Mark{}, cursors: map[stream]*cursor{traffic: {}, owners: {}},
	}
	m.noteFirstResult = sync.OnceFunc(func() { close(m.firstResult) })
	return m
}

// Join returns once the gateway knows what the others do, or Valkey has failed to say so in time. Leave must follow.
func (m *Member) Join() {
	if m == nil {
		return
	}
	var ctx context.Context
	ctx, m.leave = context.WithCancel(context.Background())
	go m.run(ctx)
	select {
	case <-m.firstResult:
	case <-time.After(peerTimeout):
	}
}

// Leave sends the last news and disconnects.
func (m *Member) Leave() {
	if m != nil && m.leave != nil {
		m.leave()
		<-m.left
	}
}

func (m *Member) run(ctx context.Context) {
	defer close(m.left)
	for n := 1; ; n++ {
		err := m.session(ctx, n)
		if ctx.Err() != nil {
			return
		}
		err = m.explain(err)
		if before := m.setStatus(Status{Err: err}); before.Err == nil || n == 1 {
			m.Logger.Warn("Valkey cannot be used, so this gateway carries on alone", "error", err)
		}
		m.noteFirstResult()
		select {
		case <-ctx.Done():
			return
		case <-time.After(reconnectDelay):
		}
	}
}

func (m *Member) setStatus(s Status) (before Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	before, m.status = m.status, s
	return before
}

// Status returns the state of sharing. Unlike the other methods, it panics on a nil Member.
func (m *Member) Status() Status {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.status
}

// update makes a change under the lock, and wakes the sender.
func (m *Member) update(change func()) {
	if m == nil {
		return
	}
	m.mu.Lock()
	change()
	if !m.sending {
		m.outbox = news{}
	}
	m.mu.Unlock()
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// Placed tells of a request that goes to a replica, and returns its number for Progress and Ended.
func (m *Member) Placed(replica string, t *routing.Ticket) (ticket uint64) {
	m.update(func() {
		m.tickets++
		ticket = m.tickets
		p := placedOf(ticket, replica, t.Request())
		m.outbox.Placed = append(m.outbox.Placed, p)
		p.Blocks = nil
		m.running[ticket] = running{placed: p}
	})
	return ticket
}

// Progress tells how many events a request has had.
func (m *Member) Progress(ticket uint64, events int) {
	m.update(func() {
		m.outbox.Progress = append(m.outbox.Progress, progress{ticket, uint64(events)})
		if r, open := m.running[ticket]; open {
			m.running[ticket] = running{r.placed, events}
		}
	})
}

// Ended tells how a request went.
func (m *Member) Ended(ticket uint64, record *timing.Record) {
	m.update(func() {
		m.outbox.Ended = append(m.outbox.Ended, endedOf(ticket, record))
		delete(m.running, ticket)
	})
}

// Restarted tells gateways that join later that a replica has lost its cache.
func (m *Member) Restarted(replica string) {
	m.update(func() { m.outbox.Restarted = append(m.outbox.Restarted, replica) })
}

// Used tells of a change in a tenant's use.
func (m *Member) Used(tenant string, u Usage) {
	m.update(func() {
		m.busy[tenant] = (Usage{Requests: u.Requests})
		if u.Requests == 0 {
			delete(m.busy, tenant)
		}
		if m.outbox.Tenants == nil {
			m.outbox.Tenants = map[string]Usage{}
		}
		u.Tokens += m.outbox.Tenants[tenant].Tokens
		u.Arrivals += m.outbox.Tenants[tenant].Arrivals
		m.outbox.Tenants[tenant] = u
	})
}

// Spent tells of tokens that tenants have spent.
func (m *Member) Spent(counts []Spend) {
	if len(counts) > 0 {
		m.update(func() { m.outbox.Spent = append(m.outbox.Spent, counts...) })
	}
}

// Own tells of a new response. Like a mark, it is kept through an outage and sent afterwards.
func (m *Member) Own(o Owner) {
	m.update(func() { m.owners = append(m.owners[max(0, len(m.owners)+1-KeptOwners):], o) })
}

// Set turns marks on or off.
func (m *Member) Set(marks ...Mark) {
	m.update(func() {
		for _, mark := range marks {
			m.marks.set(time.Now(), mark)
			delete(m.pendingMarks, markKey{mark.Kind, mark.Name})
		}
		m.announce = true
	})
}

// Lapse makes a mark expire, if it is on and has no expiry yet.
func (m *Member) Lapse(kind Kind, name string, after time.Duration) {
	m.update(func() {
		if mark := m.marks.all[markKey{kind, name}]; mark.On && mark.Until.IsZero() {
			mark.Until, m.announce = time.Now().Add(after), true
			m.marks.set(time.Now(), mark)
		}
	})
}
