package cluster

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"
)

const (
	pause         = 2 * time.Millisecond // between two news, which bounds their number
	beatsPerRound = 10                   // heartbeats from one announcement to the next
	ownersPerNews = 1000
)

// session shares through one connection, until that fails or ctx ends.
func (m *Member) session(ctx context.Context, n int) error {
	s, err := connect(&m.Options)
	if err != nil {
		return err
	}
	defer s.client.Close()
	m.tell(func() { m.sending, m.announce = true, true })
	defer m.tell(func() { m.sending = false })

	// What precedes the first news is history.
	present, err := m.send(s, n, true)
	if err != nil {
		return err
	}
	listening, stop := context.WithCancel(ctx)
	deaf := make(chan error, 1)
	go func() {
		deaf <- newListener(m, present).listen(listening, s)
		stop()
	}()
	err = m.speak(listening, s, n)
	stop()
	if heard := <-deaf; err == nil {
		return heard
	}
	return err
}

// speak sends news as it comes, and once more when ctx ends.
func (m *Member) speak(ctx context.Context, s *store, n int) error {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for beats := 0; ; time.Sleep(pause) {
		beat := false
		select {
		case <-m.wake:
		case <-ctx.Done():
		case <-ticker.C:
			if beat, beats = true, beats+1; beats%beatsPerRound == 1 {
				m.tell(func() { m.announce = true })
			}
		}
		last := ctx.Err() != nil
		if _, err := m.send(s, n, beat); err != nil || last {
			return err
		}
	}
}

// send empties the outbox, and returns the news's position. Unless it must, it sends no empty news.
func (m *Member) send(s *store, n int, must bool) (at position, err error) {
	ctx := context.Background()
	if err := m.sendOwners(ctx, s); err != nil {
		return at, err
	}
	latest, announced, oldest := m.collect()
	if !must && len(latest.Placed)+len(latest.Progress)+len(latest.Ended)+len(latest.Restarted)+len(latest.Tenants)+len(latest.Marks) == 0 {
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
			m.tell(func() { m.owners = slices.Concat(unsent, m.owners) })
			return err
		}
		unsent = unsent[n:]
	}
	return nil
}
