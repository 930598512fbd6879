package proxy_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/kvrouter/kvrouter/internal/agenttest"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

var agentAPIs = map[string]string{"chat": agenttest.Chat, "Messages": agenttest.Messages, "Responses": agenttest.Responses}

// A fault ends a stream in place of one of its events.
type fault struct {
	at    int
	kind  faultKind
	pause time.Duration // before it
}

type faultKind int

const (
	resets     faultKind = iota
	closes               // The reply ends quietly.
	tears                // Half of the event is sent.
	errs                 // The engine reports its death.
	resumes              // The stream goes on after the pause.
	faultKinds = resumes
)

// agentFleet is replicas that think and call tools. Each stream, on whichever of them, meets the next of its faults.
type agentFleet struct {
	mu      sync.Mutex
	engines []agenttest.Engine // The last serves all further streams.
	faults  []fault
	streams int
}

func (f *agentFleet) replicas(n int) replicas {
	return equal(n, vllm.Config{Routes: routes{agenttest.Chat: f.serve, agenttest.Messages: f.serve, agenttest.Responses: f.serve, agenttest.Tokenize: f.serve}})
}

func (f *agentFleet) arm(engines []agenttest.Engine, faults ...fault) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.engines, f.faults, f.streams = engines, faults, 0
}

func (f *agentFleet) answer(path string, body []byte) (reply agenttest.Reply, next fault, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var engine agenttest.Engine
	if len(f.engines) > 0 {
		engine = f.engines[min(f.streams, len(f.engines)-1)]
	}
	reply, err = engine.Answer(path, body)
	next.at = -1
	if reply.Stream && len(f.faults) > 0 {
		next, f.faults = f.faults[0], f.faults[1:]
	}
	if reply.Stream || engine.Ending != "" {
		f.streams++
	}
	return reply, next, err
}

func (f *agentFleet) serve(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	reply, next, err := f.answer(req.URL.Path, body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if reply.Stream {
		w.Header().Set("Content-Type", "text/event-stream")
	}
	write := func(text string) {
		_, _ = io.WriteString(w, text)
		_ = http.NewResponseController(w).Flush()
		time.Sleep(ms)
	}
	for i, event := range reply.Parts {
		if i != next.at {
			write(event)
			continue
		}
		switch time.Sleep(next.pause); next.kind {
		case resumes:
			write(event)
			continue
		case closes:
			return
		case tears:
			write(event[:len(event)/2])
		case errs:
			write(`data: {"error":{"message":"EngineCore encountered an issue.","code":500}}` + "\n\n")
		}
		panic(http.ErrAbortHandler)
	}
}

// agentTurn is a streamed request for the answer that a script gives.
func agentTurn(path, script string, maxTokens int, more object) request {
	return request{path: path, members: agenttest.Request(path, script, maxTokens, more)}
}

// uninterrupted returns what a healthy replica answers, and the number of its events.
func (g *rig) uninterrupted(q request) (agenttest.Answer, int) {
	g.Helper()
	reply, err := agenttest.Engine{}.Answer(q.path, []byte(q.body()))
	if err != nil {
		g.Fatal(err)
	}
	return g.gather(q, strings.Join(reply.Parts, "")), len(reply.Parts)
}

// gather reads a stream as a strict client does.
func (g *rig) gather(q request, stream string) agenttest.Answer {
	g.Helper()
	answer, err := agenttest.Read(q.path, stream)
	if err != nil {
		g.Fatalf("%v in:\n%s", err, stream)
	}
	return answer
}

// whole checks that a reply holds the uninterrupted answer.
func (g *rig) whole(q request, r *reply) {
	g.Helper()
	want, _ := g.uninterrupted(q)
	if err := g.gather(q, r.body).Check(want, false); err != nil {
		g.Errorf("%v in:\n%s", err, r.body)
	}
}

// arrivalOf returns when the first line with this text came.
func (r *reply) arrivalOf(text string) time.Duration {
	before, _, _ := strings.Cut(r.body, text)
	return r.lineTimes[strings.Count(before, "\n")]
}
