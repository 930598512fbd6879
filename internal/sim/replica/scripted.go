package replica

import (
	"errors"
	"fmt"
	"io"
	"net/http"
)

// ScriptHeader marks a request that Options.Script answers, on any route.
const ScriptHeader = "X-Scripted"

// Scripted is a reply that a script has written. The engine prefills its prompt, and then takes a token's time for each part.
type Scripted struct {
	Prompt string
	Stream bool
	Parts  []string // the events of a stream, or else one body
}

func (p *process) recite(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err != nil {
		badRequest(w, err)
		return
	}
	s, err := p.options.Script(r.URL.Path, body)
	if err != nil {
		badRequest(w, err)
		return
	}
	if r.URL.Path == "/tokenize" {
		writeJSON(w, http.StatusOK, "%s", s.Parts[0])
		return
	}
	if p.status().State == Failed {
		writeError(w, http.StatusInternalServerError, "InternalServerError", p.options.release().deadMessage)
		return
	}
	out, err := prepare(&request{Prompt: prompt{text: s.Prompt}, MaxTokens: new(integer(len(s.Parts))), Stream: boolean(s.Stream)}, false, &p.options)
	if err == nil {
		err = p.submit(out.generation)
	}
	if err != nil {
		badRequest(w, err)
		return
	}
	defer p.abort(out.generation)
	if w.Header().Set("Content-Type", "application/json"); s.Stream {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	}
	for i, part := range s.Parts {
		_, err := p.await(r.Context(), out.generation, i+1)
		if errors.Is(err, errEngineDead) && s.Stream {
			_, _ = fmt.Fprintf(w, `data: {"error": {"message": %s, "code": 500}}`+"\n\n", quote(p.options.release().deadMessage))
			return
		} else if err != nil {
			panic(http.ErrAbortHandler)
		}
		_, _ = io.WriteString(w, part) // The next wait notices a client that has left.
		_ = http.NewResponseController(w).Flush()
	}
	p.metrics.finished(out)
}
