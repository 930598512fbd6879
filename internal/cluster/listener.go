package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

var errBehind = errors.New("its news comes too late to be of use")

// listener passes on what one session reads.
type listener struct {
	*Member
	present  position
	caughtUp bool
	echoed   time.Time // when the gateway last read history, or its own news
	peers    map[string]*peer
	debts    map[string]debt // by tenant: history's last word
	garbled  bool
}

type debt struct {
	owed float64
	at   time.Time
}

// peer is what another gateway has open.
type peer struct {
	session  int
	heard    time.Time
	tickets  map[uint64]*routing.Ticket
	requests map[string]int // by tenant
}

func newListener(m *Member, present position) *listener {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.cursors[traffic].before(present) { // the server has lost its data, and its clock is behind
		m.cursors = map[stream]*cursor{traffic: {}, owners: {}}
	}
	return &listener{Member: m, present: present, peers: map[string]*peer{}, debts: map[string]debt{}}
}

func (l *listener) listen(ctx context.Context, s *store) error {
	defer l.dropSilent(0)
	for l.echoed = time.Now(); time.Since(l.echoed) < silence; {
		entries, err := s.read(ctx, l.cursors[traffic].position, l.cursors[owners].position)
		if err != nil {
			return err
		}
		for _, e := range entries[owners] {
			for _, o := range decode[[]Owner](l, owners, e) {
				l.gateway.Own(o)
			}
		}
		for _, e := range entries[traffic] {
			if err := l.take(e); err != nil {
				return err
			}
		}
		if l.dropSilent(silence); l.caughtUp || !l.cursors[traffic].before(l.present) && len(entries[owners]) < readBatch {
			l.passMarks()
			l.report()
		}
	}
	return errBehind
}

// take passes on an entry of traffic, unless it would make what is long over count as load. The next session then reads it as history.
func (l *listener) take(e entry) error {
	if e.before(l.present) {
		l.recall(new(decode[news](l, traffic, e)), l.present.since(e.position))
		return nil
	}
	l.mu.Lock()
	lag := l.written.since(e.position)
	l.mu.Unlock()
	if lag > silence {
		return errBehind
	}
	for tenant, d := range l.debts {
		l.gateway.Inherit(tenant, d.owed, time.Since(d.at))
	}
	clear(l.debts)
	l.hear(new(decode[news](l, traffic, e)))
	return nil
}

// decode moves the cursor past e. What cannot be read counts as empty.
func decode[T news | []Owner](l *listener, of stream, e entry) (value T) {
	l.mu.Lock()
	l.cursors[of].pass(e)
	l.mu.Unlock()
	if json.Unmarshal([]byte(e.data), &value) == nil {
		return value
	}
	if !l.garbled {
		l.Logger.Warn("Valkey holds an entry that no gateway has written; such entries are skipped", "stream", of, "entry", e.String())
	}
	l.garbled = true
	return *new(T)
}

func (l *listener) report() {
	if before := l.setStatus(Status{Peers: len(l.peers)}); before.Err != nil {
		l.Logger.Info("sharing through Valkey", "cluster", l.Name)
	}
	l.caughtUp = true
	l.settle()
}

// recall takes news from before the session, of which only the lasting part matters.
func (l *listener) recall(n *news, ago time.Duration) {
	if l.echoed = time.Now(); n.From == l.id {
		return
	}
	if len(n.Placed)+len(n.Restarted) > 0 {
		l.gateway.Route(func(now time.Duration, router *routing.Router) {
			for _, replica := range n.Restarted {
				router.Restarted(now, replica)
			}
			for _, p := range n.Placed {
				router.Recall(p.Replica, p.request(now))
			}
		})
	}
	for tenant, u := range n.Tenants {
		if u.Owed > 0 || u.Tokens != 0 {
			l.debts[tenant] = debt{u.Owed, time.Now().Add(-ago)}
		}
	}
	l.mergeMarks(n.Marks)
}

func (l *listener) hear(n *news) {
	switch n.From {
	case l.id:
		l.echoed = time.Now()
		return
	case "":
		return
	}
	p := l.peers[n.From]
	if p == nil || p.session != n.Session {
		l.drop(n.From)
		p = &peer{session: n.Session, tickets: map[uint64]*routing.Ticket{}, requests: map[string]int{}}
		l.peers[n.From] = p
		l.tell(func() { l.announce = true })
	}
	if p.heard = time.Now(); len(n.Placed)+len(n.Progress)+len(n.Ended) > 0 {
		l.gateway.Route(func(now time.Duration, router *routing.Router) { p.mirror(now, router, n) })
	}
	for tenant, u := range n.Tenants {
		p.requests[tenant] = max(u.Requests, 0)
		l.charge(tenant, u.Tokens)
	}
	l.mergeMarks(n.Marks)
}

// mirror does in this gateway's routing core what the peer has done in its own.
func (p *peer) mirror(now time.Duration, router *routing.Router, n *news) {
	for _, q := range n.Placed {
		if p.tickets[q.Ticket] != nil {
			continue
		}
		if t := router.Adopt(now, q.Replica, q.request(now)); t != nil {
			p.tickets[q.Ticket] = t
		}
	}
	for _, made := range n.Progress {
		if t := p.tickets[made[0]]; t != nil {
			router.Progress(now, t, int(made[1]))
		}
	}
	for _, e := range n.Ended {
		if t := p.tickets[e.Ticket]; t != nil {
			router.Finish(now, t, e.record())
			delete(p.tickets, e.Ticket)
		}
	}
}

func (l *listener) charge(tenant string, tokens float64) {
	requests := 0
	for _, p := range l.peers {
		requests += p.requests[tenant]
	}
	l.gateway.Charge(tenant, requests, tokens)
}

func (l *listener) dropSilent(limit time.Duration) {
	for id, p := range l.peers {
		if time.Since(p.heard) >= limit {
			l.drop(id)
		}
	}
}

// drop forgets a peer. What it still has running shows in the replicas' scrapes.
func (l *listener) drop(id string) {
	p := l.peers[id]
	if p == nil {
		return
	}
	delete(l.peers, id)
	l.gateway.Route(func(now time.Duration, router *routing.Router) {
		for _, t := range p.tickets {
			router.Finish(now, t, timing.Record{Outcome: timing.Cancelled})
		}
	})
	for tenant := range p.requests {
		l.charge(tenant, 0)
	}
}

func (l *listener) mergeMarks(heard []Mark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range heard {
		if l.marks.merge(m) {
			l.untold[markKey{m.Kind, m.Name}] = m
		}
	}
}

// passMarks waits until history has been read, so that no drain that is long over is acted out again.
func (l *listener) passMarks() {
	l.mu.Lock()
	untold := oldestFirst(l.untold)
	clear(l.untold)
	l.mu.Unlock()
	for _, m := range untold {
		m.On = m.On && (m.Until.IsZero() || time.Now().Before(m.Until))
		l.gateway.Mark(m)
	}
}
