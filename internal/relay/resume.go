package relay

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/inspect"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// resume finishes an answer that another attempt began. The replica is asked to continue it. If it cannot, or turns out
// not to have done so, it is asked for the whole answer again.
func (a *attempt) resume() (timing.Outcome, error) {
	t := &a.answer.transcript
	outcome, err := a.continueAnswer()
	if err == nil || !errors.Is(err, dialect.ErrNotContinued) && failureOf(err).reason != notResumable {
		return outcome, err
	}
	if a.stream.added || t.Finishes > 0 {
		return "", &failure{reason: notResumable, err: err}
	}
	a.answer.relay.Logger.Info("an answer cannot be continued, and is generated again", "request", a.job.id, "replica", a.lease.Replica.ID, "error", err.Error())
	return a.send(t.Repeat())
}

func (a *attempt) continueAnswer() (timing.Outcome, error) {
	seam, err := a.answer.transcript.Continue(a.ask)
	if err != nil {
		return "", err
	}
	if !seam.Complete {
		return a.send(seam)
	}
	a.countResume(seam)
	a.stream.seam, a.stream.phase = seam, ended
	a.answer.stopKeepAlive()
	return timing.OK, asLeft(a.answer.finish(a.head, seam.Ending()...))
}

// countResume counts an attempt once, before the client gets anything from it.
func (a *attempt) countResume(seam *dialect.Seam) {
	if seam.Resumes() && !a.resumed {
		a.resumed = true
		a.answer.relay.Metrics.Resume()
	}
}

// ask implements dialect.Replica.
func (a *attempt) ask(path string, body *inspect.Request, edits ...inspect.Edit) ([]byte, error) {
	reply, err := a.job.fetch(a.lease, call{method: post, path: path, traceLines: a.traceLines, body: body, edits: a.withOwnEdits(edits)})
	if err != nil {
		return nil, err
	}
	if why := a.judge().status(reply.status, reply.body); why != "" {
		return nil, answeredWith(why, reply.status, reply.body)
	}
	if reply.status != http.StatusOK {
		return nil, fmt.Errorf("%w: the replica answers %s with status %d", dialect.ErrNotContinued, path, reply.status)
	}
	return reply.body, nil
}
