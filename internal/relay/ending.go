package relay

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/jsonscan"
	"github.com/kvrouter/kvrouter/internal/resources"
	"github.com/kvrouter/kvrouter/internal/sse"
	"github.com/kvrouter/kvrouter/routing"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// ending sends the last of an answer, once no further attempt is to be made.
type ending struct {
	relay   *Relay
	job     *job
	answer  *answer
	history []result
}

func (e ending) carryOut(s step) {
	e.answer.stopKeepAlive()
	sink := e.answer.sink
	var err error
	switch {
	case s.action == deliver && !s.of.streamed:
		err = e.answer.reply(s.of.head, s.of.whole, s.of.record.Outcome)
	case s.action == drop:
		sink.cancel()
	case s.action == closeStream:
		err = e.answer.finish(http1.Head{}, e.job.route.dialect.Closing()...)
	case s.action == keepCut && s.of.streamed:
		err = e.answer.finish(s.of.head, s.of.failure.ending...)
	case s.action == keepCut, s.action == passOn:
		e.passOn(s.of)
	case s.action == refuse:
		sink.refuse(retryIn(e.relay.Dispatcher.RetryAfter(e.job.model, 0), e.whyUnplaced(s.obstacle)))
	case s.action == reportFailed:
		sink.refuse(whyFailed(s.of, s.obstacle))
	}
	if err != nil {
		sink.cancel()
	}
}

// passOn gives the client a replica's own error, or its cut answer.
func (e ending) passOn(r *result) {
	f, head, outcome := r.failure, r.head, outcomeOfStatus(r.failure.status)
	switch {
	case f.reason == busy:
		outcome = timing.Rejected
		if !bytes.Contains(head.Lines, []byte("Retry-After:")) {
			head.Lines = append(head.Lines, retrySoon...)
		}
	case f.status == http.StatusOK && !f.isCut():
		outcome = timing.Failed // The body is an error.
	}
	if r.streamed {
		_ = e.answer.sink.finish(head, e.answer.transcript.ErrorEvents(f.status, f.body), outcome)
		return
	}
	e.answer.usage = sse.Parse(f.body).Usage
	_ = e.answer.reply(head, f.body, outcome)
}

// whyUnplaced explains why a request got no replica.
func (e ending) whyUnplaced(err error) *dialect.Refusal {
	if refusal, ok := errors.AsType[*dialect.Refusal](err); ok {
		return refusal
	}
	switch limit := tooSmallLimit(e.history); {
	case errors.Is(err, routing.ErrUnknownModel):
		return modelNotFound(e.relay.Dispatcher, e.job)
	case errors.Is(err, routing.ErrQueueFull):
		return overloaded("queue_full", "Every replica is busy and the gateway's queue is full.")
	case errors.Is(err, dispatch.ErrQueueWait):
		return overloaded("queue_timeout", "No replica had room for the request within timeouts.first_token.")
	case errors.Is(err, dispatch.ErrPoolEmpty):
		return unavailable("no_replica", "The model's pool has no healthy replica, and none came within timeouts.first_token.")
	case errors.Is(err, dispatch.ErrShutdown):
		return unavailable("shutting_down", "The gateway is shutting down.")
	case len(e.history) > 0 && errors.Is(e.history[len(e.history)-1].failure.err, resources.ErrOverloaded):
		return unavailable("no_replica", "No replica could be reached, because "+resources.ErrOverloaded.Error()+".")
	case e.job.owner != "":
		return unavailable("no_replica", "The replica that holds this response is not available, or does not serve this model.")
	case e.job.pin != "":
		return unavailable("no_replica", fmt.Sprintf("The request is pinned to %s, and no %[1]s replica that can serve it is available.", e.job.pin))
	case len(e.job.pools) > 0:
		return unavailable("no_replica", fmt.Sprintf("This key is pinned to the pools %q, and no replica of theirs can serve the request.", e.job.pools))
	case limit > 0:
		return unavailable("no_replica", fmt.Sprintf("The request needs a context of over %d tokens, and no replica with such a limit is available.", limit))
	}
	return unavailable("no_replica", "No replica of the model is available: each is down or draining.")
}

// whyFailed explains a failure that could not be made good. Unlike a network error, it names no address.
func whyFailed(r *result, obstacle error) *dialect.Refusal {
	f := r.failure
	status, what := http.StatusBadGateway, f.Error()
	switch message := sse.Parse(f.body).Message; {
	case message != nil:
		what = "it answered: " + string(jsonscan.AppendUnescaped(nil, message))
	case f.reason == timedOut:
		status = http.StatusGatewayTimeout
	case errors.Is(f.err, errAborted):
	case f.reason == prefillFailed || f.reason == transferFailed:
		what = "its leg of the split request gave nothing"
	case f.reason == broken || f.reason == unreachable:
		what = "its connection or its stream broke off"
	}
	message := fmt.Sprintf("Replica %s failed (%s).", r.lease.Replica.ID, what)
	if !errors.Is(obstacle, f) {
		message += fmt.Sprintf(" No other could take over: %v.", obstacle)
	}
	return &dialect.Refusal{Status: status, Code: string(f.reason), Message: message}
}
