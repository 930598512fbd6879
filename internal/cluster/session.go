package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"
)

const (
	sendInterval              = 2 * time.Millisecond // the least time between two entries, which bounds their number
	heartbeatsPerAnnouncement = 10                   // an announcement repeats the marks, the busy tenants and the running requests
	ownersPerNews             = 1000
)

// session shares through one connection, until that fails or ctx ends.
func (m *Member) session(ctx context.Context, n int) error {
	s, err := connect(&m.Options)
	if err != nil {
		return err
	}
	defer s.client.Close()
	m.update(func() { m.sending, m.announce = true, true })
	defer m.update(func() { m.sending = false })

	// The entries before this session's first are history: they are read for their lasting effects only.
	firstNews, err := m.send(s, n, true)
	if err != nil {
		return err
	}
	listening, stop := context.WithCancel(ctx)
	listenErr := make(chan error, 1)
	go func() {
		listenErr <- newListener(m, firstNews).listen(listening, s)
		stop()
	}()
	err = m.sendLoop(listening, s, n)
	stop()
	return cmp.Or(err, <-listenErr)
}

// sendLoop sends news as it comes, and once more when ctx ends.
func (m *Member) sendLoop(ctx context.Context, s *store, n int) error {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for beats := 0; ; time.Sleep(sendInterval) {
		beat := false
		select {
		case <-m.wake:
		case <-ctx.Done():
		case <-ticker.C:
			beat, beats = true, beats+1
			if beats%heartbeatsPerAnnouncement == 1 {
				m.update(func() { m.announce = true })
			}
		}
		last := ctx.Err() != nil
		if _, err := m.send(s, n, beat); err != nil || last {
			return err
		}
	}
}

// send empties the outbox, and returns the news's position.
func (m *Member) send(s *store, n int, evenIfEmpty bool) (at position, err error) {
	ctx := context.Background()
	if err := m.sendOwners(ctx, s); err != nil {
		return at, err
	}
	latest, announced, oldest := m.collect()
	if !evenIfEmpty && len(latest.Placed)+len(latest.Progress)+len(latest.Ended)+len(latest.Running)+len(latest.Restarted)+len(latest.Tenants)+len(latest.Marks)+len(latest.Spent) == 0 {
		return at, nil
	}
	latest.From, latest.Session = m.id, n
	data, err := json.Marshal(latest)
	if err == nil {
		at, err = s.add(ctx, traffic, data, oldest)
	}
	m.mu.Lock()
	m.written = at
	m.mu.Unlock()
	for _, of := range [...]stream{traffic, owners} {
		if err == nil && announced {
			err = s.renew(ctx, of)
		}
	}
	return at, err
}

func (m *Member) collect() (latest news, announced bool, oldest position) {
	m.mu.Lock()
	defer m.mu.Unlock()
	latest, announced = m.outbox, m.announce
	m.outbox, m.announce = news{}, false
	if announced {
		tenants := maps.Clone(m.busy)
		maps.Copy(tenants, latest.Tenants)
		latest.Tenants, latest.Marks = tenants, m.marks.list(time.Now())
		latest.Running = slices.Collect(maps.Values(m.running))
	}
	return latest, announced, m.cursors[traffic].oldest()
}

// sendOwners puts back what it could not send.
func (m *Member) sendOwners(ctx context.Context, s *store) error {
	m.mu.Lock()
	unsent, oldest := m.owners, m.cursors[owners].oldest()
	m.owners = nil
	m.mu.Unlock()
	for len(unsent) > 0 {
		n := min(len(unsent), ownersPerNews)
		data, err := json.Marshal(unsent[:n])
		if err == nil {
			_, err = s.add(ctx, owners, data, oldest)
		}
		if err != nil {
			m.update(func() { m.owners = slices.Concat(unsent, m.owners) })
			return err
		}
		unsent = unsent[n:]
	}
	return nil
}
