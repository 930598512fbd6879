// Package admin serves the operators' port: health checks, metrics, the status page, and the API behind that page.
package admin

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/cluster"
	"github.com/kvrouter/kvrouter/internal/containment"
	"github.com/kvrouter/kvrouter/internal/dialect"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/internal/relay"
	"github.com/kvrouter/kvrouter/internal/status"
	"github.com/kvrouter/kvrouter/internal/tenant"
)

// Admin shows and steers the parts of one gateway. Its fields must be set before it is used, and not changed.
type Admin struct {
	Clock        clock.Clock
	Config       func() *config.Config
	Ready        func() bool
	ShuttingDown func() bool

	Reloads    *Reloads
	Dispatcher *dispatch.Dispatcher
	Roster     *dispatch.Roster
	Guard      *containment.Guard
	Recorder   *record.Recorder
	Metrics    *metrics.Metrics
	Cluster    *cluster.Member // nil outside a cluster
}

// Handler serves the admin port at this address.
func (a *Admin) Handler(address net.Addr) http.Handler {
	api := http.NewServeMux()
	api.HandleFunc("GET /api/status", serveView(a.statusView))
	api.HandleFunc("GET /api/config", serveView(func() section { return configView(a.Config()) }))
	api.HandleFunc("POST /api/reload", a.Reloads.serve)
	api.HandleFunc("GET /api/routing", serveView(a.routingView))
	api.HandleFunc("GET /api/history", serveView(a.historyView))
	api.HandleFunc("GET /api/replicas", serveView(a.replicaViews))
	api.HandleFunc("POST /api/replicas/{target}/drain", a.drain(true))
	api.HandleFunc("POST /api/replicas/{target}/resume", a.drain(false))
	api.HandleFunc("GET /api/requests", a.listRequests)
	api.HandleFunc("GET /api/requests/{id...}", a.showRequest)
	api.HandleFunc("GET /api/quarantine", serveView(a.entryViews))
	api.HandleFunc("GET /api/quarantine/suspects", serveView(a.suspectViews))
	api.HandleFunc("DELETE /api/quarantine", a.clearEntries)
	api.HandleFunc("DELETE /api/quarantine/{id}", a.clearEntries)
	api.HandleFunc("GET /debug/pprof/{name...}", a.profile)

	open := http.NewServeMux()
	status.HandlePage(open)
	open.Handle("GET /metrics", a.Metrics.Handler())
	open.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	open.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !a.Ready() {
			writeRefusal(w, relay.NotReady())
			return
		}
		fmt.Fprintln(w, "ok")
	})
	open.Handle("/", a.requireToken(address, http.NewCrossOriginProtection().Handler(api)))
	return open
}

// requireToken demands admin.token. If none is set, only programs on this host get through.
func (a *Admin) requireToken(address net.Addr, next http.Handler) http.Handler {
	tcp, networked := address.(*net.TCPAddr)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch token := a.Config().Admin.Token; {
		case token != "" && sha256.Sum256(tenant.Bearer([]byte(r.Header.Get("Authorization")))) != sha256.Sum256([]byte(token)):
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeRefusal(w, &dialect.Refusal{Status: http.StatusUnauthorized, Code: "invalid_token", Message: "The admin token is missing or wrong."})
		case token == "" && networked && (!tcp.IP.IsLoopback() || !namesLoopback(r.Host)):
			// A web page can point a name of its own at 127.0.0.1, so the Host header must name the loopback too.
			writeRefusal(w, &dialect.Refusal{Status: http.StatusForbidden, Code: "token_needed", Message: "Off loopback, this route needs admin.token to be set."})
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

func serveView[View any](view func() View) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, view()) }
}

func writeJSON[View any](w http.ResponseWriter, view View) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(view)
}

func writeRefusal(w http.ResponseWriter, e *dialect.Refusal) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(e.Status)
	_, _ = w.Write(dialect.Plain.ErrorBody(e))
}

func notFound(message string) *dialect.Refusal {
	return &dialect.Refusal{Status: http.StatusNotFound, Code: "not_found", Message: message}
}
