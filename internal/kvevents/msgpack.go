package kvevents

import (
	"errors"

	"github.com/tinylib/msgp/msgp"
)

var errMalformed = errors.New("the batch is not vLLM's MessagePack")

// cursor reads MessagePack in place. After an error it yields only zero values. It reads nil as a zero value too.
type cursor struct {
	data []byte
	err  error
}

func (c *cursor) advance(rest []byte, err error) {
	c.data = rest
	if err != nil {
		c.fail()
	}
}

func (c *cursor) fail() { c.data, c.err = nil, errMalformed }

func (c *cursor) skip() { c.advance(msgp.Skip(c.data)) }

// null passes over a nil, if that comes next.
func (c *cursor) null() bool {
	found := msgp.IsNil(c.data)
	if found {
		c.skip()
	}
	return found
}

func read[T any](c *cursor, decode func([]byte) (T, []byte, error)) (value T) {
	if c.null() {
		return value
	}
	value, rest, err := decode(c.data)
	c.advance(rest, err)
	return value
}

func (c *cursor) text() []byte   { return read(c, msgp.ReadStringZC) }
func (c *cursor) number() uint64 { return read(c, msgp.ReadUint64Bytes) }
func (c *cursor) array() int     { return c.members(read(c, msgp.ReadArrayHeaderBytes)) }
func (c *cursor) object() int    { return c.members(read(c, msgp.ReadMapHeaderBytes)) }

// members refuses more members than the data could hold, so that no loop over them outlasts the data.
func (c *cursor) members(n uint32) int {
	if uint64(n) > uint64(len(c.data)) {
		c.fail()
		return 0
	}
	return int(n)
}

// hash reads a block's hash, which is an integer or a digest. Of a digest it keeps the low 64 bits, as vLLM does.
func (c *cursor) hash() (hash uint64) {
	switch msgp.NextType(c.data) {
	case msgp.IntType:
		return uint64(read(c, msgp.ReadInt64Bytes))
	case msgp.BinType:
		for _, b := range read(c, msgp.ReadBytesZC) {
			hash = hash<<8 | uint64(b)
		}
		return hash
	}
	return c.number()
}
