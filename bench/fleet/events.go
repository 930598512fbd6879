package main

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"

	"github.com/tinylib/msgp/msgp"

	"github.com/kvrouter/kvrouter/internal/zmtp"
)

const blockTokens = 16

// publisher announces a mock replica's cache as KV events. No prompt comes twice, so the oldest blocks leave first.
type publisher struct {
	listener net.Listener

	mu         sync.Mutex
	subscriber *zmtp.Conn
	sequence   uint64
	cached     []uint64
}

func startPublisher() (*publisher, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &publisher{listener: listener}
	go func() {
		for raw, err := listener.Accept(); err == nil; raw, err = listener.Accept() {
			conn, _ := zmtp.Open(raw, zmtp.Pub) // Without one, the indexes never fill, which is reported.
			p.mu.Lock()
			p.subscriber, p.cached = conn, nil
			p.mu.Unlock()
		}
	}()
	return p, nil
}

func (p *publisher) sources() string {
	return fmt.Sprintf(`{"0":{"endpoint":"tcp://%s"}}`, p.listener.Addr())
}

// store announces a new prompt, after the evictions that make room for it.
func (p *publisher) store(tokens int, session []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	blocks := tokens / blockTokens
	evicted := max(len(p.cached)+blocks-kvTokens/blockTokens, 0)
	event := func(b []byte, kind string, hashes []uint64, more uint32) []byte {
		b = msgp.AppendString(msgp.AppendString(msgp.AppendMapHeader(b, 2+more), "type"), kind)
		b = msgp.AppendArrayHeader(msgp.AppendString(b, "block_hashes"), uint32(len(hashes)))
		for _, hash := range hashes {
			b = msgp.AppendUint64(b, hash)
		}
		return b
	}
	b := msgp.AppendArrayHeader(msgp.AppendFloat64(msgp.AppendArrayHeader(nil, 2), 0), 2)
	b = event(b, "BlockRemoved", p.cached[:evicted], 0)
	p.cached = p.cached[evicted:]
	for range blocks {
		p.cached = append(p.cached, rand.Uint64())
	}
	b = event(b, "BlockStored", p.cached[len(p.cached)-blocks:], 3)
	b = msgp.AppendInt(msgp.AppendString(b, "block_size"), blockTokens)
	b = msgp.AppendStringFromBytes(msgp.AppendString(b, "session_id"), session)
	b = append(msgp.AppendArrayHeader(msgp.AppendString(b, "token_ids"), uint32(blocks*blockTokens)), make([]byte, blocks*blockTokens)...)
	p.sequence++
	if p.subscriber != nil {
		_ = p.subscriber.Send(nil, binary.BigEndian.AppendUint64(nil, p.sequence), b) // The router may have been stopped.
	}
}
