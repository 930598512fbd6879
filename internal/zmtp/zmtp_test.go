package zmtp

import (
	"bytes"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"
)

// recorded is a peer that has already said all that it will.
type recorded struct {
	net.Conn
	io.Reader
}

func (r recorded) Read(p []byte) (int, error) { return r.Reader.Read(p) }
func (recorded) Write(p []byte) (int, error)  { return len(p), nil }
func (recorded) SetDeadline(time.Time) error  { return nil }

// hello is how a PUB socket of ZMTP 3.1 begins.
var hello = "\xff\x00\x00\x00\x00\x00\x00\x00\x01\x7f\x03\x01NULL" + strings.Repeat("\x00", 48) + "\x04\x19\x05READY\x0bSocket-Type\x00\x00\x00\x03PUB"

func open(wire string) (*Conn, error) { return Open(recorded{Reader: strings.NewReader(wire)}, Sub) }

func TestFramesOfAnySizeArriveAndCommandsDoNot(t *testing.T) {
	large := bytes.Repeat([]byte("x"), 100_000)
	c, err := open(hello + "\x04\x07\x04PING\x00\x00" + "\x01\x00\x01\x02ab" + string(appendFrame(nil, 0, large)))
	if err != nil {
		t.Fatal(err)
	}
	if frames, err := c.Receive(); err != nil || !slices.EqualFunc(frames, [][]byte{{}, []byte("ab"), large}, bytes.Equal) {
		t.Errorf("got %d frames and %v", len(frames), err)
	}
}

func TestBadPeersGetAnError(t *testing.T) {
	for wire, want := range map[string]error{
		strings.Repeat("HTTP/1.1 400 Bad Request\r\n", 3): errNotZMTP,
		strings.Replace(hello, "NULL\x00", "CURVE", 1):    errNotZMTP,
		hello + "\x02\xff\xff\xff\xff\xff\xff\xff\xff":    errTooLarge,
		hello + strings.Repeat("\x01\x00", maxFrames+1):   errTooLarge,
		hello + "\x00\x05ab":                              io.ErrUnexpectedEOF,
	} {
		c, err := open(wire)
		if err == nil {
			_, err = c.Receive()
		}
		if !errors.Is(err, want) {
			t.Errorf("%q gives %v, want %v", wire, err, want)
		}
	}
}

func FuzzReceive(f *testing.F) {
	f.Add("\x01\x00\x01\x02ab\x02\x00\x00\x00\x00\x00\x00\x00\x01c")
	f.Fuzz(func(t *testing.T, wire string) {
		c, err := open(hello + wire)
		for received := 0; err == nil; {
			var frames [][]byte
			frames, err = c.Receive()
			if received += len(bytes.Join(frames, nil)); received > len(wire) {
				t.Fatalf("%d bytes came out of %d", received, len(wire))
			}
		}
	})
}
