package kvevents

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/zmtp"
)

const (
	firstPause, longestPause = 250 * time.Millisecond, 30 * time.Second // before dialling again
	dialTimeout              = 5 * time.Second
	// replayTimeout bounds the filling of one gap, during which the index is out of date.
	replayTimeout = 3 * time.Second
	// gatherFor lets batches collect between reads, since waking up costs more than a small batch does.
	// All followers read at its multiples, so that they share one wake-up.
	gatherFor = 50 * time.Millisecond
)

var (
	errFrames   = errors.New("a message is not a batch of KV events")
	errNoReplay = errors.New("the engine has no replay_endpoint")
	errGone     = errors.New("the engine no longer has them")
)

// Dialer opens a connection.
type Dialer = func(ctx context.Context, network, address string) (net.Conn, error)

// Follower keeps an index of one publisher's engine.
type Follower struct {
	Source
	Dial Dialer
	// Changed is called with each new index, and with nil when there is none. The error says why the last one has ended.
	Changed func(*Index, error)

	index *Index
	next  uint64 // the sequence number of the batch that the index needs
}

// Run follows the publisher until ctx ends. It dials again whenever the connection is lost.
func (f *Follower) Run(ctx context.Context) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		err := connect(ctx, f.Dial, f.Address, zmtp.Sub, func(conn *zmtp.Conn) error { return f.follow(ctx, conn) })
		f.replace(nil, fmt.Errorf("%s: %w", f.Address, err))
		if time.Since(began) > longestPause {
			pause = firstPause
		}
		if clock.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// Probe reports why the source's sockets cannot be used. It asks for no event.
func (s Source) Probe(ctx context.Context, dial Dialer) error {
	nothing := func(*zmtp.Conn) error { return nil }
	if err := connect(ctx, dial, s.Address, zmtp.Sub, nothing); err != nil {
		return fmt.Errorf("%s: %w", s.Address, err)
	}
	if s.Replay == "" {
		return nil
	}
	if err := connect(ctx, dial, s.Replay, zmtp.Dealer, nothing); err != nil {
		return fmt.Errorf("the replay_endpoint %s: %w", s.Replay, err)
	}
	return nil
}

func connect(ctx context.Context, dial Dialer, address string, kind zmtp.Kind, use func(*zmtp.Conn) error) error {
	dialling, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	raw, err := dial(dialling, "tcp", address)
	if err != nil {
		return err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { raw.Close() })()
	conn, err := zmtp.Open(raw, kind)
	if err != nil {
		return err
	}
	return use(conn)
}

func (f *Follower) replace(index *Index, why error) {
	if f.index != nil {
		f.index.Close()
	}
	f.index = index
	f.Changed(index, why)
}

// follow starts from the first batch that it gets. vLLM has no snapshot, so nothing is gained by asking for older ones.
func (f *Follower) follow(ctx context.Context, conn *zmtp.Conn) error {
	if err := conn.Subscribe(); err != nil {
		return err
	}
	f.replace(NewIndex(), nil)
	for first := true; ; first = false {
		sequence, payload, err := receive(conn)
		if err != nil {
			return err
		}
		if !first && sequence < f.next {
			return fmt.Errorf("batch %d came after batch %d", sequence, f.next-1)
		}
		if !first && sequence > f.next {
			if err := f.replay(ctx, sequence); err != nil {
				f.replace(NewIndex(), fmt.Errorf("batches %d to %d were lost: %w", f.next, sequence-1, err))
			}
		}
		if err := f.index.Apply(payload); err != nil {
			return err
		}
		f.next = sequence + 1
		if !conn.Buffered() {
			time.Sleep(time.Until(time.Now().Truncate(gatherFor).Add(gatherFor)))
		}
	}
}

// receive reads a batch, whose last two frames are its sequence number and its payload.
func receive(conn *zmtp.Conn) (sequence uint64, payload []byte, err error) {
	frames, err := conn.Receive()
	if err != nil {
		return 0, nil, err
	}
	n := len(frames)
	if n < 2 || len(frames[n-2]) != 8 {
		return 0, nil, errFrames
	}
	return binary.BigEndian.Uint64(frames[n-2]), frames[n-1], nil
}

// replay applies the batches before end. A long replay loses batches too, so it asks again for as long as it gets further.
func (f *Follower) replay(ctx context.Context, end uint64) error {
	if f.Replay == "" {
		return errNoReplay
	}
	ctx, cancel := context.WithTimeout(ctx, replayTimeout)
	defer cancel()
	for f.next < end {
		from := f.next
		err := connect(ctx, f.Dial, f.Replay, zmtp.Dealer, func(conn *zmtp.Conn) error { return f.askAgain(conn, end) })
		if err != nil {
			return err
		}
		if f.next == from {
			return errGone
		}
	}
	return nil
}

// askAgain applies the batches that come in order.
func (f *Follower) askAgain(conn *zmtp.Conn, end uint64) error {
	if err := conn.Send(nil, binary.BigEndian.AppendUint64(nil, f.next)); err != nil {
		return err
	}
	for ; f.next < end; f.next++ {
		sequence, payload, err := receive(conn)
		if err != nil || sequence != f.next {
			return err
		}
		if err := f.index.Apply(payload); err != nil {
			return err
		}
	}
	return nil
}
