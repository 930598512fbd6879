package routing

import (
	"cmp"
	"slices"
	"time"
)

const (
	// owedShare of the tokens placed go to those who have waited longest, whatever else is waiting.
	// More shortens the longest wait under overload, and spends capacity on requests that are late already.
	owedShare = 0.05
	// longestWait is the TTFT objectives after which a request goes first, unless the model is overloaded.
	// Fewer shorten the tail near capacity, and make more requests late.
	longestWait = 6
	// timelyShare of the TTFT objective is how long a request can wait and still be likely to meet it.
	timelyShare = 0.6
)

func (o *Options) timelyFor() time.Duration { return time.Duration(timelyShare * float64(o.TTFT)) }

// queue holds the requests that no replica can start yet.
//
// Serving a long queue in order would make everyone late. So the timely, who can still meet their objective, go first.
// The deferred, who are late or in batch, get what is left, but never less than a fixed share.
type queue struct {
	timely, deferred []*Ticket // each in order of class, then turn
	held             []*Ticket // waiting for room in a cache, in the same order
	refused          []*Ticket // not yet returned by Dispatch
	bytes            int64
	tenants          map[account]*share // of those with queued tickets

	clock                  float64 // of start-time fair queueing, in tokens: the latest turn served
	nextPass, nextHeldPass time.Duration
	recheck                bool   // the fleet has changed
	lanes                  []lane // scratch space of one pass
}

// class is a priority. Its value is its place in line, the lowest first.
type class uint8

const (
	retryClass       class = 1
	interactiveClass class = 2
	batchClass       class = 3
)

// account is whose turn a ticket takes.
type account struct {
	class  class
	tenant string
}

// share is what one account has in the queue.
type share struct {
	tickets int
	tokens  float64
	next    float64 // the turn of its next ticket
}

// standing is a ticket's place in the queue.
type standing struct {
	account
	demand   *demand // nil for a retry
	turn     float64
	lane     uint64 // the same for tickets with the same eligible replicas
	deferred bool
	owed     bool     // it goes next
	home     *replica // where most of its prompt is cached, if that is where it waits
}

// lane counts the tickets with one set of eligible replicas, and one home, that could not start in this pass.
type lane struct {
	id      uint64
	blocked int
}

func (t *Ticket) size() float64 { return t.prompt + t.sequences*t.output }

func (t *Ticket) compare(u *Ticket) int {
	return cmp.Or(cmp.Compare(t.class, u.class), cmp.Compare(t.turn, u.turn))
}

// outranks reports whether u must not take an opening that t waits for. A tenant's requests may overtake each other.
func (t *Ticket) outranks(u *Ticket) bool {
	switch {
	case t.overShare() && u.underShare():
		return false
	case t.owed || u.owed:
		return !u.owed
	case t.class != u.class:
		return t.class < u.class
	case t.deferred != u.deferred:
		return u.deferred
	}
	return t.tenant != u.tenant && t.turn < u.turn
}

func (q *queue) len() int { return len(q.timely) + len(q.deferred) + len(q.held) }

// deferLate defers the timely tickets that are no longer likely to meet their objective.
func (q *queue) deferLate(now time.Duration) {
	q.timely = slices.DeleteFunc(q.timely, func(t *Ticket) bool {
		t.deferred = t.class != retryClass && !t.underShare() && now-t.request.Arrival > time.Duration(timelyShare*float64(t.ttft))
		if t.deferred {
			t.model.timely--
			t.model.countLate()
			q.insert(t)
		}
		return t.deferred
	})
}

// rank gives a new ticket its class and turn.
func (q *queue) rank(t *Ticket) {
	t.account, t.turn = account{interactiveClass, t.request.Tenant}, q.clock
	if t.request.Retry {
		t.class = retryClass
	} else if t.request.Batch {
		t.class, t.deferred = batchClass, true
	}
	if s := q.tenants[t.account]; s != nil {
		t.turn = max(t.turn, s.next)
	}
}

// line returns the line that t belongs in, and its model's count of tickets there.
func (q *queue) line(t *Ticket) (line *[]*Ticket, count *int) {
	if t.held {
		return &q.held, &t.model.held
	}
	if t.deferred {
		return &q.deferred, &t.model.deferred
	}
	return &q.timely, &t.model.timely
}

