package relay

import (
	"sync"
	"sync/atomic"
)

// longLock is a lock that may be held for as long as a write to a client takes. A wait for it is a wait on a channel,
// so virtual time can pass meanwhile, as it cannot with a sync.Mutex. Without a wait it touches no other memory.
// The zero value is unlocked.
type longLock struct {
	wanted   atomic.Int32 // by its holder and by those who wait
	once     sync.Once
	handOver chan struct{}
}

func (l *longLock) lock() {
	if l.wanted.Add(1) > 1 {
		<-l.channel()
	}
}

func (l *longLock) unlock() {
	if l.wanted.Add(-1) > 0 {
		l.channel() <- struct{}{}
	}
}

func (l *longLock) channel() chan struct{} {
	l.once.Do(func() { l.handOver = make(chan struct{}) })
	return l.handOver
}
