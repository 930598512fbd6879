package relay

import (
	"context"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Copies are dropped beyond these bounds, so that a slow mirror cannot take what clients need.
const (
	maxMirrored = 256 // requests whose copies are under way
	// Their bodies may take this part of limits.body_memory, and only while half of it is free.
	mirrorMemoryShare = 8
)

// mirrorLoad counts the requests whose copies are under way. The zero value is ready.
type mirrorLoad struct {
	mu       sync.Mutex
	requests int
	bytes    int64
}

func (m *mirrorLoad) take(bytes int64, memory *buffers.Budget) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	used, limit := memory.Use()
	if m.requests >= maxMirrored || m.bytes+bytes > limit/mirrorMemoryShare || used > limit/2 {
		return false
	}
	m.requests, m.bytes = m.requests+1, m.bytes+bytes
	return true
}

func (m *mirrorLoad) release(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.requests, m.bytes = m.requests-1, m.bytes-bytes
}

// mirror sends a copy of a job to each pool, and releases the job's body when all have ended. It returns at once.
//
// It is called once the client has its answer. So a copy delays no event, and a prompt that harms replicas is never copied.
func (rl *Relay) mirror(original *job, body buffers.Buffer, pools []string) {
	size := int64(cap(body.Bytes))
	if !rl.mirrored.take(size, rl.Memory) {
		body.Release()
		for _, pool := range pools {
			rl.Metrics.Copy(pool, metrics.Dropped)
		}
		return
	}
	j, route := *original, *original.route
	route.operation, j.route = metrics.Mirror, &route
	go func() {
		var others sync.WaitGroup
		for _, pool := range pools[1:] {
			others.Go(func() { rl.sendCopy(&j, pool) })
		}
		rl.sendCopy(&j, pools[0])
		others.Wait()
		body.Release()
		rl.mirrored.release(size)
	}()
}

// sendCopy makes one attempt, without the queue, retries or containment, all of which are shared with clients.
func (rl *Relay) sendCopy(j *job, pool string) {
	arrival, need := rl.Clock.Now(), j.need()
	need.Arrival, need.CopyFor, need.Copy, need.NoWait = arrival, pool, true, true
	need.Tenant, need.Pin, need.Pools, need.OtherModels = "", "", nil, nil
	lease, _, err := rl.Dispatcher.Acquire(context.Background(), &need)
	if err != nil {
		rl.Recorder.AddDroppedCopy(pool, j.conversation(), arrival, !rl.Dispatcher.Catalog().Serves(pool))
		return
	}
	defer lease.Close()
	whole, a := rl.Memory.New(), newAnswer(rl, j, new(discard), arrival)
	defer whole.Release()
	defer a.release()
	a.source, a.held = lease, hold{off: true}
	try := attempt{job: j, answer: &a, lease: lease, whole: &whole, onOutput: func(time.Duration) {}}
	var r result
	try.run(&r)
	rec := record.Request{Record: a.record(r.record.Outcome), Labels: a.labels(), Arrival: arrival}
	j.grade(&rec)
	rl.Recorder.AddCopy(&rec, j.conversation(), &a.gaps)
}

// discard is the sink of a copy.
type discard struct{ started bool }

func (d *discard) begun() bool { return d.started }

func (d *discard) send(http1.Head, []byte) error {
	d.started = true
	return nil
}

func (*discard) finish(http1.Head, []byte, timing.Outcome) error { return nil }
func (*discard) reply(http1.Head, []byte, timing.Outcome) error  { return nil }
func (*discard) refuse(*dialect.Refusal)                         {}
func (*discard) cancel()                                         {}
func (*discard) identify([]byte, string)                         {}
