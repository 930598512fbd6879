package dataset

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/kvrouter/kvrouter/internal/workload"
)

// wekaRequest is an entry of a conversation that WEKA's kv-cache-tester recorded: a request, or a sub-agent with its own.
type wekaRequest struct {
	Start     float64     `json:"t"` // seconds, as the next two
	Took      float64     `json:"api_time"`
	ThinkTime *float64    `json:"think_time"`
	In        *int        `json:"in"`
	Out       int         `json:"out"`
	IDs       []int64     `json:"hash_ids"`
	Runs      [][2]uint32 `json:"hash_runs"` // the same ids, as pairs of a first id and a count

	Type       string        `json:"type"`
	Requests   []wekaRequest `json:"requests"`
	ToolTokens int           `json:"tool_tokens"`
}

// wekaReader reads the threads of one conversation.
type wekaReader struct {
	blockSize int
	scope     uint64 // sets this conversation's ids apart from others'; 0 if ids are global
	caveats   []string
}

func readWEKA(r record) (item Item, err error) {
	w := wekaReader{blockSize: 64}
	if r.has("blocksize") {
		w.blockSize, err = r.tokens("block size", "blocksize")
		if err != nil || w.blockSize == 0 {
			return item, cmp.Or(err, errors.New("the block size is 0"))
		}
	}
	tools := 0
	if r.has("tooltokens") {
		if tools, err = r.tokens("length of the tools", "tooltokens"); err != nil {
			return item, err
		}
	}
	if unquote(r.take("hashidscope")) != "global" {
		w.scope = xxh3.HashSeed(r.fields["requests"], xxh3.Hash(r.take("id")))
	}
	item.Unused = unusedInside("requests", r.fields["requests"], "t", "api_time", "think_time", "in", "out", "hash_ids", "hash_runs", "type", "requests", "tool_tokens")
	requests, err := decode[[]wekaRequest](r, "requests", `a list of {"t": seconds, "in": tokens, "out": tokens, "hash_ids": […]}`)
	if err != nil {
		return item, err
	}
	item.Conversation, err = w.thread(requests, tools)
	if item.Conversation == nil {
		item.Skip = "no request with both input and output"
	}
	item.Caveats = w.caveats
	return item, err
}

func (w *wekaReader) thread(requests []wekaRequest, toolTokens int) (c workload.Conversation, err error) {
	var (
		turn               workload.Turn
		ids, opening       []int64
		blocks             []uint64
		lastEnd, delegated float64
	)
	for i, q := range requests {
		if q.Type == "subagent" {
			subagent, err := w.thread(q.Requests, q.ToolTokens)
			if err != nil {
				return nil, fmt.Errorf("request %d, a sub-agent: %w", i+1, err)
			}
			if subagent != nil {
				last := q.Requests[len(q.Requests)-1]
				turn.Subagents, delegated = append(turn.Subagents, subagent), max(delegated, last.Start+last.Took-q.Requests[0].Start)
			}
			continue
		}
		previous := ids
		if ids, err = q.blockIDs(w.blockSize); err != nil {
			return nil, fmt.Errorf("request %d: %w", i+1, err)
		}
		pause := q.Start - lastEnd
		if lastEnd = q.Start + q.Took; q.ThinkTime != nil {
			pause = *q.ThinkTime
		}
		if *q.In == 0 || q.Out == 0 {
			w.caveats, ids = append(w.caveats, "a turn with no input or no output is left out"), previous
			continue
		}
		if c == nil {
			opening, pause = ids[:min(len(ids), toolTokens/w.blockSize)], 0
		}
		// Local ids cannot show what conversations share, so tool definitions of one length are taken to be the same.
		if w.scope != 0 {
			turn.Shared = commonPrefix(ids, opening)
		}
		blocks = w.extend(blocks, commonPrefix(ids, previous), ids, turn.Shared, toolTokens)
		turn.Row = workload.Row{Prompt: *q.In, Output: q.Out, Blocks: slices.Clip(blocks), BlockSize: w.blockSize}
		turn.Pause = time.Duration(min(max(0, pause-delegated), 1e9) * float64(time.Second)) // the recorded pause includes the sub-agents
		c, turn, delegated = append(c, turn), workload.Turn{}, 0
	}
	for _, subagent := range turn.Subagents { // no turn waits for these, so they end the conversation
		c = append(c, subagent...)
	}
	return c, nil
}

// extend names the blocks of ids, of which the first few are those of the last turn. Turns share memory where they can.
func (w *wekaReader) extend(last []uint64, kept int, ids []int64, tools, toolTokens int) []uint64 {
	blocks := last
	if kept < len(last) {
		blocks = append(make([]uint64, 0, len(ids)), last[:kept]...)
	}
	for i := kept; i < len(ids); i++ {
		parent, name := uint64(0), uint64(ids[i])^w.scope
		if i > 0 {
			parent = blocks[i-1]
		}
		if i < tools {
			name = uint64(toolTokens)
		}
		var word [8]byte
		binary.LittleEndian.PutUint64(word[:], name)
		blocks = append(blocks, xxh3.HashSeed(word[:], parent))
	}
	return blocks
}

// blockIDs checks the request's lengths, and returns the ids that its prompt covers.
func (q *wekaRequest) blockIDs(blockSize int) ([]int64, error) {
	if q.In == nil || min(*q.In, q.Out) < 0 || max(*q.In, q.Out) > maxTokens {
		return nil, fmt.Errorf(`"in" and "out" must be lengths from 0 to %d`, maxTokens)
	}
	needed, ids := (*q.In+blockSize-1)/blockSize, q.IDs
	for _, run := range q.Runs {
		for n := range min(int(run[1]), needed-len(ids)) {
			ids = append(ids, int64(run[0])+int64(n))
		}
	}
	return ids[:min(needed, len(ids))], nil
}

func commonPrefix(a, b []int64) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
