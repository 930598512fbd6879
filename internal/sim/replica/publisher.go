package replica

import (
	"context"
	"encoding/binary"
	"math"
	"net"
	"sync"

	"github.com/kvrouter/kvrouter/internal/zmtp"
)

// keptBatches is how many batches can be replayed, and how far a subscriber may fall behind.
const keptBatches = 500

// publisher has vLLM's two sockets for KV events. It is safe for concurrent use.
type publisher struct {
	live, replay net.Listener
	close        context.CancelFunc

	mu          sync.Mutex
	kept        []batch
	next        uint64
	dropping    int
	subscribers map[chan batch]bool
}

type batch struct {
	sequence uint64
	payload  []byte
}

func (b batch) frames() [][]byte {
	return [][]byte{nil, binary.BigEndian.AppendUint64(nil, b.sequence), b.payload}
}

func startPublisher(host string, listen func(address string) (net.Listener, error)) (*publisher, error) {
	live, err := listen(net.JoinHostPort(host, "0"))
	if err != nil {
		return nil, err
	}
	replay, err := listen(net.JoinHostPort(host, "0"))
	if err != nil {
		live.Close()
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &publisher{live: live, replay: replay, close: stop, subscribers: map[chan batch]bool{}}
	go serveSocket(ctx, live, zmtp.Pub, p.feed)
	go serveSocket(ctx, replay, zmtp.Router, p.answer)
	return p, nil
}

func serveSocket(ctx context.Context, listener net.Listener, kind zmtp.Kind, serve func(context.Context, *zmtp.Conn)) {
	context.AfterFunc(ctx, func() { listener.Close() })
	for {
		raw, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer raw.Close()
			defer context.AfterFunc(ctx, func() { raw.Close() })()
			if conn, err := zmtp.Open(raw, kind); err == nil {
				serve(ctx, conn)
			}
		}()
	}
}

// feed sends new batches to one subscriber.
func (p *publisher) feed(ctx context.Context, conn *zmtp.Conn) {
	if _, err := conn.Receive(); err != nil { // the subscription
		return
	}
	queue := make(chan batch, keptBatches)
	p.mu.Lock()
	p.subscribers[queue] = true
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.subscribers, queue)
	}()
	for {
		select {
		case b := <-queue:
			if conn.Send(b.frames()...) != nil {
				return
			}
		case <-ctx.Done():
			return
		}
	}
}

// answer replays the kept batches from each sequence number that it is asked for.
func (p *publisher) answer(_ context.Context, conn *zmtp.Conn) {
	for {
		request, err := conn.Receive()
		if err != nil || len(request) != 2 || len(request[1]) != 8 {
			return
		}
		p.mu.Lock()
		kept := p.kept[:len(p.kept):len(p.kept)]
		p.mu.Unlock()
		for _, b := range append(kept, batch{sequence: math.MaxUint64}) {
			if b.sequence >= binary.BigEndian.Uint64(request[1]) && conn.Send(append([][]byte{nil}, b.frames()...)...) != nil {
				return
			}
		}
	}
}

func (p *publisher) publish(payload []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	b := batch{p.next, payload}
	p.kept, p.next = append(p.kept[max(len(p.kept)+1-keptBatches, 0):], b), p.next+1
	if p.dropping > 0 {
		p.dropping--
		return
	}
	for queue := range p.subscribers {
		select {
		case queue <- b:
		default:
		}
	}
}

func (p *publisher) drop(batches int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropping = batches
}
