package proxy_test

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/kvrouter/kvrouter/internal/agenttest"
	vllm "github.com/kvrouter/kvrouter/internal/replicatest"
)

// In a third of the simulation's seeds, the visitors are agents: they think and call tools, in all three APIs.

func (s *simulation) agentRoutes() routes {
	return routes{agenttest.Chat: s.serveAgent, agenttest.Messages: s.serveAgent, agenttest.Responses: s.serveAgent, agenttest.Tokenize: s.serveAgent}
}

func (s *simulation) agentTurn(v *visitor) request {
	path := []string{agenttest.Chat, agenttest.Messages, agenttest.Responses}[s.random.IntN(3)]
	thought := []string{"", "Ça réfléchit."}[s.random.IntN(2)]
	calls := []string{`{"path":"a"}`, `{"path":"日本"}`}[:s.random.IntN(3)]
	v.gap /= 3 // A turn has more events than a plain answer has tokens.
	return agentTurn(path, agenttest.Script(thought, "I am "+v.id, calls...), 1000, object{"tools": oneTool})
}

func (s *simulation) judgeTurn(v *visitor, q request, r *reply) {
	if v.lethal || strings.Contains(r.body, "prompt is refused") && s.looksLethal(v, false) {
		return
	}
	want, _ := s.uninterrupted(q)
	got, err := agenttest.Read(q.path, r.body)
	if err == nil {
		err = got.Check(want, true)
	}
	if err != nil {
		s.Errorf("%s lost its turn: %v\n%v\n%s", v.id, err, r, s.admin(http.MethodGet, "/api/requests/"+v.id).body)
	}
}

func (s *simulation) serveAgent(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	reply, err := agenttest.Engine{}.Answer(req.URL.Path, body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	if !reply.Stream {
		_, _ = io.WriteString(w, reply.Parts[0])
		return
	}
	r := s.replicas[slices.IndexFunc(s.replicas, func(r *vllm.Replica) bool { return r.URL == "http://"+req.Host })]
	v := s.visitorOf(req.Header.Get("X-Request-Id"))
	fault, end := s.begin(v, r)
	defer end()
	sleep := func(d time.Duration) bool {
		select {
		case <-time.After(d):
			return true
		case <-req.Context().Done():
			return false
		}
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for i, event := range reply.Parts {
		if !s.awaitEngine(r, sleep) || fault != nil && i == v.faultAfter {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, event)
		_ = http.NewResponseController(w).Flush()
		sleep(v.gap)
	}
}