func (q *queue) insert(t *Ticket) {
	line, count := q.line(t)
	i, _ := slices.BinarySearchFunc(*line, t, func(other, t *Ticket) int { return cmp.Or(other.compare(t), -1) })
	*line = slices.Insert(*line, i, t)
	*count++
}

// add queues t, if there is room or room can fairly be made.
func (q *queue) add(now time.Duration, t *Ticket, o *Options) bool {
	if t.class != retryClass && !q.makeRoom(now, t, o) {
		return false
	}
	s := q.tenants[t.account]
	if s == nil {
		s = &share{}
		q.tenants[t.account] = s
	}
	s.tickets, s.tokens, s.next = s.tickets+1, s.tokens+t.size(), t.turn+t.size()
	q.bytes += int64(t.request.BodyBytes)
	q.insert(t)
	return true
}

// makeRoom refuses the tickets that must give way for t to fit. If even that would not make room, it refuses none.
func (q *queue) makeRoom(now time.Duration, t *Ticket, o *Options) bool {
	size := int64(t.request.BodyBytes)
	if o.NoQueue || t.request.NoWait || size > o.QueueBytes {
		return false
	}
	tickets, bytes := q.len()+1-o.QueueRequests, q.bytes+size-o.QueueBytes
	if tickets <= 0 && bytes <= 0 {
		return true
	}
	losers := q.displacedBy(t, tickets, bytes)
	if losers == nil {
		t.model.overflowed(now, o)
	}
	for _, loser := range losers {
		loser.model.overflowed(now, o)
		q.refuse(loser, ErrQueueFull)
	}
	return losers != nil
}

func (b *queueState) overflowed(now time.Duration, o *Options) {
	b.overflowsUntil = now + o.timelyFor()
	b.countLate()
}

// displacedBy returns those last in line who free so many tickets and bytes for t, or nil if too few would give way.
// A ticket gives way to a higher class, and to a tenant that would still hold less than its own. One that waits for
// room in a cache also gives way to one that does not.
func (q *queue) displacedBy(t *Ticket, tickets int, bytes int64) (losers []*Ticket) {
	held := t.size()
	if s := q.tenants[t.account]; s != nil {
		held += s.tokens
	}
	lost := map[account]float64{}
	for _, line := range [...][]*Ticket{q.held, q.deferred, q.timely} {
		for _, last := range slices.Backward(line) {
			left := q.tenants[last.account].tokens - lost[last.account] - last.size()
			yields := left > held || last.held && !t.held
			if last.class < t.class || last.class == t.class && !yields {
				break
			}
			lost[last.account] += last.size()
			losers, bytes = append(losers, last), bytes-int64(last.request.BodyBytes)
			if len(losers) >= tickets && bytes <= 0 {
				return losers
			}
		}
	}
	return nil
}

// unlist undoes insert.
func (q *queue) unlist(t *Ticket) {
	line, count := q.line(t)
	i := slices.Index(*line, t)
	*line = slices.Delete(*line, i, i+1)
	*count--
}

func (q *queue) remove(t *Ticket) {
	q.unlist(t)
	q.bytes -= int64(t.request.BodyBytes)
	s := q.tenants[t.account]
	s.tickets, s.tokens = s.tickets-1, s.tokens-t.size()
	if s.tickets == 0 {
		delete(q.tenants, t.account)
	}
}

func (q *queue) refuse(t *Ticket, err error) {
	q.remove(t)
	t.phase, t.err = refused, err
	q.refused = append(q.refused, t)
}

// served accounts for a ticket that is being placed, from the queue or past it.
func (q *queue) served(t *Ticket) {
	m := t.model
	if t.class == interactiveClass || t.class == batchClass && len(q.timely) == 0 {
		q.clock = max(q.clock, t.turn)
	}
	if !t.deferred {
		m.countTimely()
	}
	switch {
	case m.deferred == 0:
		m.debt = 0
	case t.owed:
		m.debt = max(m.debt-t.size(), 0)
	default:
		m.debt += owedShare * t.size()
	}
}

// blocked returns the count of tickets in t's lane that could not start in this pass.
func (q *queue) blocked(t *Ticket) *int {
	id := t.lane
	if t.home != nil {
		id += t.home.seed
	}
	i := slices.IndexFunc(q.lanes, func(l lane) bool { return l.id == id })
	if i < 0 {
		i, q.lanes = len(q.lanes), append(q.lanes, lane{id: id})
	}
	return &q.lanes[i].blocked
}
