package routing

import (
	"math"
	"math/bits"
	"time"
)

const (
	// A conversation is recognised by one block near the end of its last prompt, since clients rewrite the very end.
	// Only positions with markBits significant bits are used, so that a prompt takes few look-ups. With 5, a turn must
	// repeat 88 to 94% of the last. More would tell apart prompts that share more, and lose those that edit more.
	markBits = 5

	// A seat is kept for at least one TTFT objective and at most longestSeat of them. A longer limit keeps the cache
	// for slower conversations, while others wait for it.
	longestSeat = 24
	// seatPauses is the length of a seat, in root mean squares of the pauses. It trades the same.
	seatPauses = 5

	// The conversations that a model remembers. More name the cause of a miss after a longer silence, and take memory.
	rememberedAtLeast, rememberedPerReplica = 4096, 256
)

// conversation is a series of requests of which each continues the last.
type conversation struct {
	mark    uint64 // the hash of the block that it is recognised by
	session session
	account account
	replica *replica // of its latest turn
	prompt  float64  // tokens of that turn

	followUp bool    // its latest turn was not its first
	weight   float64 // of its next pause in what is learned
	seated   bool    // it counts in conversations.seated
	idleAt   time.Duration

	prev, next *conversation // nil while a turn is under way
}

type session struct {
	tenant string
	id     uint64
}

// earlier is what is known of the turn that a request follows.
type earlier struct {
	replica *replica // nil for a first turn
	tokens  float64  // that the request repeats of it
	hasSeat bool     // its session's seat on that replica passes to this new prompt
}

// conversations recognises one model's conversations, and learns how they come back.
type conversations struct {
	byMark    map[uint64]*conversation
	bySession map[session]*conversation
	idle      conversation  // the head of a ring of those between turns; next has been silent longest
	firstSeat *conversation // none before it in the ring is seated
	count     int           // in the ring

	seated map[account]float64 // tokens, running or between turns

	squaredPause               average // seconds squared
	firstReturns, laterReturns average // the share of first turns, and of follow-ups, that have another in time
}

func newConversations() *conversations {
	c := &conversations{byMark: map[uint64]*conversation{}, bySession: map[session]*conversation{}, seated: map[account]float64{}}
	c.idle.prev, c.idle.next, c.firstSeat = &c.idle, &c.idle, &c.idle
	return c
}

// markAtMost returns the last position of a mark among so many blocks, counted from 1.
func markAtMost(blocks int) int {
	low := max(bits.Len(uint(blocks))-markBits, 0)
	return blocks >> low << low
}

// markOf returns the position of a prompt's mark, or 0 if it is too short to have one.
func markOf(blocks int) int { return markAtMost(max(blocks-1-blocks>>(markBits-1), 0)) }

// seatTime is how long a silent conversation is expected back.
func (c *conversations) seatTime(o *Options) time.Duration {
	if c.squaredPause.weight == 0 {
		return longestSeat * o.TTFT / 2
	}
	return min(max(duration(seatPauses*math.Sqrt(c.squaredPause.value)), o.TTFT), longestSeat*o.TTFT)
}

// returns gives the record of how often a kind of turn has another, and what is assumed of one that may yet.
// A first turn is assumed to have none, so that requests which stand alone never make others wait.
func (c *conversations) returns(followUp bool) (record *average, assumed float64) {
	if followUp {
		return &c.laterReturns, 1
	}
	return &c.firstReturns, 0
}

// returnShare is the chance that a turn is followed by another within the seat time.
func (c *conversations) returnShare(followUp bool) float64 {
	record, assumed := c.returns(followUp)
	if record.weight == 0 {
		return assumed
	}
	return min(max(record.value, 0), 1)
}

// recognise finds the conversation that t continues, and takes it out of the ring for the length of the turn.
func (c *conversations) recognise(now time.Duration, t *Ticket, o *Options) {
	if t.request.Copy {
		return
	}
	c.lapse(now - c.seatTime(o))
	v := c.byPrefix(t)
	if v == nil {
		c.inheritSeat(t)
		return
	}
	t.before = earlier{replica: v.replica, tokens: min(v.prompt, t.prompt)}
	if pause := now - v.idleAt; v.weight > 0 && pause < longestSeat*o.TTFT {
		c.squaredPause.add(seconds(pause)*seconds(pause), v.weight, shareMemory)
	}
	c.endSeat(v, 1)
	c.forget(v)
	v.weight, t.conversation, t.followUp = 0, v, true
}

