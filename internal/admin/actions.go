package admin

import (
	"net/http"
	"net/http/pprof"
	"slices"

	"github.com/kvrouter/kvrouter/internal/status"
)

// drain starts or ends a drain, and answers with the replicas that were meant.
func (a *Admin) drain(draining bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ids := a.Dispatcher.Drain(r.PathValue("target"), draining)
		if len(ids) == 0 {
			writeRefusal(w, notFound("No pool has this name, and no replica this id or URL."))
			return
		}
		writeJSON(w, slices.DeleteFunc(a.replicaViews(), func(v status.Replica) bool { return !slices.Contains(ids, v.ID) }))
	}
}

func (a *Admin) clearEntries(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	if cleared := a.Guard.Clear(id); cleared == 0 && id != "" {
		writeRefusal(w, notFound("No entry has this id."))
		return
	}
	writeJSON(w, a.entryViews())
}

func (a *Admin) profile(w http.ResponseWriter, r *http.Request) {
	switch name := r.PathValue("name"); {
	case !a.Config().Admin.Pprof:
		writeRefusal(w, notFound("Profiles are off. Turn them on with admin.pprof or --pprof."))
	case name == "profile":
		pprof.Profile(w, r)
	case name == "trace":
		pprof.Trace(w, r)
	default:
		pprof.Index(w, r)
	}
}
