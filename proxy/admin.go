package proxy

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/telemetry/timing"
)

// adminHandler serves the admin port at this address.
func (g *Gateway) adminHandler(address net.Addr) http.Handler {
	api := http.NewServeMux()
	api.HandleFunc("GET /api/replicas", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, g.dispatcher.replicaViews()) })
	api.HandleFunc("POST /api/replicas/{target}/drain", g.drainHandler(true))
	api.HandleFunc("POST /api/replicas/{target}/resume", g.drainHandler(false))
	api.HandleFunc("GET /api/routing", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, g.routingView()) })
	api.HandleFunc("GET /api/status", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, g.statusView()) })
	api.HandleFunc("GET /api/history", func(w http.ResponseWriter, _ *http.Request) {
		writeJSON(w, g.records.timeline.History(g.origin, g.now()))
	})
	api.HandleFunc("GET /api/requests", g.listRecords)
	api.HandleFunc("GET /api/requests/{id...}", g.showRecord)
	api.HandleFunc("GET /api/quarantine", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, g.entryViews()) })
	api.HandleFunc("DELETE /api/quarantine", g.clearEntries)
	api.HandleFunc("DELETE /api/quarantine/{id}", g.clearEntries)
	api.HandleFunc("GET /debug/pprof/{name...}", g.profile)

	open := http.NewServeMux()
	status.HandlePage(open)
	open.Handle("GET /metrics", g.metrics.Handler())
	open.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	open.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !g.ready() {
			writeRefusal(w, notReady())
			return
		}
		fmt.Fprintln(w, "ok")
	})
	open.Handle("/", g.guard(address, http.NewCrossOriginProtection().Handler(api)))
	return open
}

// guard demands admin.token. Without one, only programs on this host get through.
func (g *Gateway) guard(address net.Addr, next http.Handler) http.Handler {
	tcp, networked := address.(*net.TCPAddr)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch token := g.settings.Load().Admin.Token; {
		case token != "" && sha256.Sum256(bearer([]byte(r.Header.Get("Authorization")))) != sha256.Sum256([]byte(token)):
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeRefusal(w, &refusal{status: http.StatusUnauthorized, reason: "invalid_token", message: "The admin token is missing or wrong."})
		case token == "" && networked && (!tcp.IP.IsLoopback() || !namesLoopback(r.Host)):
			// A web page can point a name of its own at 127.0.0.1, so the Host header must agree.
			writeRefusal(w, &refusal{status: http.StatusForbidden, reason: "token_needed", message: "Off loopback, this route needs admin.token to be set."})
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func namesLoopback(host string) bool {
	if name, _, err := net.SplitHostPort(host); err == nil {
		host = name
	}
	ip, err := netip.ParseAddr(strings.Trim(host, "[]"))
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

// drainHandler answers with the replicas that were meant.
func (g *Gateway) drainHandler(draining bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ids := g.dispatcher.drain(r.PathValue("target"), draining)
		if len(ids) == 0 {
			writeRefusal(w, notFound("No pool has this name, and no replica this id or URL."))
			return
		}
		g.shareDrain(r.PathValue("target"), ids, draining)
		writeJSON(w, slices.DeleteFunc(g.dispatcher.replicaViews(), func(v status.Replica) bool { return !slices.Contains(ids, v.ID) }))
	}
}

func (g *Gateway) showRecord(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	found := g.records.latest(1, func(r *record) bool { return r.id == id })
	if len(found) == 0 {
		writeRefusal(w, notFound(fmt.Sprintf("None of the last %d requests that ended has this id.", keptRecords)))
		return
	}
	writeJSON(w, g.recordView(&found[0]))
}

// listRecords answers with the requests that ended last, the latest first.
func (g *Gateway) listRecords(w http.ResponseWriter, r *http.Request) {
	limit, err := strconv.Atoi(cmp.Or(r.FormValue("limit"), "50"))
	wanted := map[string]func(*record) bool{
		"":        func(*record) bool { return true },
		"missed":  func(r *record) bool { return !r.met && r.Outcome != timing.Cancelled },
		"retried": func(r *record) bool { return len(r.history) > 1 },
		"spilled": func(r *record) bool { return r.placement.Spilled },
	}[r.FormValue("only")]
	if err != nil || limit < 1 || limit > keptRecords || wanted == nil {
		writeRefusal(w, badRequest(fmt.Sprintf("limit must be from 1 to %d, and only must be missed, retried or spilled.", keptRecords)))
		return
	}
	views := []status.Request{}
	for _, found := range g.records.latest(limit, wanted) {
		views = append(views, g.recordView(&found))
	}
	writeJSON(w, views)
}

func (g *Gateway) clearEntries(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	cleared := g.ward.Clear(id)
	if len(cleared) == 0 && id != "" {
		writeRefusal(w, notFound("No entry has this id."))
		return
	}
	g.shareEntries(false, cleared...)
	writeJSON(w, g.entryViews())
}

func (g *Gateway) profile(w http.ResponseWriter, r *http.Request) {
	switch name := r.PathValue("name"); {
	case !g.settings.Load().Admin.Pprof:
		writeRefusal(w, notFound("Profiles are off. Turn them on with admin.pprof or --pprof."))
	case name == "profile":
		pprof.Profile(w, r)
	case name == "trace":
		pprof.Trace(w, r)
	default:
		pprof.Index(w, r)
	}
}

func notFound(message string) *refusal {
	return &refusal{status: http.StatusNotFound, reason: "not_found", message: message}
}

func writeRefusal(w http.ResponseWriter, e *refusal) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(e.status)
	_, _ = w.Write(e.json())
}

func writeJSON[View any](w http.ResponseWriter, view View) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(view)
}