// inheritSeat gives t the seat of its session's latest turn, if it fits there. So a conversation goes on at once after
// its client has summarised it or started a sub-agent. The earlier prompt stays known, since it may be continued too.
func (c *conversations) inheritSeat(t *Ticket) {
	short := t.model.shortTokens
	if v := c.bySession[t.session()]; v != nil && v.seated && t.prompt > short && t.prompt <= v.prompt+short {
		t.before, t.followUp = earlier{replica: v.replica, hasSeat: true}, true
		c.endSeat(v, 1)
	}
}

func (t *Ticket) session() session { return session{t.request.Tenant, t.request.Session} }

func (c *conversations) byPrefix(t *Ticket) *conversation {
	blocks := t.request.Blocks
	for at := markOf(len(blocks)); at > 0; at = markAtMost(at - 1) {
		v := c.byMark[blocks[at-1].Hash]
		if v != nil && (v.session.id == 0 || t.request.Session == 0 || v.session == t.session()) {
			return v
		}
	}
	return nil
}

// seat counts a ticket that has just been placed.
func (c *conversations) seat(t *Ticket) {
	if !t.request.Copy {
		c.countSeat(t.account, t.prompt)
	}
}

func (c *conversations) countSeat(a account, tokens float64) {
	c.seated[a] += tokens
	if c.seated[a] < 0.5 { // only rounding is left
		delete(c.seated, a)
	}
}

// pause ends t's turn. If the replica did not compute it, the conversation is known as before, but has no seat.
func (c *conversations) pause(now time.Duration, t *Ticket, computed bool, o *Options) {
	if t.request.Copy {
		return
	}
	c.lapse(now - c.seatTime(o))
	if t.replica != nil {
		c.countSeat(t.account, -t.prompt)
	}
	v, blocks, limit := t.conversation, t.request.Blocks, rememberedAtLeast+rememberedPerReplica*t.model.replicas
	t.conversation = nil
	if at := markOf(len(blocks)); computed && at > 0 && t.prompt > leastShort && !t.replica.NoPrefixCache {
		if v == nil && t.prompt <= t.model.shortTokens && c.count >= limit/2 {
			return // short requests must not push out the conversations that fill caches
		}
		if v == nil {
			v = new(conversation)
		}
		*v = conversation{
			mark: blocks[at-1].Hash, session: t.session(), account: t.account, replica: t.replica, prompt: t.prompt,
			followUp: t.followUp, weight: t.prompt / (t.prompt + t.model.shortTokens), seated: true,
		}
		record, assumed := c.returns(v.followUp)
		record.add(assumed, v.weight, shareMemory)
		c.countSeat(v.account, v.prompt)
	}
	if v != nil {
		c.remember(now, v)
	}
	for c.count > limit {
		c.endSeat(c.idle.next, 0)
		c.forget(c.idle.next)
	}
}

// lapse ends the seats of those that have been silent since before an instant.
func (c *conversations) lapse(before time.Duration) {
	for ; c.firstSeat != &c.idle && c.firstSeat.idleAt < before; c.firstSeat = c.firstSeat.next {
		c.endSeat(c.firstSeat, 0)
	}
}

// endSeat replaces what was assumed of v's return by what happened: 1 if it came back, and else 0.
func (c *conversations) endSeat(v *conversation, returned float64) {
	if v.seated {
		record, assumed := c.returns(v.followUp)
		record.value += (returned - assumed) * v.weight / record.weight
		c.countSeat(v.account, -v.prompt)
		v.seated = false
	}
}

func (c *conversations) remember(now time.Duration, v *conversation) {
	v.idleAt, v.prev, v.next = now, c.idle.prev, &c.idle
	v.prev.next, c.idle.prev = v, v
	if c.firstSeat == &c.idle {
		c.firstSeat = v
	}
	c.byMark[v.mark] = v
	if v.session.id != 0 && v.seated {
		c.bySession[v.session] = v
	}
	c.count++
}

func (c *conversations) forget(v *conversation) {
	if c.firstSeat == v {
		c.firstSeat = v.next
	}
	v.prev.next, v.next.prev = v.next, v.prev
	v.prev, v.next = nil, nil
	if c.byMark[v.mark] == v {
		delete(c.byMark, v.mark)
	}
	if c.bySession[v.session] == v {
		delete(c.bySession, v.session)
	}
	c.count--
}
