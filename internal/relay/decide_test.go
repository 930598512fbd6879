package relay

import (
	"errors"
	"net/http"
	"testing"

	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/routing"
)

func TestWhatFollowsAnAttempt(t *testing.T) {
	failed := func(why reason) result { return result{failure: &failure{reason: why, err: errors.New("it failed")}} }
	answered := func(why reason, status int) result { return result{failure: answeredWith(why, status, []byte("{}"))} }
	history := func(results ...result) []result { return results }
	var (
		died      = failed(broken)
		errored   = answered(replicaError, http.StatusInternalServerError)
		full      = answered(busy, http.StatusServiceUnavailable)
		tooLong   = result{failure: answeredWith(contextLimit, http.StatusBadRequest, []byte("over the context length"))}
		large     = answered(contextLimit, http.StatusBadRequest)
		cut       = answered(contextLimit, http.StatusOK)
		costly    = result{failure: errored.failure, costly: true}
		wentOn    = result{failure: died.failure, added: true}
		immovable = errors.New("it cannot be resumed")
	)
	for name, c := range map[string]struct {
		situation
		want action
	}{
		"an answer":                             {situation{history: history(died, result{})}, deliver},
		"a death":                               {situation{history: history(died)}, retry},
		"a death in mid-stream":                 {situation{history: history(died), begun: true}, retry},
		"a death in a stream that cannot move":  {situation{history: history(died), begun: true, immovable: immovable}, reportFailed},
		"an error from a replica that lives":    {situation{history: history(costly)}, retryPaid},
		"a full replica":                        {situation{history: history(full)}, retry},
		"a full replica in mid-stream":          {situation{history: history(died, full), begun: true}, retryPaused},
		"refusals, which use up no attempt":     {situation{history: history(failed(unreachable), full, tooLong, full)}, retry},
		"the last attempt breaks":               {situation{history: history(died, died, died)}, reportFailed},
		"the last attempt gets an error":        {situation{history: history(died, died, errored)}, passOn},
		"the same in mid-stream":                {situation{history: history(died, died, errored), begun: true}, reportFailed},
		"every replica is full":                 {situation{history: history(full), blocked: errAllTried}, passOn},
		"the budget is spent":                   {situation{history: history(costly), blocked: errBudgetUsed}, passOn},
		"no first attempt":                      {situation{blocked: routing.ErrQueueFull}, refuse},
		"no replica is left":                    {situation{history: history(died), blocked: routing.ErrNoReplica}, refuse},
		"none is left in mid-stream":            {situation{history: history(died), blocked: routing.ErrNoReplica, begun: true}, reportFailed},
		"no larger replica is up":               {situation{history: history(tooLong), blocked: routing.ErrNoReplica}, refuse},
		"nor for an error that names no limit":  {situation{history: history(large), blocked: routing.ErrNoReplica}, passOn},
		"the prompt is contained":               {situation{history: history(died, died), blocked: &dialect.Refusal{}}, refuse},
		"the gateway shuts down":                {situation{history: history(died), blocked: dispatch.ErrShutdown, begun: true}, refuse},
		"the client leaves":                     {situation{history: history(died), left: true}, drop},
		"only the stream's end is lost":         {situation{history: history(died), begun: true, answered: true}, closeStream},
		"its usage is lost too":                 {situation{history: history(died), begun: true, answered: true, usageOwed: true}, retry},
		"and no replica can count it":           {situation{history: history(died), blocked: errAllTried, begun: true, answered: true, usageOwed: true}, closeStream},
		"a cut answer that no replica extends":  {situation{history: history(cut, died), blocked: routing.ErrNoReplica}, keepCut},
		"a cut answer that one has added to":    {situation{history: history(cut, wentOn), blocked: routing.ErrNoReplica, begun: true}, reportFailed},
		"a replica that will not continue text": {situation{history: history(died, failed(notResumable)), begun: true}, reportFailed},
	} {
		c.maxFaults = 3
		if got := decide(c.situation).action; got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
