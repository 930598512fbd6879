// Package zmtp speaks as much of ZeroMQ's wire protocol, ZMTP 3.0, as vLLM's KV events need: the handshake without
// security, and messages of several frames.
package zmtp

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

// Kind is a type of socket.
type Kind string

// The kinds.
const (
	Pub    Kind = "PUB"
	Sub    Kind = "SUB"
	Dealer Kind = "DEALER"
	Router Kind = "ROUTER"
)

// MaxMessage bounds the bytes of one message. Memory is taken only as they arrive.
const MaxMessage = 32 << 20

const (
	maxFrames        = 8
	keptBuffer       = 64 << 10 // A buffer that has grown larger is dropped after use.
	handshakeTimeout = 5 * time.Second

	// The flags of a frame.
	more, long, command = 1, 2, 4
)

var (
	errNotZMTP  = errors.New("the port does not speak ZeroMQ 4 without security")
	errTooLarge = fmt.Errorf("a message has more than %d MiB or %d frames", MaxMessage>>20, maxFrames)
)

// Conn is a connection after its handshake. One goroutine may read while another writes.
type Conn struct {
	net.Conn
	reader  *bufio.Reader
	limited io.LimitedReader
	message bytes.Buffer
	frames  [maxFrames][]byte
}

// Open greets the peer as a socket of the given kind. The caller closes conn, also after an error.
func Open(conn net.Conn, kind Kind) (*Conn, error) {
	c := &Conn{Conn: conn, reader: bufio.NewReaderSize(conn, 16<<10)}
	greeting := [64]byte{0: 0xff, 9: 0x7f, 10: 3}
	copy(greeting[12:], "NULL")
	ready := append(binary.BigEndian.AppendUint32([]byte("\x05READY\x0bSocket-Type"), uint32(len(kind))), kind...)
	if err := conn.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return nil, err
	}
	if _, err := conn.Write(greeting[:]); err != nil {
		return nil, err
	}
	var theirs [len(greeting)]byte
	if _, err := io.ReadFull(c.reader, theirs[:]); err != nil {
		return nil, fmt.Errorf("%w: %w", errNotZMTP, err)
	}
	if theirs[0] != 0xff || theirs[10] < 3 || !bytes.Equal(theirs[12:32], greeting[12:32]) {
		return nil, errNotZMTP
	}
	if _, err := conn.Write(appendFrame(nil, command, ready)); err != nil {
		return nil, err
	}
	if flags, err := c.readFrame(); err != nil {
		return nil, fmt.Errorf("the ZeroMQ handshake failed: %w", err)
	} else if flags&command == 0 || !bytes.HasPrefix(c.message.Bytes(), []byte("\x05READY")) {
		return nil, errNotZMTP
	}
	return c, conn.SetDeadline(time.Time{})
}

// Subscribe asks a publisher for every topic.
func (c *Conn) Subscribe() error { return c.Send([]byte{1}) }

// Send writes one message.
func (c *Conn) Send(frames ...[]byte) error {
	var wire []byte
	for i, frame := range frames {
		var flags byte
		if i < len(frames)-1 {
			flags = more
		}
		wire = appendFrame(wire, flags, frame)
	}
	_, err := c.Write(wire)
	return err
}

func appendFrame(wire []byte, flags byte, body []byte) []byte {
	if len(body) > 255 {
		return append(binary.BigEndian.AppendUint64(append(wire, flags|long), uint64(len(body))), body...)
	}
	return append(append(wire, flags, byte(len(body))), body...)
}

// Receive returns the frames of the next message. They are valid until the next call.
func (c *Conn) Receive() ([][]byte, error) {
	if c.message.Reset(); c.message.Cap() > keptBuffer {
		c.message, c.frames = bytes.Buffer{}, [maxFrames][]byte{}
	}
	var bounds [maxFrames + 1]int
	for n := 0; n < maxFrames; {
		flags, err := c.readFrame()
		if err != nil {
			return nil, err
		}
		if flags&command != 0 {
			c.message.Truncate(bounds[n])
			continue
		}
		n++
		bounds[n] = c.message.Len()
		if flags&more == 0 {
			for i := range n {
				c.frames[i] = c.message.Bytes()[bounds[i]:bounds[i+1]]
			}
			return c.frames[:n], nil
		}
	}
	return nil, errTooLarge
}

// Buffered reports whether more has arrived than has been received.
func (c *Conn) Buffered() bool { return c.reader.Buffered() > 0 }

// readFrame appends a frame's body to the message.
func (c *Conn) readFrame() (flags byte, err error) {
	head, err := c.reader.Peek(2)
	if err != nil {
		return 0, err
	}
	flags, size := head[0], uint64(head[1])
	if flags&long != 0 {
		if head, err = c.reader.Peek(9); err != nil {
			return 0, err
		}
		size = binary.BigEndian.Uint64(head[1:])
	}
	if size > uint64(MaxMessage-c.message.Len()) {
		return 0, errTooLarge
	}
	_, _ = c.reader.Discard(len(head)) // Peek has shown that these bytes are there.
	c.limited = io.LimitedReader{R: c.reader, N: int64(size)}
	if _, err = c.message.ReadFrom(&c.limited); err == nil && c.limited.N > 0 {
		err = io.ErrUnexpectedEOF
	}
	return flags, err
}
