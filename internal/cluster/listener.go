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

// listener reads the other gateways' news during one session, and applies it to this gateway.
type listener struct {
	*Member
	firstNews        position
	caughtUp         bool
	lastEcho         time.Time // when the gateway last read history, or its own news
	peers            map[string]*peer
	debts            map[string]debt // each tenant's latest debt in the history
	warnedOfBadEntry bool
}

type debt struct {
	owed float64
	at   time.Time
}

// peer holds the requests that another gateway has under way.
type peer struct {
	session  int
	heardAt  time.Time
	tickets  map[uint64]*routing.Ticket
	late     map[uint64]bool // the tickets that were adopted after their start, whose timing must teach routing nothing
	requests map[string]int  // by tenant
}

func newListener(m *Member, firstNews position) *listener {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.cursors[traffic].before(firstNews) { // the server has lost its data, and its clock is behind
		m.cursors = map[stream]*cursor{traffic: {}, owners: {}}
	}
	return &listener{Member: m, firstNews: firstNews, peers: map[string]*peer{}, debts: map[string]debt{}}
}

func (l *listener) listen(ctx context.Context, s *store) error {
	defer l.dropSilent(0)
	l.lastEcho = time.Now()
	for time.Since(l.lastEcho) < peerTimeout {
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
		l.dropSilent(peerTimeout)
		if l.caughtUp || !l.cursors[traffic].before(l.firstNews) && len(entries[owners]) < readBatch {
			l.deliverMarks()
			l.report()
		}
	}
	return errBehind
}

// take applies an entry of traffic. It fails on one that comes too late, because requests that have long ended would count as load.
// The next session then reads that entry as history.
func (l *listener) take(e entry) error {
	if e.before(l.firstNews) {
		l.applyHistory(new(decode[news](l, traffic, e)), l.firstNews.since(e.position))
		return nil
	}
	l.mu.Lock()
	lag := l.written.since(e.position)
	l.mu.Unlock()
	if lag > peerTimeout {
		return errBehind
	}
	for tenant, d := range l.debts {
		l.gateway.Inherit(tenant, d.owed, time.Since(d.at))
	}
	clear(l.debts)
	l.applyNews(new(decode[news](l, traffic, e)))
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
	if !l.warnedOfBadEntry {
		l.Logger.Warn("Valkey holds an entry that no gateway has written; such entries are skipped", "stream", of, "entry", e.String())
	}
	l.warnedOfBadEntry = true
	return *new(T)
}

func (l *listener) report() {
	if before := l.setStatus(Status{Peers: len(l.peers)}); before.Err != nil {
		l.Logger.Info("sharing through Valkey", "cluster", l.Name)
	}
	l.caughtUp = true
	l.noteFirstResult()
}

// applyHistory applies news from before the session. Only cached prefixes, debts and marks still matter.
func (l *listener) applyHistory(n *news, ago time.Duration) {
	l.lastEcho = time.Now()
	if n.From == l.id {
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
	l.gateway.Spend(n.Spent)
	l.mergeMarks(n.Marks)
}

func (l *listener) applyNews(n *news) {
	switch n.From {
	case l.id:
		l.lastEcho = time.Now()
		return
	case "":
		return
	}
	p := l.peers[n.From]
	if p == nil || p.session != n.Session {
		l.drop(n.From)
		p = &peer{session: n.Session, tickets: map[uint64]*routing.Ticket{}, late: map[uint64]bool{}, requests: map[string]int{}}
		l.peers[n.From] = p
		l.update(func() { l.announce = true })
		l.Spent(l.gateway.Spending())
	}
	p.heardAt = time.Now()
	if len(n.Placed)+len(n.Running)+len(n.Progress)+len(n.Ended) > 0 {
		l.gateway.Route(func(now time.Duration, router *routing.Router) { p.mirror(now, router, n) })
	}
	for tenant, u := range n.Tenants {
		p.requests[tenant] = max(u.Requests, 0)
		l.charge(tenant, u)
	}
	l.gateway.Spend(n.Spent)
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
	for _, q := range n.Running {
		if p.tickets[q.Ticket] != nil {
			continue
		}
		if t := router.Adopt(now, q.Replica, q.request(now)); t != nil {
			p.tickets[q.Ticket], p.late[q.Ticket] = t, true
			if q.Events > 0 {
				router.Progress(now, t, q.Events)
			}
		}
	}
	for _, made := range n.Progress {
		if t := p.tickets[made[0]]; t != nil {
			router.Progress(now, t, int(made[1]))
		}
	}
	for _, e := range n.Ended {
		if t := p.tickets[e.Ticket]; t != nil {
			if p.late[e.Ticket] {
				e = ended{Ticket: e.Ticket, Outcome: timing.Cancelled}
			}
			router.Finish(now, t, e.record())
			delete(p.late, e.Ticket)
			delete(p.tickets, e.Ticket)
		}
	}
}

func (l *listener) charge(tenant string, u Usage) {
	u.Requests = 0
	for _, p := range l.peers {
		u.Requests += p.requests[tenant]
	}
	l.gateway.Charge(tenant, u)
}

func (l *listener) dropSilent(limit time.Duration) {
	for id, p := range l.peers {
		if time.Since(p.heardAt) >= limit {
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
		l.charge(tenant, Usage{})
	}
}

func (l *listener) mergeMarks(received []Mark) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range received {
		if l.marks.merge(m) {
			l.pendingMarks[markKey{m.Kind, m.Name}] = m
		}
	}
}

// deliverMarks must not run until the history has been read, or a drain that has long ended would be applied again.
func (l *listener) deliverMarks() {
	l.mu.Lock()
	pendingMarks := oldestFirst(l.pendingMarks)
	clear(l.pendingMarks)
	l.mu.Unlock()
	for _, m := range pendingMarks {
		m.On = m.On && (m.Until.IsZero() || time.Now().Before(m.Until))
		l.gateway.Mark(m)
	}
}
