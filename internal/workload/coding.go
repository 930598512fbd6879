package workload

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
)

// CodingName names the workload that Coding generates.
const CodingName = "coding"

const (
	codingContext       = 128_000
	codingConversations = 400
)

// Coding generates the long conversations of coding agents. Equal arguments give equal conversations.
// Under a smaller context limit than its own, every length shrinks in proportion. A limit of 0 is none.
//
// Its shape follows recordings of Claude Code.
func Coding(seed uint64, limit int) ([]Conversation, error) {
	if limit = min(cmp.Or(limit, codingContext), codingContext); limit < minContext {
		return nil, fmt.Errorf("a generated workload needs a context of at least %d tokens, not %d", minContext, limit)
	}
	g := &coder{generator: generator{Rand: rand.New(rand.NewPCG(seed, math.MaxUint64)), blockSize: max(16, limit/500), limit: limit}}
	tools := g.popular(g.texts(20, g.scaled(12_000), 0.2), 0.8)
	g.subagentTools = g.popular(g.texts(3, g.scaled(9_000), 0.1), 1)
	all := make([]Conversation, 0, codingConversations)
	for len(all) < codingConversations {
		if c := g.converse(tools(), g.length(g.scaled(20_000), 1.1, limit*3/4), g.length(50, 0.9, 400), true); c != nil {
			all = append(all, c)
		}
	}
	MarkShared(all)
	return all, nil
}

type coder struct {
	generator
	subagentTools func() thread
}

func (g *coder) scaled(tokens int) int { return max(1, tokens*g.limit/codingContext) }

// converse adds a tool result a turn, until the turns are done or the context is full.
func (g *coder) converse(t thread, input, turns int, delegates bool) Conversation {
	const editShare, subagentShare = 0.01, 0.002
	var c Conversation
	opening := t.tokens
	for range turns {
		answer := g.length(g.scaled(230), 1.0, g.scaled(8_000))
		if !g.ask(&t, 0, input, answer) {
			break
		}
		turn := Turn{Row: g.rows[0]}
		g.rows = g.rows[:0]
		if c != nil {
			turn.Pause = seconds(3 + 7*math.Exp(1.9*g.NormFloat64()))
		}
		for c != nil && delegates && g.Float64() < subagentShare {
			if subagent := g.converse(g.subagentTools(), g.scaled(500), g.length(10, 0.6, 60), false); subagent != nil {
				turn.Subagents = append(turn.Subagents, subagent)
			}
		}
		c = append(c, turn)
		input = g.length(g.scaled(300), 1.8, g.limit/4)
		if g.Float64() < editShare { // the client rewrites its history from some point on
			kept := opening + g.IntN(t.tokens-opening)
			input += t.tokens - kept
			t = g.branch(thread{tokens: kept, blocks: t.blocks})
		}
	}
	return c
}
