package workload

import (
	"slices"
	"sort"
	"time"
)

// Conversation is the turns of one agent, each of which waits for the answer to the last.
type Conversation []Turn

// Turn is a request of a conversation. Its Row has no arrival time.
type Turn struct {
	Row
	Shared int // leading blocks that other conversations have too, such as tool definitions

	// Subagents run side by side after the last answer. Pause follows them, and then the turn is sent.
	Subagents []Conversation
	Pause     time.Duration
}

// FullBlocks returns the ids of the blocks that the prompt fills, which are those that a cache keeps.
func (r Row) FullBlocks() []uint64 {
	if r.BlockSize <= 0 {
		return nil
	}
	return r.Blocks[:min(len(r.Blocks), r.Prompt/r.BlockSize)]
}

// Turns counts the requests, with those of sub-agents.
func (c Conversation) Turns() int {
	n := len(c)
	for _, turn := range c {
		for _, subagent := range turn.Subagents {
			n += subagent.Turns()
		}
	}
	return n
}

// Within returns the conversation up to its first turn that does not fit a context limit, and likewise each sub-agent.
func (c Conversation) Within(limit int) Conversation {
	var kept Conversation
	for _, turn := range c {
		if turn.Prompt+turn.Output > limit {
			break
		}
		subagents := turn.Subagents
		turn.Subagents = nil
		for _, subagent := range subagents {
			if subagent = subagent.Within(limit); subagent != nil {
				turn.Subagents = append(turn.Subagents, subagent)
			}
		}
		kept = append(kept, turn)
	}
	return kept
}

// Conversations joins rows, given in order of arrival, into conversations.
// A row continues its session or, if it has none, the row whose prompt it extends.
func Conversations(rows []Row) []Conversation {
	var all []Conversation
	var lastEnd []time.Duration
	bySession, byLastBlock, seen := map[int]int{}, map[uint64]int{}, map[uint64]bool{}
	for _, row := range rows {
		blocks := row.FullBlocks()
		i, continues := bySession[row.Session]
		for b := len(blocks) - 1; b >= 0 && !continues && row.Session == 0; b-- {
			i, continues = byLastBlock[blocks[b]]
			delete(byLastBlock, blocks[b])
		}
		if !continues {
			i, all, lastEnd = len(all), append(all, nil), append(lastEnd, row.Arrival)
		}
		if row.Session != 0 {
			bySession[row.Session] = i
		} else if n := len(blocks); n > 0 && (continues || !seen[blocks[n-1]]) { // a common system prompt alone joins nothing
			byLastBlock[blocks[n-1]] = i
		}
		for b := len(blocks) - 1; b >= 0 && !seen[blocks[b]]; b-- {
			seen[blocks[b]] = true
		}
		pause := max(0, row.Arrival-lastEnd[i])
		lastEnd[i] = row.End()
		row.Arrival = 0
		all[i] = append(all[i], Turn{Row: row, Pause: pause})
	}
	MarkShared(all)
	return all
}

// MarkShared raises each turn's Shared to cover the blocks that occur in more than one of the conversations.
func MarkShared(all []Conversation) {
	const several = -1
	owners := map[uint64]int{}
	for i, c := range all {
		c.visit(func(turn *Turn) {
			for _, id := range slices.Backward(turn.Blocks) {
				owner, known := owners[id]
				if known && (owner == i || owner == several) {
					break // and so are all blocks before it
				}
				owners[id] = i
				if known {
					owners[id] = several
				}
			}
		})
	}
	for _, c := range all {
		c.visit(func(turn *Turn) {
			turn.Shared = max(turn.Shared, sort.Search(len(turn.Blocks), func(b int) bool { return owners[turn.Blocks[b]] != several }))
		})
	}
}

func (c Conversation) visit(f func(*Turn)) {
	for i := range c {
		for _, subagent := range c[i].Subagents {
			subagent.visit(f)
		}
		f(&c[i])
	}
}
