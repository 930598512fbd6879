// Package agents is a closed loop: each agent sends a turn only after the last answer and the recorded pause.
//
// It reads no clock, so that plan drives it in virtual time and replay in real time. An instant counts from the run's start.
package agents

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/kvrouter/kvrouter/internal/workload"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// Defaults and limits of a loop.
const (
	DefaultDuration = 20 * time.Minute
	DefaultMaxPause = time.Minute
	MaxAgents       = 20_000

	pauseAfterFailure = time.Second
)

// Options describe a run.
type Options struct {
	Agents   int
	Duration time.Duration
	MaxPause time.Duration // longer pauses are cut to this
	Seed     uint64
	Met      func(timing.Record) bool // whether an answer was within the objectives
}

// Warmup is the start of the run, which is not measured. The agents join during its first 60%.
func (o Options) Warmup() time.Duration { return o.Duration / 4 }

func (o Options) String() string {
	return fmt.Sprintf("for %v, measured after the first %v, with pauses of at most %v", o.Duration, o.Warmup(), o.MaxPause)
}

// Turn is a request that has fallen due. Its Row has content that no other playing of the conversation has.
type Turn struct {
	workload.Row     // Arrival is when it fell due, and Session numbers the conversation
	Number       int // in its conversation, from 1
	thread       *thread
	reusable     int // tokens that one cache without a limit would hold
}

// thread is a conversation under way, or one of its sub-agents.
type thread struct {
	left      workload.Conversation
	played    int
	due       time.Duration
	parent    *thread // of a sub-agent
	subagents int     // that it waits for
	*playing
}

// playing is one agent's pass through one conversation.
type playing struct {
	random *rand.Rand // the agent's own, so that its conversations do not depend on how it is served
	salt   uint64
	waits  *Waits
}

// Loop is one run. It is not safe for concurrent use.
type Loop struct {
	options Options
	all     []workload.Conversation
	pausing threads
	seen    map[uint64]struct{}
	score   score
}

// New begins a run of conversations that each have a turn. Each agent joins at a turn drawn from all of them,
// as one would find it at a random moment, and then plays one conversation after another.
func New(all []workload.Conversation, options Options) *Loop {
	l := &Loop{options: options, all: all, seen: map[uint64]struct{}{}}
	ends, turns := make([]int, len(all)), 0
	for i, c := range all {
		turns += len(c)
		ends[i] = turns
	}
	for agent := range options.Agents {
		random := rand.New(rand.NewPCG(options.Seed, uint64(agent)))
		turn := random.IntN(turns)
		i := sort.SearchInts(ends, turn+1)
		t := l.open(agent, random, i)
		t.played = len(t.left) - (ends[i] - turn)
		t.left = t.left[t.played:]
		l.pause(t, options.Warmup()*3/5/time.Duration(options.Agents)*time.Duration(agent))
	}
	return l
}

func (l *Loop) open(agent int, random *rand.Rand, conversation int) *thread {
	waits := &Waits{Agent: agent, Conversation: len(l.score.conversations) + 1, Source: conversation + 1}
	l.score.conversations = append(l.score.conversations, waits)
	return &thread{left: l.all[conversation], playing: &playing{random: random, salt: random.Uint64(), waits: waits}}
}

func (l *Loop) pause(t *thread, until time.Duration) {
	t.due = until
	heap.Push(&l.pausing, t)
}

// Next returns when the next turn falls due, if that is within the run. End may bring it forward.
func (l *Loop) Next() (time.Duration, bool) {
	if len(l.pausing) == 0 || l.pausing[0].due >= l.options.Duration {
		return l.options.Duration, false
	}
	return l.pausing[0].due, true
}

// Take returns the turn that Next announced. The caller must End it.
func (l *Loop) Take() *Turn {
	t := heap.Pop(&l.pausing).(*thread)
	recorded := t.left[0]
	t.left, t.played = t.left[1:], t.played+1
	turn := &Turn{Row: recorded.Row, Number: t.played, thread: t}
	turn.Arrival, turn.Session, turn.Blocks = t.due, t.waits.Conversation, slices.Clone(recorded.Blocks)
	for i := recorded.Shared; i < len(turn.Blocks); i++ {
		turn.Blocks[i] += t.salt
	}
	for i, id := range slices.Backward(turn.FullBlocks()) {
		if _, known := l.seen[id]; known {
			turn.reusable = (i + 1) * turn.BlockSize
			break
		}
		l.seen[id] = struct{}{}
	}
	return turn
}

// End takes a turn's record, timed from when it fell due, and reports whether the turn counts in the results.
// A turn that is open at the end of the run is cancelled. After a failure the agent goes on with its next turn.
func (l *Loop) End(turn *Turn, r timing.Record) (measured bool) {
	now := turn.Arrival + r.Duration
	if measured = now >= l.options.Warmup(); measured {
		l.score.add(turn, r, l.options.Met)
	}
	if r.Outcome != timing.OK {
		now += pauseAfterFailure
	}
	l.proceed(turn.thread, now)
	return measured
}

// proceed starts what follows a thread's last answer: sub-agents, a pause, its parent's pause, or a new conversation.
func (l *Loop) proceed(t *thread, now time.Duration) {
	switch {
	case len(t.left) > 0:
		t.subagents = len(t.left[0].Subagents)
		for _, subagent := range t.left[0].Subagents {
			l.proceed(&thread{left: subagent, parent: t, playing: t.playing}, now)
		}
	case t.parent != nil:
		t = t.parent
		t.subagents--
	default:
		l.proceed(l.open(t.waits.Agent, t.random, t.random.IntN(len(l.all))), now)
		return
	}
	if t.subagents == 0 {
		l.pause(t, now+min(t.left[0].Pause, l.options.MaxPause))
	}
}

// threads is a heap whose top falls due first.
type threads []*thread

func (h threads) Len() int           { return len(h) }
func (h threads) Less(i, j int) bool { return h[i].due < h[j].due }
func (h threads) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *threads) Push(x any)        { *h = append(*h, x.(*thread)) }

func (h *threads) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
