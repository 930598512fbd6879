package relay

import (
	"fmt"
	"time"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// gapBatch is how many events pass before a stream's ITL samples are handed to the metrics.
const gapBatch = 256

// sink is where an answer goes. One of finish, reply, refuse and cancel ends it. A write fails only if the client has left,
// and cancel then follows.
type sink interface {
	// begun reports whether a head has been sent, after which the status cannot change.
	begun() bool
	// send writes part of a stream. The head goes with the first part, and is ignored afterwards.
	send(head http1.Head, part []byte) error
	// finish writes the last part of a stream.
	finish(head http1.Head, part []byte, outcome timing.Outcome) error
	// reply writes a whole reply.
	reply(head http1.Head, body []byte, outcome timing.Outcome) error
	// refuse ends the answer with an error of the gateway's own.
	refuse(*dialect.Refusal)
	// cancel ends an answer that no one waits for any more.
	cancel()
	// identify gives the id that a replica has given the answer, as JSON, before the client can learn of it.
	identify(id []byte, replica string)
}

// answer is what a sink has been sent, over all attempts, and how long that took.
type answer struct {
	sink      sink
	relay     *Relay
	route     *route
	arrival   time.Duration
	source    *dispatch.Lease // of the latest attempt, or nil before the first
	begun     bool            // The client has been sent part of a replica's answer, and not only keep-alives.
	hideUsage bool            // The gateway asked for the usage chunk, and the client did not.

	timer timing.Timer
	usage timing.Usage
	gaps  metrics.Gaps

	// While the keep-alive runs, the lock guards these and the sink. The keep-alive adds no output to the transcript.
	mu         longLock
	transcript dialect.Transcript
	held       hold
	alive      keepAlive
}

func newAnswer(rl *Relay, j *job, to sink, arrival time.Duration) answer {
	return answer{
		sink: to, relay: rl, route: j.route, arrival: arrival, timer: timing.Start(arrival),
		transcript: dialect.NewTranscript(j.route.dialect, &j.body, rl.Memory),
	}
}

func (a *answer) lock() { a.mu.lock() }

func (a *answer) unlock() { a.mu.unlock() }

// start prepares for the attempts at a job that has been read.
func (a *answer) start(j *job) {
	a.held = newHold(j, a.relay.Memory)
	if j.body.Stream {
		a.alive.start(a)
	}
}

func (a *answer) stopKeepAlive() {
	a.lock()
	defer a.unlock()
	a.alive.stop()
}

func (a *answer) release() {
	a.stopKeepAlive()
	a.held.drop()
	a.transcript.Release()
}

// noteHead takes the head of a replica's stream, which goes with a keep-alive if that comes before any event.
func (a *answer) noteHead(head http1.Head) {
	a.lock()
	defer a.unlock()
	a.alive.head = head
}

// forgetAttempt drops what the client has not been sent of a replica's stream. The lock must be held.
func (a *answer) forgetAttempt() {
	a.held.drop()
	a.alive.head = http1.Head{}
}

// identityEdits returns the edits that keep a response's id, if the client has it or may get it before the replica has answered.
func (a *answer) identityEdits() []inspect.Edit {
	a.lock()
	defer a.unlock()
	if a.transcript.Open() || a.alive.timer != nil && a.alive.left(a) < keepAliveAfter/2 {
		return a.transcript.FixID()
	}
	return nil
}

// obstacle says what keeps another replica from finishing the answer, or is empty if nothing does.
func (a *answer) obstacle() string {
	if what := a.transcript.Obstacle(); what != "" || !a.held.off || !a.begun {
		return what
	}
	return "a background response"
}

// time notes when an event has come, whether or not it is held.
func (a *answer) time(c *sse.Chunk, now time.Duration) {
	if c.Output {
		a.timeOutput(now, c.Reasoning)
	} else if c.Choices > 0 {
		a.timer.Textless(now)
	}
}

// add makes an event part of the answer, and appends it to out unless it is hidden from the client.
func (a *answer) add(out, event []byte, c *sse.Chunk) []byte {
	event = a.transcript.Add(event, c)
	if len(c.ID) > 0 {
		a.sink.identify(c.ID, a.source.Replica.ID)
	}
	if c.Usage.Exact && !a.route.light {
		a.usage = c.Usage
		if a.hideUsage && c.UsageOnly() {
			return out
		}
	}
	return append(out, event...)
}

func (a *answer) timeOutput(now time.Duration, reasoning bool) {
	gap, ok := a.timer.Output(now, reasoning)
	if !ok {
		return
	}
	a.gaps.Add(gap)
	if a.timer.Events()%gapBatch == 0 {
		a.relay.Metrics.Gaps(a.labels(), &a.gaps)
	}
}

// finish ends the stream as a success, with events that the gateway has kept or made.
func (a *answer) finish(head http1.Head, events ...[]byte) error {
	var out []byte
	for _, event := range events {
		c := a.route.dialect.Read(new(sse.Reader), event)
		out = a.add(out, event, &c)
	}
	return a.sink.finish(head, out, timing.OK)
}

// reply sends a whole reply. After a keep-alive it can only be an error, and ends the stream.
func (a *answer) reply(head http1.Head, body []byte, outcome timing.Outcome) error {
	if !a.sink.begun() {
		return a.sink.reply(head, body, outcome)
	}
	if !sse.Parse(body).Failed {
		body = a.route.dialect.ErrorBody(&dialect.Refusal{Status: head.Status, Code: string(replicaError), Message: fmt.Sprintf("The replica answered with status %d.", head.Status)})
	}
	return a.sink.finish(head, a.transcript.ErrorEvents(head.Status, body), outcome)
}

// labels holds only names that a replica has listed, so that clients cannot create series.
func (a *answer) labels() metrics.Labels {
	labels := metrics.Labels{Operation: a.route.operation}
	if lease := a.source; lease != nil {
		labels.Model, labels.Pool, labels.Precision = lease.Model, lease.Placement.Pool, string(lease.Placement.Precision)
		labels.Length, labels.BaseModel = metrics.LengthOf(a.promptTokens()), lease.BaseModel
	}
	return labels
}

// promptTokens is the replica's count once it has come, and routing's estimate until then.
func (a *answer) promptTokens() int {
	if a.usage.Exact || a.source == nil {
		return a.usage.PromptTokens
	}
	return a.source.Placement.PromptTokens
}

func (a *answer) record(outcome timing.Outcome) timing.Record {
	usage := a.usage
	usage.PromptTokens = a.promptTokens()
	return a.timer.Finish(a.relay.Clock.Now(), outcome, usage)
}
