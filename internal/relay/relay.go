// Package relay serves the client port. It reads and checks each request, makes attempts at it on leased replicas
// until one settles it, and hands its record on.
//
// A request becomes a job, which is what replicas are sent, and gets an answer, which is what its client is sent.
// An attempt runs a job on one lease and adds to the answer. Failover makes the attempts, and decide says what follows each.
package relay

import (
	"bytes"
	"log/slog"
	"net/http"

	"go.opentelemetry.io/otel/trace"

	"github.com/kvrouter/kvrouter/config"
	"github.com/kvrouter/kvrouter/internal/buffers"
	"github.com/kvrouter/kvrouter/internal/clock"
	"github.com/kvrouter/kvrouter/internal/containment"
	"github.com/kvrouter/kvrouter/internal/dispatch"
	"github.com/kvrouter/kvrouter/internal/http1"
	"github.com/kvrouter/kvrouter/internal/metrics"
	"github.com/kvrouter/kvrouter/internal/record"
	"github.com/kvrouter/kvrouter/internal/tenant"
)

// Settings is one configuration, and never changes. A request keeps the one that it arrived under.
type Settings struct {
	config.Config
	Directory *tenant.Directory
}

// Relay holds what all requests share. Its fields must be set before the first, and not changed.
type Relay struct {
	Clock    clock.Clock
	Logger   *slog.Logger
	Settings func() *Settings
	Ready    func() bool

	Dispatcher *dispatch.Dispatcher
	Guard      *containment.Guard
	Owners     *Owners
	Memory     *buffers.Budget
	Metrics    *metrics.Metrics
	Recorder   *record.Recorder
	Tracer     trace.Tracer // nil unless traces are sent

	retries  retryBudget
	mirrored mirrorLoad
}

// Handle serves one request.
func (rl *Relay) Handle(x *http1.Exchange) {
	r := newRequest(rl, x)
	route := r.job.findRoute(x.Target())
	switch method := string(x.Header.Method()); {
	case route == nil:
		r.client.refuse(unknownRoute())
	case method == http.MethodOptions:
		r.client.preflight(route)
	case method == http.MethodGet && route.method != method && bytes.EqualFold(x.Header.Peek("Upgrade"), []byte("websocket")):
		r.client.refuse(noWebSocket(route))
	case method != route.method && (method != http.MethodHead || route.serve == nil):
		r.client.refuse(wrongMethod(route))
	case route.serve != nil:
		r.client.dialect = route.dialect
		route.serve(r)
	default:
		r.client.dialect = route.dialect
		r.forward()
	}
}

func serveHealth(r *request) {
	if !r.relay.Ready() {
		r.client.refuse(NotReady())
		return
	}
	r.client.replyJSON(http.StatusOK, []byte(`{"status":"ok"}`))
}
