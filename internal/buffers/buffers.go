// Package buffers lends memory for bodies, against one budget.
package buffers

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// Sizes go up in steps of a quarter, so that little of a buffer is waste. Those beyond maxPooled are not kept.
const (
	minSize   = 256
	maxPooled = 16 << 20
)

// Budget counts the bytes on loan, and keeps returned buffers for reuse. The zero value lends nothing until SetLimit.
type Budget struct {
	limit, used atomic.Int64
	pools       [4*25 + 1]sync.Pool
}

// SetLimit changes the bound. Loans already made stay.
func (b *Budget) SetLimit(bytes int64) { b.limit.Store(bytes) }

// Use returns the bytes on loan, and their bound.
func (b *Budget) Use() (used, limit int64) { return b.used.Load(), b.limit.Load() }

// Buffer is a growing body. It belongs to one goroutine, and must be released.
type Buffer struct {
	Bytes  []byte
	budget *Budget
	loan   *[]byte
	source int // the size of the buffer that this one is made from
}

// New returns an empty Buffer.
func (b *Budget) New() Buffer { return Buffer{budget: b} }

// Derive returns an empty Buffer for another form of b's content, such as the decompressed one. Reserve counts the two as one.
func (b *Buffer) Derive() Buffer { return Buffer{budget: b.budget, source: cap(b.Bytes)} }

// Reserve makes room for size bytes in all, and reports whether the budget allowed it.
// No buffer gets more than half of what is left, so that large bodies cannot shut out small ones.
// A buffer that is the only one on loan is always allowed, so that no legal body is refused for good.
func (b *Buffer) Reserve(size int) bool {
	return b.reserve(size, func(others, wanted, limit int64) bool { return others <= int64(b.source) || others+2*wanted <= limit })
}

// ReserveSpare is Reserve for bytes that need not be held. It leaves half of the budget to those that must.
func (b *Buffer) ReserveSpare(size int) bool {
	fits := func(others, wanted, limit int64) bool { return others+wanted <= limit/2 }
	return int64(size) <= b.budget.limit.Load() && b.reserve(size, fits) // An announced size may be too large to round.
}

// reserve checks and charges the budget in one step, so that buffers that grow at once cannot all get the same room.
func (b *Buffer) reserve(size int, allowed func(others, wanted, limit int64) bool) bool {
	if size <= cap(b.Bytes) {
		return true
	}
	_, rounded := class(size)
	for wanted := int64(rounded); ; {
		used := b.budget.used.Load()
		if !allowed(used-int64(cap(b.Bytes)), wanted, b.budget.limit.Load()) {
			return false
		}
		if b.budget.used.CompareAndSwap(used, used+wanted) {
			b.grow(rounded)
			return true
		}
	}
}

// Append adds data even beyond the budget. It is for bytes that cannot be refused. They count as used, so later calls of Reserve may fail.
func (b *Buffer) Append(data []byte) {
	if size := len(b.Bytes) + len(data); size > cap(b.Bytes) {
		_, rounded := class(max(size, 2*cap(b.Bytes)))
		b.budget.used.Add(int64(rounded))
		b.grow(rounded)
	}
	b.Bytes = append(b.Bytes, data...)
}

// grow moves the bytes into memory that the budget has been charged for.
func (b *Buffer) grow(size int) {
	index, size := class(size)
	var loan *[]byte
	if size <= maxPooled {
		loan, _ = b.budget.pools[index].Get().(*[]byte)
	}
	if loan == nil {
		loan = new(make([]byte, 0, size))
	}
	moved := append(*loan, b.Bytes...)
	b.Release()
	b.Bytes, b.loan = moved, loan
}

// Release gives the memory back and leaves the Buffer empty.
func (b *Buffer) Release() {
	if b.loan == nil {
		return
	}
	index, size := class(cap(*b.loan))
	b.budget.used.Add(-int64(size))
	if size <= maxPooled {
		b.budget.pools[index].Put(b.loan)
	}
	b.Bytes, b.loan = nil, nil
}

// class rounds size up to the next pooled size.
func class(size int) (index, rounded int) {
	size = max(size, minSize) - 1
	shift := bits.Len(uint(size)) - 3
	return 4*shift + size>>shift, (size>>shift + 1) << shift
}
