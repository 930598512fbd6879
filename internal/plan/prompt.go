package plan

import (
	"github.com/kvrouter/kvrouter/internal/sim"
	"github.com/kvrouter/kvrouter/internal/workload"
	"github.com/kvrouter/kvrouter/routing"
)

const blockBytes = 512

// scramble is the finaliser of SplitMix64.
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// forEngine is the row in tokens. Each lap through the trace has content of its own.
func forEngine(row *workload.Row, lap int) sim.Request {
	q := sim.Request{Prompt: row.Prompt, Output: row.Output, Blocks: row.Blocks, BlockSize: row.BlockSize}
	if row.BlockSize <= 0 {
		q.Blocks = nil
	} else if lap > 0 {
		q.Blocks = make([]uint64, len(row.Blocks))
		for i, id := range row.Blocks {
			q.Blocks[i] = scramble(scramble(id) + uint64(lap))
		}
	}
	return q
}

// forRouter is the same prompt as a gateway sees it: as text of 3.3 to 4.3 bytes a token, with no limit on its answer.
func forRouter(q *sim.Request, serial int) routing.Request {
	unique := scramble(^uint64(serial))
	language := unique
	if len(q.Blocks) > 0 {
		language = scramble(q.Blocks[0] + 1)
	}
	tenthsPerToken := 33 + int(language%11)
	size := q.Prompt * tenthsPerToken / 10

	blocks := make([]routing.Block, (size+blockBytes-1)/blockBytes)
	for i := range blocks {
		end, id := min((i+1)*blockBytes, size), unique
		if lastToken := (end - 1) * 10 / tenthsPerToken; lastToken < len(q.Blocks)*q.BlockSize {
			id = q.Blocks[lastToken/q.BlockSize]
		}
		blocks[i] = routing.Block{Hash: scramble(scramble(id) + uint64(end)), End: int32(end)}
	}
	return routing.Request{Blocks: blocks, Bytes: size, BodyBytes: size, Stream: true}
}
