package routing

import (
	"cmp"
	"slices"
	"time"
)

const (
	owedShare   = 0.05 // of the tokens placed go to those who have waited longest, whatever else is waiting
	longestWait = 6    // TTFT objectives, after which a request goes first, unless the fleet is overloaded
	overloaded  = 0.15 // the share of requests that are deferred or refused
)

// patience is how long a request can wait and still be likely to meet its objective.
func (o *Options) patience() time.Duration { return o.TTFT / 5 * 3 }

// queue holds the requests that no replica can start yet.
//
// Serving a long queue in order would make everyone late. So the timely, who can still meet their objective, go first.
// The deferred, who are late or in batch, get what is left, but never less than a fixed share.
type queue struct {
	timely, deferred []*Ticket // each in order of class, then turn
	refused          []*Ticket // not yet returned by Dispatch
	bytes            int64
	tenants          map[account]*share // of those with queued tickets

	clock float64 // of start-time fair queueing, in tokens: the latest turn served
	debt  float64 // tokens owed to the deferred
	late  average // the share of recent requests that were deferred or refused

	saturatedUntil, overflowsUntil, nextPass time.Duration

	recheck bool   // the fleet has changed
	lanes   []lane // scratch space of one pass
}

type class uint8

const (
	retryClass class = iota
	interactiveClass
	batchClass
)

type account struct {
	class  class
	tenant string
}

type share struct {
	tickets      int
	tokens, next float64
}

// standing is a ticket's place in the queue.
type standing struct {
	account
	appetite *appetite // nil for a retry
	turn     float64
	lane     uint64 // the same for tickets with the same eligible replicas
	deferred bool
	owed     bool // it goes next
}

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
	case t.greedy() && u.modest():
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

func (q *queue) len() int { return len(q.timely) + len(q.deferred) }

// saturated reports whether more is asked of the fleet than it can do. Running streams are then protected from new load.
func (q *queue) saturated(now time.Duration) bool { return now < q.saturatedUntil }

func (q *queue) count(late float64) { q.late.add(late, 1, 256) }

// deferOlder defers the timely tickets that arrived before an instant.
func (q *queue) deferOlder(than time.Duration) {
	q.timely = slices.DeleteFunc(q.timely, func(t *Ticket) bool {
		if t.deferred = t.class != retryClass && !t.modest() && t.request.Arrival < than; t.deferred {
			q.insert(t)
			q.count(1)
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

func (q *queue) line(t *Ticket) *[]*Ticket {
	if t.deferred {
		return &q.deferred
	}
	return &q.timely
}

func (q *queue) insert(t *Ticket) {
	line := q.line(t)
	i, _ := slices.BinarySearchFunc(*line, t, func(other, t *Ticket) int { return cmp.Or(other.compare(t), -1) })
	*line = slices.Insert(*line, i, t)
}

// add queues t, if there is room or room can fairly be made.
func (q *queue) add(now time.Duration, t *Ticket, o *Options) bool {
	size := int64(t.request.BodyBytes)
	for t.class != retryClass && (o.NoQueue || q.len() >= o.QueueRequests || q.bytes+size > o.QueueBytes) {
		if o.NoQueue || size > o.QueueBytes {
			return false
		}
		q.overflowsUntil = now + o.patience()
		q.count(1)
		loser := q.displacedBy(t)
		if loser == nil {
			return false
		}
		q.refuse(loser, ErrQueueFull)
	}
	s := q.tenants[t.account]
	if s == nil {
		s = &share{}
		q.tenants[t.account] = s
	}
	s.tickets, s.tokens, s.next = s.tickets+1, s.tokens+t.size(), t.turn+t.size()
	q.bytes += size
	q.insert(t)
	return true
}

// displacedBy returns the last in line, if that is of a lower class than t or of a tenant that holds far more.
func (q *queue) displacedBy(t *Ticket) *Ticket {
	held := t.size()
	if s := q.tenants[t.account]; s != nil {
		held += s.tokens
	}
	for _, line := range [...][]*Ticket{q.deferred, q.timely} {
		if len(line) > 0 {
			last := line[len(line)-1]
			if last.class > t.class || last.class == t.class && q.tenants[last.account].tokens-last.size() > held {
				return last
			}
		}
	}
	return nil
}

func (q *queue) remove(t *Ticket) {
	line := q.line(t)
	i := slices.Index(*line, t)
	*line = slices.Delete(*line, i, i+1)
	q.bytes -= int64(t.request.BodyBytes)
	s := q.tenants[t.account]
	if s.tickets, s.tokens = s.tickets-1, s.tokens-t.size(); s.tickets == 0 {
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
	if t.class == interactiveClass || t.class == batchClass && len(q.timely) == 0 {
		q.clock = max(q.clock, t.turn)
	}
	if !t.deferred {
		q.count(0)
	}
	switch {
	case len(q.deferred) == 0:
		q.debt = 0
	case t.owed:
		q.debt = max(q.debt-t.size(), 0)
	default:
		q.debt += owedShare * t.size()
	}
}

// blocked returns the count of tickets in t's lane that could not start in this pass.
func (q *queue) blocked(t *Ticket) *int {
	i := slices.IndexFunc(q.lanes, func(l lane) bool { return l.id == t.lane })
	if i < 0 {
		i, q.lanes = len(q.lanes), append(q.lanes, lane{id: t.lane})
	}
	return &q.lanes[i].blocked
}
