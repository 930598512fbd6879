package replica

import (
	"cmp"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

func (p *process) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) { p.generate(w, r, true) })
	mux.HandleFunc("POST /v1/completions", func(w http.ResponseWriter, r *http.Request) { p.generate(w, r, false) })
	mux.HandleFunc("POST /tokenize", p.tokenize)
	mux.HandleFunc("GET /kv_event_sources", p.eventSources)
	mux.HandleFunc("GET /v1/models", p.models)
	mux.Handle("GET /metrics", p.metrics.handler)
	mux.HandleFunc("GET /version", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusOK, `{"version":"%s.0"}`, p.options.release().version)
	})
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) {
		if p.status().State == Failed {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	if p.options.release().generateProbe {
		mux.HandleFunc("GET /health_generate", func(w http.ResponseWriter, _ *http.Request) {
			if p.status().State != Up {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, http.StatusNotFound, `{"detail":"Not Found"}`)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case p.answering(r.Context()) == Crashed:
			panic(http.ErrAbortHandler)
		case !p.authorized(r):
			writeJSON(w, http.StatusUnauthorized, `{"error":"Unauthorized"}`)
		case p.options.Script != nil && r.Header.Get(ScriptHeader) != "":
			p.recite(w, r)
		default:
			mux.ServeHTTP(w, r)
		}
	})
}

func (p *process) authorized(r *http.Request) bool {
	return p.options.APIKey == "" || !strings.HasPrefix(r.URL.Path, "/v1") ||
		subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+p.options.APIKey)) == 1
}

func (p *process) models(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, http.StatusOK,
		`{"object":"list","data":[{"id":%s,"object":"model","created":%d,"owned_by":"vllm","root":%[1]s,"parent":null,"max_model_len":%[3]d,"permission":[]}]}`,
		quote(p.options.Model.Name), p.started.Unix(), p.profile.MaxModelLen)
}

// read returns a request for the served model, or else answers with an error and returns nil.
func (p *process) read(w http.ResponseWriter, r *http.Request) *request {
	req, err := readRequest(w, r)
	if err != nil {
		badRequest(w, err)
		return nil
	}
	if req.Model != "" && req.Model != p.options.Model.Name {
		p.refuseTicket(req)
		writeError(w, http.StatusNotFound, "NotFoundError", "The model `"+req.Model+"` does not exist.")
		return nil
	}
	return req
}

func (p *process) tokenize(w http.ResponseWriter, r *http.Request) {
	req := p.read(w, r)
	if req == nil {
		return
	}
	ids, err := req.tokens(req.Messages != nil)
	if err != nil {
		badRequest(w, err)
		return
	}
	writeJSON(w, http.StatusOK, `{"count":%d,"max_model_len":%d,"tokens":%s,"token_strs":null}`, len(ids), p.profile.MaxModelLen, list(ids))
}

func (p *process) generate(w http.ResponseWriter, r *http.Request, chat bool) {
	req := p.read(w, r)
	if req == nil {
		return
	}
	out, err := prepare(req, chat, &p.options)
	if err != nil {
		p.refuseTicket(req)
		badRequest(w, err)
		return
	}
	out.id = cmp.Or(r.Header.Get("X-Request-Id"), strings.ToLower(rand.Text()[:16]))
	if chat {
		out.id = "chatcmpl-" + out.id
	} else {
		out.id = "cmpl-" + out.id
	}
	release := p.options.release()
	switch state := p.status().State; {
	case state == Failed:
		writeError(w, http.StatusInternalServerError, "InternalServerError", release.deadMessage)
		return
	case state == Paused && release.pausedMessage != "":
		writeError(w, http.StatusServiceUnavailable, "ServiceUnavailableError", release.pausedMessage)
		return
	}
	if !p.useTicket(w, out) {
		return
	}
	out.generation.session = cmp.Or(req.SessionID, r.Header.Get("X-Session-Id"))
	if err := p.submit(out.generation); err != nil {
		badRequest(w, err)
		return
	}
	defer p.abort(out.generation)

	await := func(want int) (int, error) { return p.await(r.Context(), out.generation, want) }
	if req.Stream {
		err = out.stream(w, await)
	} else if _, err = await(len(out.answer.ids)); err == nil {
		out.whole(w, p.holdPrompt(out))
	}
	switch {
	case err == nil:
		p.metrics.finished(out)
	case !errors.Is(err, errEngineDead):
		panic(http.ErrAbortHandler) // Returning would end the reply as if it were whole.
	case bool(req.Stream):
		_, _ = fmt.Fprintf(w, `data: {"error": {"message": %q, "type": "InternalServerError", "param": null, "code": 500}}`+"\n\n"+done, release.deadMessage)
	default:
		writeError(w, http.StatusInternalServerError, "InternalServerError", release.deadMessage)
	}
}

func writeJSON(w http.ResponseWriter, status int, format string, values ...any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, format, values...) // A client that has left needs no answer.
}

func writeError(w http.ResponseWriter, status int, kind, message string) {
	writeJSON(w, status, `{"error":{"message":%s,"type":%q,"param":null,"code":%d}}`, quote(message), kind, status)
}

func badRequest(w http.ResponseWriter, err error) {
	writeError(w, http.StatusBadRequest, "BadRequestError", err.Error())
}

func quote(text string) []byte {
	data, _ := json.Marshal(text) // No string fails.
	return data
}

func list(ids []int32) []byte {
	data, _ := json.Marshal(ids) // No slice of numbers fails.
	return data
}
