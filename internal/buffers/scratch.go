package buffers

import "sync"

// ScratchSize is the length of a Scratch.
const ScratchSize = 16 << 10

// Scratch is memory for one read or write. Streams borrow it only while they read or write,
// so a waiting stream holds none.
type Scratch [ScratchSize]byte

var scratches = sync.Pool{New: func() any { return new(Scratch) }}

// Borrow returns a Scratch with undefined content.
func Borrow() *Scratch { return scratches.Get().(*Scratch) }

// Return ends the loan.
func (s *Scratch) Return() { scratches.Put(s) }
