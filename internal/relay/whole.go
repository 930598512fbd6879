package relay

import (
	"bytes"
	"net/http"

	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

const (
	alwaysHeld = 64 << 10 // A reply of this size is held whatever the budget says.
	keptTail   = 4 << 10  // of a reply that is passed on, since its usage comes near the end
)

// wholeReply takes a reply that is not a stream of events. It holds the reply, so that another replica can still take over
// and a slow client keeps no replica waiting. An answer that the memory budget has no room for is passed on as it arrives.
type wholeReply struct {
	announced int // its Content-Length, or less than zero
	passing   bool
}

func (w *wholeReply) feed(a *attempt, data []byte) error {
	held := a.whole
	size := len(held.Bytes) + len(data)
	switch {
	case w.passing:
		return w.pass(a, data)
	case size <= max(alwaysHeld, cap(held.Bytes)), held.ReserveSpare(max(w.announced, size, 2*cap(held.Bytes))):
	case a.head.Status < http.StatusBadRequest && !a.answer.sink.begun():
		return w.startPassing(a, data)
	case size > maxReply:
		return errReplyTooLarge
	}
	held.Append(data)
	return nil
}

func (w *wholeReply) startPassing(a *attempt, data []byte) error {
	w.passing, a.answer.begun = true, true
	a.answer.alive.stop()
	start := *a.whole
	defer start.Release()
	*a.whole = a.answer.relay.Memory.New()
	a.answer.sink.identify(memberOf(start.Bytes, bytes.Index(start.Bytes, []byte(`"id":`))).ID, a.lease.Replica.ID)
	if err := w.pass(a, start.Bytes); err != nil {
		return err
	}
	return w.pass(a, data)
}

// pass writes to the client, and keeps the reply's last bytes in the attempt's buffer.
func (w *wholeReply) pass(a *attempt, data []byte) error {
	tail := a.whole
	tail.Append(data[max(0, len(data)-keptTail):])
	tail.Bytes = append(tail.Bytes[:0], tail.Bytes[max(0, len(tail.Bytes)-keptTail):]...)
	a.lease.Pause()
	defer a.lease.Resume(true)
	return asLeft(a.answer.sink.send(a.head, data))
}

// close ends a reply that has been passed on, after its call has ended with err.
func (w *wholeReply) close(a *attempt, err error) (timing.Outcome, error) {
	if err == nil && bytes.Contains(a.whole.Bytes, []byte(`"finish_reason":"abort"`)) {
		err = errAborted
	}
	if err != nil && failureOf(err).reason != abandoned {
		err = &failure{reason: notResumable, err: err}
	}
	if err != nil {
		return "", err
	}
	if tail := a.whole.Bytes; !a.job.route.light {
		a.usage = memberOf(tail, bytes.LastIndex(tail, []byte(`"usage":`))).Usage
		a.answer.usage = a.usage
	}
	outcome := outcomeOfStatus(a.head.Status)
	a.release(outcome)
	return outcome, asLeft(a.answer.sink.finish(a.head, nil, outcome))
}

// memberOf reads the member whose key begins at this index in a piece of JSON. A negative index gives nothing.
func memberOf(piece []byte, at int) sse.Chunk {
	if at < 0 {
		return sse.Chunk{}
	}
	key, rest, _ := bytes.Cut(piece[at:], []byte(":"))
	s := jsonscan.New(rest)
	return sse.Parse(bytes.Join([][]byte{[]byte("{"), key, []byte(":"), s.Skip(), []byte("}")}, nil))
}
