package relay

import (
	"errors"
	"slices"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/routing"
)

var (
	errAttemptsUsed = errors.New("failover.attempts is used up")
	errBudgetUsed   = errors.New("the retry budget is used up")
	errAllTried     = errors.New("every replica that could serve it has been tried")
)

// situation is all that decides what happens to a request next.
type situation struct {
	history []result
	blocked error // why the attempt that was to follow could not be made; nil if it was made

	left      bool  // The client has left.
	begun     bool  // The client has been sent a head.
	answered  bool  // The client has had the end of every choice.
	usageOwed bool  // The client has asked for a usage chunk that has not come.
	immovable error // why the stream cannot go on from another replica, or nil
	maxFaults int   // failover.attempts
}

// action is one kind of thing that can happen to a request.
type action string

const (
	retry        action = "retry"
	retryPaused  action = "retry after a pause"
	retryPaid    action = "retry if the budget allows"
	deliver      action = "deliver"            // The attempt has settled the request.
	drop         action = "drop"               // No one is left to tell.
	closeStream  action = "close the stream"   // The answer is whole, and only its last events are missing.
	keepCut      action = "keep the cut"       // An answer that ended at a context limit stands.
	passOn       action = "pass the error on"  // The client gets the replica's own error.
	refuse       action = "refuse"             // The gateway says why no replica could take the request.
	reportFailed action = "report the failure" // The gateway says how the replica failed.
)

// step is what happens next.
type step struct {
	action   action
	of       *result // the attempt that it is about
	obstacle error   // what stands in the way of another attempt
}

func (s step) retries() bool {
	return s.action == retry || s.action == retryPaused || s.action == retryPaid
}

// decide says what follows an attempt, or the failure to make one. It has no effects.
func decide(s situation) step {
	var last *result
	if len(s.history) > 0 {
		last = &s.history[len(s.history)-1]
	}
	if s.blocked == nil && last.failure == nil {
		return step{action: deliver, of: last}
	}
	obstacle := s.obstacle(last)
	if obstacle == nil {
		return step{action: retryAfter(last, s.begun), of: last}
	}
	_, contained := errors.AsType[*dialect.Refusal](obstacle)
	switch cut := standingCut(s.history); {
	case errors.Is(obstacle, errLeft):
		return step{action: drop}
	case s.answered:
		return step{action: closeStream}
	case cut != nil:
		return step{action: keepCut, of: cut}
	case !s.begun && last != nil && last.failure.mayBeRequestsOwn() && errors.Is(obstacle, routing.ErrNoReplica):
		return step{action: passOn, of: last}
	case last == nil, contained, errors.Is(obstacle, dispatch.ErrShutdown), errors.Is(obstacle, dispatch.ErrQueueWait),
		!s.begun && (last.reason() == unreachable || last.reason() == contextLimit || errors.Is(obstacle, routing.ErrNoReplica)):
		return step{action: refuse, obstacle: obstacle}
	case !s.begun && (last.failure.body != nil || last.reason() == busy):
		return step{action: passOn, of: last}
	}
	return step{action: reportFailed, of: last, obstacle: obstacle}
}

// obstacle returns what stands in the way of another attempt, or nil.
func (s *situation) obstacle(last *result) error {
	switch {
	case s.left:
		return errLeft
	case s.blocked != nil:
		return s.blocked
	case last.reason() == abandoned:
		return last.failure.err
	case last.reason() == notResumable:
		return last.failure
	case s.answered && !s.usageOwed:
		return errEnough
	case s.begun && s.immovable != nil:
		return s.immovable
	case countFaults(s.history) >= s.maxFaults:
		return errAttemptsUsed
	}
	return nil
}

// retryAfter says how to retry. A stream that has begun cannot be refused, so it waits for a replica that is at its queue cap.
func retryAfter(last *result, begun bool) action {
	switch {
	case last.costly:
		return retryPaid
	case last.reason() == busy && begun:
		return retryPaused
	}
	return retry
}

func countFaults(history []result) (n int) {
	for i := range history {
		if history[i].reason().isFault() {
			n++
		}
	}
	return n
}

// standingCut returns the attempt whose answer ended at a context limit, unless a later attempt has added to that answer.
func standingCut(history []result) *result {
	for i, r := range slices.Backward(history) {
		if r.failure != nil && r.failure.isCut() {
			return &history[i]
		}
		if r.added {
			break
		}
	}
	return nil
}

// tooSmallLimit returns the context limit that the request has been found not to fit in, or zero.
func tooSmallLimit(history []result) int {
	for _, r := range slices.Backward(history) {
		if r.reason() == contextLimit {
			return r.lease.Placement.MaxLen
		}
	}
	return 0
}

// exhausted reports whether a replica has had all its chances at the request.
// It gets a second one after a fault, which may have been a passing one, and many at its queue cap if the stream has begun.
// A restart gives it all of them again, and an attempt that the gateway moved away uses none.
func exhausted(history []result, p *dispatch.Replica, begun bool) bool {
	const triesWhileBusy = 40
	tries, limit := 0, 2
	for i := range history {
		if history[i].lease.Replica.ID != p.ID || history[i].died || history[i].reason() == lost {
			continue
		}
		tries++
		switch why := history[i].reason(); {
		case why == busy && begun:
			limit = triesWhileBusy
		case why == busy, why == unknownModel:
			limit = 1
		}
	}
	return tries >= limit
}
