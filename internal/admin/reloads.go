package admin

import (
	"net/http"
	"sync/atomic"

	"github.com/kvrouter/kvrouter/internal/dialect"
)

// Reloads is what the admin port knows of reloading. The zero value has had no reload.
type Reloads struct {
	Run     func() error // reads the configuration again; nil if the gateway has no source for it
	refusal atomic.Pointer[string]
}

// Note takes the result of a reload, whoever asked for it.
func (r *Reloads) Note(err error) {
	if err == nil {
		r.refusal.Store(nil)
	} else {
		r.refusal.Store(new(err.Error()))
	}
}

func (r *Reloads) lastError() string {
	if text := r.refusal.Load(); text != nil {
		return *text
	}
	return ""
}

func (r *Reloads) serve(w http.ResponseWriter, _ *http.Request) {
	if r.Run == nil {
		writeRefusal(w, notFound("The program that runs this gateway gives it no way to read its configuration again."))
	} else if err := r.Run(); err != nil {
		writeRefusal(w, &dialect.Refusal{Status: http.StatusUnprocessableEntity, Code: "reload_refused", Message: err.Error()})
	} else {
		writeJSON(w, map[string]bool{"reloaded": true})
	}
}
