package relay

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/kvrouter/kvrouter/internal/http1"
)

// keepAliveAfter is the longest that a stream's client hears nothing. The first keep-alive fixes the reply's status at 200,
// so it comes after the refusal that ends the default timeouts.outage.
const keepAliveAfter = 12 * time.Second

// keepAlive writes to a stream that is silent, wherever its request waits. It runs on a timer, under the answer's lock.
type keepAlive struct {
	answer *atomic.Pointer[answer] // is cleared at the end, since the runtime may keep a stopped timer until it is due
	timer  *time.Timer             // nil unless it is running
	last   time.Duration           // when the client was last sent an event
	head   http1.Head              // of the replica that is answering, if one is
}

func (k *keepAlive) start(a *answer) {
	a.lock()
	defer a.unlock()
	waiting := new(atomic.Pointer[answer])
	waiting.Store(a)
	k.answer, k.last = waiting, a.relay.Clock.Now()
	k.timer = time.AfterFunc(k.left(a), func() {
		if a := waiting.Load(); a != nil {
			a.alive.fire(a)
		}
	})
}

// stop must be called with the answer's lock held.
func (k *keepAlive) stop() {
	if k.timer != nil {
		k.timer.Stop()
		k.timer = nil
		k.answer.Store(nil)
	}
}

func (k *keepAlive) left(a *answer) time.Duration {
	return k.last + keepAliveAfter - a.relay.Clock.Now()
}

func (k *keepAlive) fire(a *answer) {
	a.lock()
	defer a.unlock()
	if k.timer == nil {
		return
	}
	if k.left(a) <= 0 {
		head := k.head
		if head.Status == 0 {
			head = http1.Head{Status: http.StatusOK, Lines: []byte("Content-Type: text/event-stream; charset=utf-8\r\n" + unbuffered)}
		}
		out := a.held.releaseOpening(a)
		if a.sink.send(head, append(out, a.transcript.KeepAlive()...)) != nil {
			return // The request learns of it at its own next write.
		}
		k.last = a.relay.Clock.Now()
	}
	k.timer.Reset(k.left(a))
}
