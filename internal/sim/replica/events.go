package replica

import (
	"net"
	"net/http"
	"time"

	"github.com/tinylib/msgp/msgp"

	"github.com/kvrouter/kvrouter/internal/sim"
)

// droppedBatches is how many batches the drop-events action keeps from subscribers.
const droppedBatches = 10

// source is what KV events say of a request besides its blocks' ids.
type source struct {
	prompt, answer []int32
	session        string
	announced      int // leading blocks that have been considered
}

func (s *source) token(i int) int32 {
	if i < len(s.prompt) {
		return s.prompt[i]
	}
	return s.answer[i-len(s.prompt)]
}

// announcer writes an engine's changes as vLLM's KV events. The process's lock guards it. A nil one does nothing.
type announcer struct {
	publisher   *publisher
	generations map[int]*generation
	onGPU       map[uint64]bool
	events      packed // since the last batch
	count       int
}

func (p *process) startEvents() error {
	if !p.options.KVEvents {
		return nil
	}
	host, _, _ := net.SplitHostPort(p.listener.Addr().String())
	publisher, err := startPublisher(host, p.options.Listen)
	if err == nil {
		p.events = &announcer{publisher: publisher, generations: p.generations, onGPU: map[uint64]bool{}}
		p.engine.Watch(p.events)
	}
	return err
}

func (p *process) eventSources(w http.ResponseWriter, _ *http.Request) {
	if p.events == nil {
		writeJSON(w, http.StatusOK, `{}`)
		return
	}
	writeJSON(w, http.StatusOK, `{"0":{"enable_kv_cache_events":true,"publisher":"zmq","endpoint":"tcp://%s","replay_endpoint":"tcp://%s","buffer_steps":%d,"topic":""}}`,
		p.events.publisher.live.Addr(), p.events.publisher.replay.Addr(), keptBatches)
}

// DropEvents keeps the next batches of KV events from subscribers, as a full socket does. They can still be replayed.
func (r *Replica) DropEvents(batches int) {
	if events := r.current().events; events != nil {
		events.publisher.drop(batches)
	}
}

// Stored implements sim.Watcher.
func (a *announcer) Stored(r *sim.Request, blocks int) { a.announce(a.generations[r.ID], blocks) }

// announce stores those of g's leading blocks that are new.
func (a *announcer) announce(g *generation, blocks int) {
	if a == nil || g == nil {
		return
	}
	blocks = min(blocks, len(g.Blocks))
	from := min(g.announced, blocks)
	for from > 0 && !a.onGPU[g.Blocks[from-1]] { // A preempted request may have lost some.
		from--
	}
	for from < blocks && a.onGPU[g.Blocks[from]] {
		from++
	}
	g.announced = blocks
	if from == blocks {
		return
	}
	e := a.begin("BlockStored", "GPU", g.Blocks[from:blocks], 5)
	if e.text("parent_block_hash"); from == 0 {
		e.null()
	} else {
		e.number(g.Blocks[from-1])
	}
	e.text("token_ids").array((blocks - from) * blockSize)
	for i := from * blockSize; i < blocks*blockSize; i++ {
		e.number(uint64(g.token(i)))
	}
	e.text("block_size").number(blockSize).text("kv_cache_spec_kind").text("full_attention").text("session_id").text(g.session)
	for _, id := range g.Blocks[from:blocks] {
		a.onGPU[id] = true
	}
}

// Evicted implements sim.Watcher.
func (a *announcer) Evicted(id uint64) {
	delete(a.onGPU, id)
	a.begin("BlockRemoved", "GPU", []uint64{id}, 0)
}

// StoredOnHost implements sim.Watcher.
func (a *announcer) StoredOnHost(id uint64) {
	a.begin("BlockStored", "CPU", []uint64{id}, 3).text("parent_block_hash").null().text("token_ids").array(0).text("block_size").number(0)
}

// EvictedFromHost implements sim.Watcher.
func (a *announcer) EvictedFromHost(id uint64) { a.begin("BlockRemoved", "CPU", []uint64{id}, 0) }

// begin writes the fields that every event has. The caller adds so many more.
func (a *announcer) begin(kind, medium string, ids []uint64, more int) *packed {
	a.count++
	e := a.events.object(4 + more).text("type").text(kind).text("block_hashes").array(len(ids))
	for _, id := range ids {
		e.number(id)
	}
	return e.text("medium").text(medium).text("group_idx").number(0)
}

func (a *announcer) flush() {
	if a == nil || a.count == 0 {
		return
	}
	batch := packed(msgp.AppendFloat64(msgp.AppendArrayHeader(nil, 3), float64(time.Now().UnixMicro())/1e6))
	const rank = 0
	a.publisher.publish(append(append(*batch.array(a.count), a.events...), rank))
	a.events, a.count = a.events[:0], 0
}

func (a *announcer) close() {
	if a != nil {
		a.publisher.close()
	}
}

// packed is MessagePack that is being written.
type packed []byte

func (p *packed) set(data []byte) *packed {
	*p = data
	return p
}

func (p *packed) null() *packed           { return p.set(msgp.AppendNil(*p)) }
func (p *packed) array(n int) *packed     { return p.set(msgp.AppendArrayHeader(*p, uint32(n))) }
func (p *packed) object(n int) *packed    { return p.set(msgp.AppendMapHeader(*p, uint32(n))) }
func (p *packed) text(s string) *packed   { return p.set(msgp.AppendString(*p, s)) }
func (p *packed) number(n uint64) *packed { return p.set(msgp.AppendUint64(*p, n)) }
